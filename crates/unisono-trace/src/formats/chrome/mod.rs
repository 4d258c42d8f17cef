//! Chrome's JSON format, as PyTorch and most other profilers write it.
//!
//! A trace's base and its rank may stand after its events. The copy keeps every byte but the times.

mod collectives;
mod event;
mod extent;
mod info;
mod json;
mod merge;
mod processes;
mod rewrite;
mod samples;
mod scanner;

pub use collectives::Collectives;
pub use info::TraceInfo;
pub use merge::merge;
pub use rewrite::{Rewriter, is_aligned};
