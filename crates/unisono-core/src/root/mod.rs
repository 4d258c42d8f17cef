//! Being the root: the election and its lease, the virtual clock, and taking it over from another.

mod backing;
mod clock;
mod council;
mod handover;

pub(crate) use clock::{RootClock, SystemRead};
pub use council::Ballot;
pub(crate) use council::{Council, Mandate};
pub(crate) use handover::Handover;
