//! The map from a host's system and monotonic clocks to cluster time. docs/history.md has the format.
//!
//! A daemon's [`Sample`]s pass through a [`Condenser`] to a [`Writer`]. [`History`] reads them back.

mod condenser;
mod format;
mod map;
mod reader;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use unisono_core::BoundParts;

pub use condenser::{Condenser, Reading, Sample};
pub(crate) use map::Shown;
pub use map::{Converted, Map, Run, Unmapped};
pub(crate) use reader::are_alike;
pub use reader::{Error, History};
pub use writer::Writer;

/// Where in a state directory the history lies.
pub const DIRECTORY: &str = "history";

/// A clock whose readings can be converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// `CLOCK_REALTIME`.
    System,
    /// `CLOCK_MONOTONIC`, in the last boot that the history has.
    Monotonic,
}

/// Whose history a file holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The host's name in the configuration.
    pub host: String,
    /// The kernel's name for the machine.
    pub machine: String,
    /// The kernel's boot id.
    pub boot: String,
}

/// Whose time a host kept, and through whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The timeline.
    pub timeline: u64,
    /// The term in which the root was elected.
    pub term: u64,
    /// The root's name.
    pub root: String,
    /// The parent's name. The root has none.
    pub parent: Option<String>,
    /// Whether the host was in holdover.
    pub holdover: bool,
}

/// One instant on three clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knot {
    /// The estimate of cluster time.
    pub cluster_ns: i64,
    /// The system clock.
    pub system_ns: i64,
    /// The monotonic clock.
    pub monotonic_ns: i64,
}

/// A stretch of time, usually half a second, over which the map is a straight line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Where it begins. Unless there is a gap, the span before ends here.
    pub start: Knot,
    /// Where it ends.
    pub end: Knot,
    /// How far below the line cluster time may lie, anywhere in the span.
    pub below_ns: i64,
    /// How far above.
    pub above_ns: i64,
    /// How far the system clock less the monotonic clock may be from its own line.
    pub jitter_ns: i64,
    /// Whether the system clock was stepped at some instant of the span.
    pub stepped: bool,
    /// What the daemon's bound was made of at the start.
    pub parts: Option<BoundParts>,
    /// Whose time it is.
    pub standing: Arc<Standing>,
}

impl Span {
    /// How long it is on the monotonic clock.
    pub fn length_ns(&self) -> i64 {
        self.end.monotonic_ns - self.start.monotonic_ns
    }

    /// The half-width of the bound.
    pub fn bound_ns(&self) -> i64 {
        (self.below_ns + 1).midpoint(self.above_ns)
    }
}

impl Knot {
    /// How far the system clock is ahead of the monotonic clock. Only a step changes that.
    fn lead_ns(&self) -> i64 {
        self.system_ns - self.monotonic_ns
    }
}
