//! What a packet carries after its header.

use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

use super::motion::{Motion, RawMotion};
use super::relay::{RawRelay, Relay};
use super::{BODY_LEN, Summary, Tally};
use crate::route::{Offer, RDMA_ADDRESS_LEN, RELIABLE_ENDPOINT_LEN, RdmaOffer, Stamps};
use crate::settings::Mode;
use crate::time::{Remote, Time};

/// The most stamps in one packet.
pub const MAX_REPORTS: usize = BODY_LEN / size_of::<RawReport>();
/// The most stamps in a packet that also holds a summary.
pub(crate) const REPORTS_BESIDE_SUMMARY: usize = MAX_REPORTS - size_of::<Summary>() / SLOT_ROOM;

/// A stamp's slot without its last byte, which says what the slot holds.
const SLOT_ROOM: usize = size_of::<RawReport>() - 1;
// Readers skip the slots that they do not know.
const TALLY_SLOT: u8 = 4;
const SUMMARY_SLOT: u8 = 5;

const HELLO: u8 = 1;
const REPORTS: u8 = 2;
const RELAY: u8 = 3;
const CONNECT: u8 = 4;
const MOTION: u8 = 5;
const FELL_BEHIND: u8 = 9;

/// A packet's content. Times are on the sender's stamp clock, which is `Remote` to its reader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    /// Opens a session. It always travels over UDP, and is not a probe.
    Hello(Hello),
    /// A probe that carries the stamps of earlier ones.
    Reports(Reports),
    /// A probe that carries cluster time.
    Relay(Relay),
    /// A probe that carries a message between root candidates.
    Motion(Motion),
    /// A probe that tells a followed host that its clock has fallen behind the sender's.
    FellBehind {
        /// By how much, at most.
        by_ns: i64,
    },
    /// A probe that carries one end of the session's reliable connection.
    Connect {
        /// The sender's end.
        endpoint: [u8; RELIABLE_ENDPOINT_LEN],
        /// Whether the sender has the other end, and so can take reliable probes.
        ready: bool,
    },
}

/// A host's side of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Drawn when the daemon starts. It also names the CPU counter's scale.
    pub boot: u64,
    /// Counts this boot's hellos.
    pub count: u64,
    /// Names the adapter's counter, and changes when that jumps.
    pub adapter: u64,
    /// What the host can probe with.
    pub offer: Offer,
    /// How it wants RDMA edges probed. Hosts that differ probe two-way.
    pub mode: Mode,
    /// A hash of its configuration.
    pub config: u64,
    /// A hash of its machine's name, or 0.
    pub machine: u64,
    /// Whether it serves time, which a host that has none may then take from it.
    pub has_time: bool,
}

/// What happened to a probe at the reporting host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StampedEvent {
    /// Its own probe left.
    #[default]
    Sent = 1,
    /// The other host's probe arrived.
    Received = 2,
    /// The other host's reliable probe arrived.
    ReceivedReliable = 3,
}

/// One stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What was stamped.
    pub event: StampedEvent,
    /// The probe's number.
    pub sequence: u32,
    /// The stamp.
    pub time: Time<Remote>,
    /// How far it may be wrong, in nanoseconds. At most [`Report::MAX_SLACK`].
    pub slack: u32,
}

impl Report {
    /// The largest slack that can be reported: 16 ms.
    pub const MAX_SLACK: u32 = (1 << 24) - 1;
}

/// A batch of stamps, and what rides in the room that they leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reports {
    all: [Report; MAX_REPORTS],
    len: usize,
    pub(crate) tally: Option<Tally>,
    pub(crate) summary: Option<Summary>,
}

impl Reports {
    /// The stamps.
    pub fn as_slice(&self) -> &[Report] {
        &self.all[..self.len]
    }

