//! The bound to UTC. Cluster time carries the references' readings to every host, which then
//! takes their majority, and keeps it on its own counter. docs/reference/guarantee.md has the argument.

mod majority;
mod recent;
mod references;
mod tracker;

pub(crate) use references::References;
pub use references::{NoUtc, ReferenceState};
