//! Which hosts the cluster has, and what all of them derive from that list.

pub mod layout;
pub mod roster;
pub(crate) mod schedule;
