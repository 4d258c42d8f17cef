//! The records that a probe may carry.

use zerocopy::little_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::announcement::RawAnnouncement;
use super::election::{ElectionMessage, RawElection};
use super::packet::{FRAME_LEN, PROBE_LEN};
use super::receipt::{RawReceipt, Receipt, Tally};
use super::record::{
    ANNOUNCEMENT, BACK_OFF, CONNECT, ELECTION, FELL_BEHIND, OVERHEAD, RECEIPT, RELAY, RETRY,
    Reader, STAMPS, SUMMARY, SYSTEM_CLOCK, TALLY, UTC, Writer, prefix,
};
use super::reference::{RawSystemReport, RawUtcReport, SystemReport, UTC_REPORTS, UtcReport};
use super::relay::RawRelay;
use super::summary::Summary;
use crate::base::flow::Flow;
use crate::base::promise::Relay;
use crate::base::route::RELIABLE_ENDPOINT_LEN;
use crate::base::time::{Remote, Time};
use crate::membership::voters::Announcement;

/// The bytes that every probe leaves to later releases.
pub(crate) const SPARE: usize = 4;
const ROOM: usize = PROBE_LEN - FRAME_LEN - SPARE - OVERHEAD;
const REPORT_LEN: usize = size_of::<RawReport>();
/// The most stamps in one probe.
pub const MAX_REPORTS: usize = ROOM / REPORT_LEN;
/// The most stamps in a probe that also holds a summary.
pub(crate) const REPORTS_BESIDE_SUMMARY: usize =
    (ROOM - size_of::<Summary>() - OVERHEAD) / REPORT_LEN;
const _: () = assert!(size_of::<RawRelay>() <= ROOM && size_of::<RawAnnouncement>() <= ROOM);
const _: () = assert!(UTC_REPORTS * (size_of::<RawUtcReport>() + OVERHEAD) <= ROOM);

/// One thing that a probe carries. Times are on the sender's stamp clock, which is `Remote` to its reader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeRecord {
    /// The stamp of an earlier probe.
    Stamp(Report),
    /// Cluster time.
    Relay(Relay<Remote>),
    /// A message between root candidates.
    Election(ElectionMessage),
    /// What the sender knows of the candidates.
    Announcement(Announcement),
    /// Tells a followed host that its clock has fallen behind the sender's.
    FellBehind {
        /// By how much, at most.
        by_ns: i64,
    },
    /// One end of the session's reliable connection.
    Connect {
        /// The sender's end.
        endpoint: [u8; RELIABLE_ENDPOINT_LEN],
        /// Whether the sender has the other end, and so can take reliable probes.
        ready: bool,
    },
    /// Which of the recipient's probes have arrived.
    Receipt(Receipt),
    /// Tells a follower how many of the sender's have.
    Tally(Tally),
    /// Asks a followed host to try this flow again.
    Retry(Flow),
    /// The sender is starved of CPU time, and asks for the rate of probes to be halved this many times.
    BackOff(u8),
    /// Telemetry of one host or link.
    Summary(Summary),
    /// What references say of UTC. They are read one by one.
    Utc([Option<UtcReport>; UTC_REPORTS]),
    /// The sender's system clock.
    SystemClock(SystemReport),
}

/// What happened to a probe at the reporting host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StampedEvent {
    /// Its own probe left then or later, so its delay is unknown.
    Posted = 0,
    /// Its own probe left.
    Sent = 1,
    /// The other host's probe arrived.
    Received = 2,
    /// The other host's reliable probe arrived.
    ReceivedReliable = 3,
}

/// One stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// What was stamped.
    pub event: StampedEvent,
    /// The probe's number. At most [`Report::MAX_SEQUENCE`].
    pub sequence: u32,
    /// The stamp.
    pub time: Time<Remote>,
    /// How far it may be wrong, in nanoseconds. At most [`Report::MAX_SLACK`].
    pub slack: u32,
}

impl Report {
    /// The largest slack that can be reported: 16 ms.
    pub const MAX_SLACK: u32 = (1 << 24) - 1;
    /// The largest probe number that can be reported.
    pub const MAX_SEQUENCE: u32 = (1 << 30) - 1;
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawReport {
    time: I64,
    /// The event is in the two highest bits.
    sequence_and_event: U32,
    slack: [u8; 3],
}

impl RawReport {
    fn encode(report: &Report) -> Self {
        // A slack too large to state must not shrink. Number 0 voids the stamp instead.
        let fits = report.slack <= Report::MAX_SLACK && report.sequence <= Report::MAX_SEQUENCE;
        let stated = fits.then_some((report.event as u32) << 30 | report.sequence);
        let [slack @ .., _] = report.slack.to_le_bytes();
        Self {
            time: report.time.nanos().into(),
            sequence_and_event: stated.unwrap_or(0).into(),
            slack,
        }
    }

