//! Whom a host follows, and whose time it takes.

mod calls;
mod candidates;
mod grades;
mod held;
mod mesh;
mod plan;
mod selector;

pub(crate) use calls::Calls;
pub(crate) use candidates::Candidates;
pub use selector::SelectionEvent;
pub(crate) use selector::Selector;
