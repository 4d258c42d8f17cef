//! The packet format: a header, type-length-value records that a reader may skip, and a tag.

mod announcement;
mod election;
mod hello;
mod join;
mod packet;
mod probe;
mod query;
mod rail;
mod receipt;
mod record;
mod reference;
mod relay;
mod summary;

pub use election::{ElectionKind, ElectionMessage};
pub use hello::Hello;
pub use join::{Admission, Application, Verdict};
pub use packet::{Batch, Header, Kind, MAX_PACKET_LEN, PROBE_LEN, Rejection, VERSION, open};
pub use probe::{MAX_REPORTS, ProbeRecord, Report, StampedEvent};
pub use receipt::{Receipt, Tally};
pub use record::{Reader, Writer};
pub use reference::{SystemReport, UTC_REPORTS, UtcReport};
pub use summary::Summary;

pub(crate) use election::RawChange;
pub(crate) use join::{Change, Changes, Fetch, Introduction};
pub(crate) use probe::{REPORTS_BESIDE_SUMMARY, SPARE};
pub(crate) use query::{Line, PAGE_LEN, Page, Query};
pub(crate) use rail::{Instant, Ping};
pub(crate) use summary::{
    Amount, DirectionFigures, HostFigures, LinkFigures, RailFigures, Share, Subject, saturated,
};