    fn decode(&self) -> Option<Report> {
        use StampedEvent::{Posted, Received, ReceivedReliable, Sent};
        let (word, [low, middle, high]) = (self.sequence_and_event.get(), self.slack);
        (word != 0).then(|| Report {
            event: [Posted, Sent, Received, ReceivedReliable][word as usize >> 30],
            sequence: word & Report::MAX_SEQUENCE,
            time: Time::new(self.time.get()),
            slack: u32::from_le_bytes([low, middle, high, 0]),
        })
    }
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawConnect {
    endpoint: [u8; RELIABLE_ENDPOINT_LEN],
    ready: u8,
}

impl ProbeRecord {
    /// Appends it, and returns whether it fitted.
    pub fn write(&self, out: &mut Writer<'_>) -> bool {
        match self {
            Self::Stamp(report) => out.put_entry(STAMPS, RawReport::encode(report).as_bytes()),
            Self::Relay(relay) => out.put(RELAY, RawRelay::encode(relay).as_bytes()),
            Self::Election(message) => out.put(ELECTION, RawElection::encode(message).as_bytes()),
            Self::Announcement(it) => out.put(ANNOUNCEMENT, RawAnnouncement::encode(it).as_bytes()),
            Self::FellBehind { by_ns } => out.put(FELL_BEHIND, &by_ns.to_le_bytes()),
            &Self::Connect { endpoint, ready } => {
                let ready = ready.into();
                out.put(CONNECT, RawConnect { endpoint, ready }.as_bytes())
            }
            Self::Receipt(receipt) => out.put(RECEIPT, RawReceipt::encode(receipt).as_bytes()),
            Self::Retry(flow) => out.put(RETRY, &[flow.number()]),
            &Self::BackOff(times) => out.put(BACK_OFF, &[times]),
            Self::Tally(tally) => out.put(TALLY, tally.as_bytes()),
            Self::Summary(summary) => out.put(SUMMARY, summary.as_bytes()),
            Self::Utc(reports) => (reports.iter().flatten())
                .all(|it| out.put(UTC, RawUtcReport::encode(it).as_bytes())),
            Self::SystemClock(it) => out.put(SYSTEM_CLOCK, RawSystemReport::encode(it).as_bytes()),
        }
    }

    /// Passes on each record that is known and well formed.
    pub fn read_each(records: Reader<'_>, mut take: impl FnMut(Self)) {
        for (kind, value) in records {
            if kind == STAMPS {
                let entries = value.chunks_exact(REPORT_LEN).filter_map(prefix);
                (entries.filter_map(|raw: RawReport| raw.decode()))
                    .for_each(|report| take(Self::Stamp(report)));
            } else if let Some(record) = Self::decode(kind, value) {
                take(record);
            }
        }
    }

    fn decode(kind: u8, value: &[u8]) -> Option<Self> {
        match kind {
            RELAY => prefix::<RawRelay>(value)?.decode().map(Self::Relay),
            ELECTION => prefix::<RawElection>(value)?.decode().map(Self::Election),
            ANNOUNCEMENT => {
                prefix(value).map(|raw: RawAnnouncement| Self::Announcement(raw.decode()))
            }
            FELL_BEHIND => Some(prefix::<I64>(value)?.get())
                .filter(|&by_ns| by_ns > 0)
                .map(|by_ns| Self::FellBehind { by_ns }),
            CONNECT => prefix(value).map(|RawConnect { endpoint, ready }| Self::Connect {
                endpoint,
                ready: ready != 0,
            }),
            RECEIPT => prefix(value).map(|raw: RawReceipt| Self::Receipt(raw.decode())),
            RETRY => prefix(value).map(|number| Self::Retry(Flow::new(number))),
            BACK_OFF => prefix(value).map(Self::BackOff),
            TALLY => prefix(value).map(Self::Tally),
            SUMMARY => prefix(value).map(Self::Summary),
            UTC => Some(Self::Utc([
                Some(prefix::<RawUtcReport>(value)?.decode()?),
                None,
                None,
            ])),
            SYSTEM_CLOCK => prefix::<RawSystemReport>(value)?
                .decode()
                .map(Self::SystemClock),
            _ => None,
        }
    }
}
