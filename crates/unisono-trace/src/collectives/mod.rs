//! Finds each collective on all its ranks. docs/internals/stragglers.md has the methods.

mod groups;
mod matching;
mod offset;
mod placing;
mod rank;

pub use matching::{Call, Collective, Matching};
pub use placing::place;
pub use rank::{Rank, ranks};
