//! Conversions between cluster time and the host's other clocks.

pub(crate) mod adapter;
pub(crate) mod system;
