//! The packet format. Every packet has one length, so that both directions see the same delay.

mod body;
mod inquiry;
mod motion;
mod relay;
mod summary;

pub use body::{Body, Hello, MAX_REPORTS, Report, Reports, StampedEvent};
pub use motion::{Motion, MotionKind};
pub use relay::Relay;

pub(crate) use body::REPORTS_BESIDE_SUMMARY;
pub(crate) use inquiry::{Inquiry, Line, PAGE_LEN, Query};
pub(crate) use summary::{
    Amount, HostFigures, LinkFigures, Subject, Summary, Tally, WayFigures, saturated,
};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::named_enum;
use crate::roster::{HostId, hash_to_u64};

/// The version of the format.
pub const VERSION: u8 = 1;
/// The length of every packet.
pub const PACKET_LEN: usize = size_of::<RawPacket>();
const MAGIC: [u8; 2] = *b"un";
const BODY_LEN: usize = 144;
const TAG_LEN: usize = 16;

/// A sealed packet.
pub type Packet = [u8; PACKET_LEN];

named_enum! {
    /// Why a packet was dropped.
    pub enum Rejection {
        /// Not one of our packets: wrong length, magic or content.
        Malformed = "malformed",
        /// Another version of the format.
        OtherVersion = "other_version",
        /// Another cluster's name.
        OtherCluster = "other_cluster",
        /// Not sealed with this cluster's key.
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

/// Who a packet is between, and its place in their session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The sender.
    pub sender: HostId,
    /// The recipient.
    pub recipient: HostId,
    /// The sender's nonce for this session.
    pub nonce: u64,
    /// The recipient's nonce, or 0 in a hello that does not know it yet.
    pub echo: u64,
    /// The probe's number in the session.
    pub sequence: u32,
    /// The time between bursts that the sender wants, in microseconds; 0 if it only serves.
    pub wanted_interval_us: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RawPacket {
    magic: [u8; 2],
    version: u8,
    kind: u8,
    cluster: [u8; 4],
    sender: U64,
    recipient: U64,
    nonce: U64,
    echo: U64,
    sequence: U32,
    wanted_interval_us: U32,
    body: [u8; BODY_LEN],
    tag: [u8; TAG_LEN],
}

impl Header {
    /// The header of a packet that this host sealed itself. Nothing is authenticated.
    pub fn of_own(packet: &[u8]) -> Option<Self> {
        RawPacket::ref_from_bytes(packet)
            .ok()
            .filter(|raw| raw.magic == MAGIC)
            .map(Self::from_raw)
    }

    fn from_raw(raw: &RawPacket) -> Self {
        Self {
            sender: HostId(raw.sender.get()),
            recipient: HostId(raw.recipient.get()),
            nonce: raw.nonce.get(),
            echo: raw.echo.get(),
            sequence: raw.sequence.get(),
            wanted_interval_us: raw.wanted_interval_us.get(),
        }
    }
}

/// Seals and opens the packets of one cluster.
#[derive(Clone)]
pub struct Key {
    name: blake3::Hash,
    /// The first seals. All of them open.
    secrets: Vec<[u8; 32]>,
}

impl std::fmt::Debug for Key {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Key").finish_non_exhaustive()
    }
}

impl Key {
    /// The key of the cluster called `cluster`, from the secret that its hosts share.
    pub fn new(cluster: &str, secret: &[u8; 32]) -> Self {
        let name = blake3::hash(cluster.to_lowercase().as_bytes());
        Self {
            name,
            secrets: Vec::new(),
        }
        .also_opening(secret)
    }

    /// The same key, which also opens what was sealed with `secret`, as while keys are rotated.
    pub fn also_opening(mut self, secret: &[u8; 32]) -> Self {
        let material = [self.name.as_bytes().as_slice(), secret].concat();
        self.secrets
            .push(blake3::derive_key("unisono packet key 1", &material));
        self
    }

    /// A number for each secret, which tells clusters apart and reveals nothing of it.
    pub fn fingerprints(&self) -> impl Iterator<Item = u64> {
        let derive = |secret: &[u8; 32]| blake3::derive_key("unisono key fingerprint 1", secret);
        (self.secrets.iter()).map(move |secret| hash_to_u64(&derive(secret)))
    }

    fn cluster(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = *self.name.as_bytes();
        [a, b, c, d]
    }

    /// Encodes and authenticates a packet.
    pub fn seal(&self, header: &Header, body: &Body) -> Packet {
        self.seal_with(header, |out| body.encode(out))
    }

    /// `encode` writes the body over zeroes, and returns its kind.
    fn seal_with(&self, header: &Header, encode: impl FnOnce(&mut [u8; BODY_LEN]) -> u8) -> Packet {
        let mut raw = RawPacket {
            magic: MAGIC,
            version: VERSION,
            kind: 0,
            cluster: self.cluster(),
            sender: header.sender.0.into(),
            recipient: header.recipient.0.into(),
            nonce: header.nonce.into(),
            echo: header.echo.into(),
            sequence: header.sequence.into(),
            wanted_interval_us: header.wanted_interval_us.into(),
            body: [0; BODY_LEN],
            tag: [0; TAG_LEN],
        };
        raw.kind = encode(&mut raw.body);
        raw.tag = raw.tag_under(&self.secrets[0]);
        zerocopy::transmute!(raw)
    }

    /// Authenticates and decodes a packet. Those of a survey have no [`Body`], and are malformed here.
    pub fn open(&self, packet: &[u8]) -> Result<(Header, Body), Rejection> {
        let raw = self.authenticate(packet)?;
        Ok((
            Header::from_raw(raw),
            Body::decode(raw.kind, &raw.body).ok_or(Rejection::Malformed)?,
        ))
    }

    /// The cheap checks come first.
    fn authenticate<'a>(&self, packet: &'a [u8]) -> Result<&'a RawPacket, Rejection> {
        match packet.split_first_chunk() {
            Some((&MAGIC, [VERSION, ..])) => {}
            Some((&MAGIC, [_, ..])) => return Err(Rejection::OtherVersion),
            _ => return Err(Rejection::Malformed),
        }
        let raw = RawPacket::ref_from_bytes(packet).map_err(|_| Rejection::Malformed)?;
        if raw.cluster != self.cluster() {
            return Err(Rejection::OtherCluster);
        }
        if !self
            .secrets
            .iter()
            .any(|secret| constant_time_eq::constant_time_eq_16(&raw.tag_under(secret), &raw.tag))
        {
            return Err(Rejection::Forged);
        }
        Ok(raw)
    }
}

impl RawPacket {
    fn tag_under(&self, secret: &[u8; 32]) -> [u8; TAG_LEN] {
        let hash = blake3::keyed_hash(secret, &self.as_bytes()[..PACKET_LEN - TAG_LEN]);
        let mut tag = [0; TAG_LEN];
        tag.copy_from_slice(&hash.as_bytes()[..TAG_LEN]);
        tag
    }
}
