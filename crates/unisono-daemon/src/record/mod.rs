//! Records of a daemon's probes and fits. docs/reference/replay.md specifies the format.

mod file;
pub mod format;
mod reader;
mod recorder;

pub use reader::Reader;
pub(crate) use recorder::Recorder;
