//! The formats that `align` takes. Each file is read twice.
//!
//! The first pass checks it, and gives its [`Part`]s: the times that one clock stamped, and what it
//! says of that clock's host. The second copies it with those times in cluster time.

pub mod activity;
mod chrome;
mod compression;
mod error;
mod foreign;
mod nsight;
mod otlp;
mod output;
mod part;
mod pcap;
mod recording;
pub mod steps;
pub mod work;

pub use chrome::{Collectives, Rewriter};
pub use compression::{Compression, open};
pub use error::{NoTrace, about, failure, read_failure, while_reading};
pub use output::Output;
pub use part::{Aligned, Hints, Part, Placed, Source};
pub use recording::{Recording, is_aligned, write};
