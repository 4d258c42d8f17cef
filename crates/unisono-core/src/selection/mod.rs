//! Whom a host follows, and whose time it takes.

mod mesh;
mod plan;
mod selector;

pub use selector::SelectionEvent;
pub(crate) use selector::Selector;
