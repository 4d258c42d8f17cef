//! The map from a host's clocks to cluster time. docs/reference/history.md has the format.
//!
//! A daemon's [`Sample`]s pass through a [`Condenser`] to a [`Writer`]. [`History`] reads them back.

mod condenser;
mod directions;
mod file;
mod format;
mod intervals;
mod kernel;
mod links;
mod map;
mod reader;
mod retention;
mod run;
mod span;
mod stretch;
mod writer;

use serde::{Deserialize, Serialize};
pub use unisono_core::telemetry::BoundParts;

pub use condenser::{Condenser, Reading, Sample};
pub use directions::{Direction, Directions};
pub use kernel::{boot, read_boot_lead, read_lead};
pub use links::{LinkPeriod, NOTABLE_LOSS, loss};
pub(crate) use map::Shown;
pub use map::{Map, Unmapped};
pub(crate) use reader::are_alike;
pub use reader::{History, Outline};
pub use run::{Converted, Run};
pub use span::{Clock, Knot, Lead, Promise, Provenance, Span};
pub use writer::Writer;

pub use crate::listing::HISTORY as DIRECTORY;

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
