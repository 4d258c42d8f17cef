//! What outlasts the process: the state directory with its files, and the restart state.

mod directory;
pub mod file;
mod restart;
mod timeline_note;
mod vote;

pub use directory::StateDir;
pub use restart::{Inherited, RestartState};
pub use timeline_note::TimelineNote;
pub use vote::VoteStore;