    /// Takes the summary, then as many stamps as fit, then the tally if that still does.
    pub(crate) fn pack(
        summary: Option<Summary>,
        reports: impl Iterator<Item = Report>,
        tally: Option<Tally>,
    ) -> Self {
        let room = summary.map_or(MAX_REPORTS, |_| REPORTS_BESIDE_SUMMARY);
        let mut batch = Self::from_iter(reports.take(room));
        (batch.summary, batch.tally) = (summary, tally.filter(|_| batch.len < room));
        batch
    }

    fn encode(&self, slots: &mut [Slot; MAX_REPORTS]) {
        for (slot, report) in slots.iter_mut().zip(self.as_slice()) {
            *slot = zerocopy::transmute!(RawReport::encode(report));
        }
        if let Some(tally) = &self.tally {
            let slot = &mut slots[self.len];
            slot.room[..size_of::<Tally>()].copy_from_slice(tally.as_bytes());
            slot.holds = TALLY_SLOT;
        }
        if let Some(summary) = &self.summary {
            let (pieces, _) = summary.as_bytes().as_chunks();
            for (slot, &room) in slots[REPORTS_BESIDE_SUMMARY..].iter_mut().zip(pieces) {
                (slot.room, slot.holds) = (room, SUMMARY_SLOT);
            }
        }
    }

    fn decode(slots: &[Slot; MAX_REPORTS]) -> Self {
        let raw: &[RawReport; MAX_REPORTS] = zerocopy::transmute_ref!(slots);
        let mut batch = Self::from_iter(raw.iter().filter_map(RawReport::decode));
        let tally = slots.iter().find(|slot| slot.holds == TALLY_SLOT);
        batch.tally = tally.and_then(|slot| read(&slot.room));
        let pieces = &slots[REPORTS_BESIDE_SUMMARY..];
        if pieces.iter().all(|slot| slot.holds == SUMMARY_SLOT) {
            let summary = batch.summary.insert(Summary::new_zeroed());
            let (rooms, _) = summary.as_mut_bytes().as_chunks_mut();
            for (room, slot) in rooms.iter_mut().zip(pieces) {
                *room = slot.room;
            }
        }
        batch
    }
}

/// Takes as many as fit, and no more.
impl FromIterator<Report> for Reports {
    fn from_iter<I: IntoIterator<Item = Report>>(reports: I) -> Self {
        let mut batch = Self::default();
        for report in reports.into_iter().take(MAX_REPORTS) {
            batch.all[batch.len] = report;
            batch.len += 1;
        }
        batch
    }
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawHello {
    boot: U64,
    count: U64,
    adapter: U64,
    udp: u8,
    rdma: u8,
    mode: u8,
    has_time: u8,
    tick_ns: U32,
    address: [u8; RDMA_ADDRESS_LEN],
    config: U64,
    machine: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawReport {
    time: I64,
    sequence: U32,
    slack_and_event: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Slot {
    room: [u8; SLOT_ROOM],
    holds: u8,
}

const _: () = assert!(size_of::<Summary>().is_multiple_of(SLOT_ROOM));

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawConnect {
    endpoint: [u8; RELIABLE_ENDPOINT_LEN],
    ready: u8,
}

const UDP_STAMPS: [Option<Stamps>; 4] = [
    None,
    Some(Stamps::User),
    Some(Stamps::Kernel),
    Some(Stamps::Hardware),
];

pub(super) fn read<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(raw, _)| raw)
}

impl Body {
    /// Writes over zeroes, and returns the packet's kind.
    pub(super) fn encode(&self, out: &mut [u8; BODY_LEN]) -> u8 {
        let mut write = |bytes: &[u8]| out[..bytes.len()].copy_from_slice(bytes);
        match self {
            Self::Hello(hello) => {
                write(RawHello::encode(hello).as_bytes());
                HELLO
            }
            Self::Reports(reports) => {
                reports.encode(zerocopy::transmute_mut!(out));
                REPORTS
            }
            Self::Relay(relay) => {
                write(RawRelay::encode(relay).as_bytes());
                RELAY
            }
            Self::Motion(motion) => {
                write(RawMotion::encode(motion).as_bytes());
                MOTION
            }
            &Self::FellBehind { by_ns } => {
                write(I64::new(by_ns).as_bytes());
                FELL_BEHIND
            }
            &Self::Connect { endpoint, ready } => {
                write(
                    RawConnect {
                        endpoint,
                        ready: ready.into(),
                    }
                    .as_bytes(),
                );
                CONNECT
            }
        }
    }

