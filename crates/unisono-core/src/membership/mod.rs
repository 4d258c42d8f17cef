//! Which hosts the cluster has, and what all of them derive from that list.

pub(crate) mod directory;
pub mod layout;
pub mod roster;
pub mod rules;
pub(crate) mod schedule;
pub mod voters;
