//! A packet's header and its authentication.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::record::{Reader, Writer};
use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::key::Key;
use crate::base::settings::Pace;
use crate::named_enum;

/// The version of the format.
pub const VERSION: u8 = 2;
/// The length of every probe, so that both directions see the same delay. One byte more would cost
/// a fourth block of the hash.
pub const PROBE_LEN: usize = 208;
/// The greatest length of any other packet. It crosses every IPv6 path without fragments.
pub const MAX_PACKET_LEN: usize = 1200;
/// The bytes of a packet that are not its body.
pub(super) const FRAME_LEN: usize = size_of::<RawHeader>() + Key::TAG_LEN;
const MAGIC: [u8; 2] = *b"un";

named_enum! {
    /// Why a packet was dropped.
    pub enum Rejection {
        /// Not one of our packets: wrong length, magic or content.
        Malformed = "malformed",
        /// Another version of the format.
        OtherVersion = "other_version",
        /// Another cluster's name.
        OtherCluster = "other_cluster",
        /// Not signed with this cluster's key.
        Forged = "forged",
        /// Meant for another host.
        Misaddressed = "misaddressed",
        /// From a host that is not in the roster.
        Stranger = "stranger",
        /// Seen before.
        Replayed = "replayed",
        /// From a session that is over or not yet begun.
        NoSession = "no_session",
    }
}

/// What a packet is for. A reader ignores a kind that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// Opens a session. It travels over UDP.
    pub const HELLO: Self = Self(1);
    /// Is stamped at both ends, and travels over its session's route.
    pub const PROBE: Self = Self(2);
    /// Asks the root for a page of its telemetry, over UDP.
    pub const QUERY: Self = Self(3);
    /// Answers a query.
    pub const REPLY: Self = Self(4);
    /// Asks to join an open cluster, over UDP.
    pub const APPLY: Self = Self(5);
    /// Answers that.
    pub const ADMIT: Self = Self(6);
    /// Asks for changes of an open cluster's directory, over UDP.
    pub const FETCH: Self = Self(7);
    /// Answers that.
    pub const CHANGES: Self = Self(8);
    /// Tries or measures a pair of RDMA ports, or answers that.
    pub const PING: Self = Self(9);
}

/// Who a packet is between, and its place in their session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What it is for.
    pub kind: Kind,
    /// The sender.
    pub sender: HostId,
    /// The recipient.
    pub recipient: HostId,
    /// The sender's nonce for this session.
    pub nonce: u64,
    /// The recipient's nonce, or 0 if the sender does not know it yet.
    pub echo: u64,
    /// A probe's number in its session, from 1.
    pub sequence: u32,
    /// The pace that a probe's sender asks for, if it follows the recipient. It travels in microseconds.
    pub wanted: Option<Pace>,
    /// The flow that it travels on.
    pub flow: Flow,
    /// With a pace: the flow on which the sender wants most probes back.
    pub wanted_flow: Flow,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RawHeader {
    magic: [u8; 2],
    version: u8,
    kind: u8,
    cluster: [u8; 2],
    flow: u8,
    wanted_flow: u8,
    sender: U64,
    recipient: U64,
    nonce: U64,
    echo: U64,
    sequence: U32,
    /// The interval in the low 24 bits, which hold 16 s, and the burst in the high 8.
    wanted: U32,
}

impl Header {
    /// A header with no number and no pace, on the first flow.
    pub fn new(kind: Kind, sender: HostId, recipient: HostId, [nonce, echo]: [u64; 2]) -> Self {
        Self {
            kind,
            sender,
            recipient,
            nonce,
            echo,
            sequence: 0,
            wanted: None,
            flow: Flow::FIRST,
            wanted_flow: Flow::FIRST,
        }
    }

    /// The header of a packet that this host made itself. Nothing is authenticated.
    pub fn of_own(packet: &[u8]) -> Option<Self> {
        let (raw, _) = RawHeader::ref_from_prefix(packet).ok()?;
        (raw.magic == MAGIC).then(|| Self::decode(raw))
    }

    fn decode(raw: &RawHeader) -> Self {
        let wanted = raw.wanted.get();
        Self {
            kind: Kind(raw.kind),
            sender: HostId(raw.sender.get()),
            recipient: HostId(raw.recipient.get()),
            nonce: raw.nonce.get(),
            echo: raw.echo.get(),
            sequence: raw.sequence.get(),
            wanted: (wanted != 0).then_some(Pace {
                interval: i64::from(wanted & 0xff_ffff) * 1000,
                burst: wanted >> 24,
            }),
            flow: Flow::new(raw.flow),
            wanted_flow: Flow::new(raw.wanted_flow),
        }
    }

    fn encode(&self, key: &Key) -> RawHeader {
        let wanted = |pace: Pace| pace.burst << 24 | (pace.interval / 1000) as u32;
        RawHeader {
            magic: MAGIC,
            version: VERSION,
            kind: self.kind.0,
            cluster: key.cluster(),
            flow: self.flow.number(),
            wanted_flow: self.wanted_flow.number(),
            sender: self.sender.0.into(),
            recipient: self.recipient.0.into(),
            nonce: self.nonce.into(),
            echo: self.echo.into(),
            sequence: self.sequence.into(),
            wanted: self.wanted.map_or(0, wanted).into(),
        }
    }
}

/// Packets that are sent back to back. Its memory is kept for the next ones.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    packets: Vec<std::ops::Range<usize>>,
}

impl Batch {
    /// Appends and signs a packet, whose records `fill` writes.
    pub fn push(&mut self, key: &Key, header: &Header, fill: impl FnOnce(&mut Writer<'_>)) {
        let (start, is_probe) = (self.bytes.len(), header.kind == Kind::PROBE);
        let most = if is_probe { PROBE_LEN } else { MAX_PACKET_LEN };
        self.bytes.extend_from_slice(header.encode(key).as_bytes());
        fill(&mut Writer::new(&mut self.bytes, most - FRAME_LEN));
        if is_probe {
            self.bytes.resize(start + PROBE_LEN - Key::TAG_LEN, 0);
        }
        let tag = key.sign(&self.bytes[start..]);
        self.bytes.extend_from_slice(&tag);
        self.packets.push(start..self.bytes.len());
    }

    /// The packets.
    pub fn packets(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.packets.iter().map(|range| &self.bytes[range.clone()])
    }

    /// Forgets the packets.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.packets.clear();
    }
}

/// Authenticates a packet, and gives its header and records. The cheap checks come first.
pub fn open<'a>(key: &Key, packet: &'a [u8]) -> Result<(Header, Reader<'a>), Rejection> {
    let lengths = match packet.split_first_chunk() {
        Some((&MAGIC, &[VERSION, kind, ..])) if Kind(kind) == Kind::PROBE => PROBE_LEN..=PROBE_LEN,
        Some((&MAGIC, [VERSION, ..])) => FRAME_LEN..=MAX_PACKET_LEN,
        Some((&MAGIC, [_, ..])) => return Err(Rejection::OtherVersion),
        _ => return Err(Rejection::Malformed),
    };
    let (signed, tag) = (packet.split_last_chunk())
        .filter(|_| lengths.contains(&packet.len()))
        .ok_or(Rejection::Malformed)?;
    let (raw, body) = RawHeader::ref_from_prefix(signed).map_err(|_| Rejection::Malformed)?;
    if raw.cluster != key.cluster() {
        return Err(Rejection::OtherCluster);
    }
    if !key.verifies(signed, tag) {
        return Err(Rejection::Forged);
    }
    Ok((Header::decode(raw), Reader(body)))
}
