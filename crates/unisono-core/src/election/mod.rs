//! How the root candidates elect a root, and keep its lease apart from all others.

mod confirmation;
mod lease;
mod state;
mod turn;
mod voter;

pub(crate) use lease::Lease;
pub(crate) use state::Election;
pub use state::ElectionEvent;
pub(crate) use turn::Health;
pub use voter::Vote;
