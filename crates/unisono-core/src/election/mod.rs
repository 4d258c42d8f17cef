//! How the root candidates elect a root, and keep its lease apart from all others.

mod confirmation;
mod founding;
mod lease;
mod log;
mod message;
mod state;
mod steward;
#[cfg(test)]
mod tests;
mod turn;
mod voter;

pub(crate) use confirmation::hold;
pub(crate) use lease::{Lease, NOTICE};
pub use log::Vote;
pub(crate) use state::Election;
pub use state::ElectionEvent;
pub(crate) use steward::FEWEST;
pub(crate) use turn::Health;
