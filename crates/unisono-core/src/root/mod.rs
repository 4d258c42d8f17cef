//! Being the root: when to take over, the virtual clock, and the handover from an earlier root.

mod allowance;
mod clock;
mod handover;
mod heritage;
mod state;
mod system;
mod term;

pub(crate) use clock::Goal;
pub(crate) use state::Root;