    pub(super) fn decode(kind: u8, bytes: &[u8; BODY_LEN]) -> Option<Self> {
        match kind {
            HELLO => read::<RawHello>(bytes)?.decode().map(Self::Hello),
            REPORTS => Some(Self::Reports(Reports::decode(zerocopy::transmute_ref!(
                bytes
            )))),
            RELAY => read::<RawRelay>(bytes)?.decode().map(Self::Relay),
            MOTION => read::<RawMotion>(bytes)?.decode().map(Self::Motion),
            FELL_BEHIND => Some(read::<I64>(bytes)?.get())
                .filter(|&by_ns| by_ns > 0)
                .map(|by_ns| Self::FellBehind { by_ns }),
            CONNECT => read(bytes).map(|RawConnect { endpoint, ready }| Self::Connect {
                endpoint,
                ready: ready != 0,
            }),
            _ => None,
        }
    }
}

impl RawHello {
    fn encode(
        &Hello {
            boot,
            count,
            adapter,
            offer,
            mode,
            config,
            machine,
            has_time,
        }: &Hello,
    ) -> Self {
        Self {
            boot: boot.into(),
            count: count.into(),
            adapter: adapter.into(),
            udp: offer.udp.map_or(0, |stamps| stamps as u8 + 1),
            rdma: offer.rdma.is_some().into(),
            mode: mode as u8,
            has_time: has_time.into(),
            config: config.into(),
            machine: machine.into(),
            tick_ns: offer.rdma.and_then(|rdma| rdma.tick_ns).unwrap_or(0).into(),
            address: offer
                .rdma
                .map_or([0; RDMA_ADDRESS_LEN], |rdma| rdma.address),
        }
    }

    fn decode(&self) -> Option<Hello> {
        let tick_ns = Some(self.tick_ns.get()).filter(|&tick| tick != 0);
        Some(Hello {
            boot: self.boot.get(),
            count: self.count.get(),
            adapter: self.adapter.get(),
            config: self.config.get(),
            machine: self.machine.get(),
            has_time: self.has_time != 0,
            mode: *[Mode::TwoWay, Mode::OneSided, Mode::Calibrate].get(usize::from(self.mode))?,
            offer: Offer {
                udp: *UDP_STAMPS.get(usize::from(self.udp))?,
                rdma: (self.rdma != 0).then_some(RdmaOffer {
                    address: self.address,
                    tick_ns,
                }),
            },
        })
    }
}

impl RawReport {
    fn encode(report: &Report) -> Self {
        // A slack too large to state must not shrink: the entry is left empty instead.
        let stated = (report.slack <= Report::MAX_SLACK)
            .then_some((report.event as u32) << 24 | report.slack);
        Self {
            time: report.time.nanos().into(),
            sequence: report.sequence.into(),
            slack_and_event: stated.unwrap_or(0).into(),
        }
    }

    fn decode(&self) -> Option<Report> {
        let code = self.slack_and_event.get() >> 24;
        let events = [
            StampedEvent::Sent,
            StampedEvent::Received,
            StampedEvent::ReceivedReliable,
        ];
        Some(Report {
            event: events.into_iter().find(|&event| event as u32 == code)?,
            sequence: self.sequence.get(),
            time: Time::new(self.time.get()),
            slack: self.slack_and_event.get() & Report::MAX_SLACK,
        })
    }
}
