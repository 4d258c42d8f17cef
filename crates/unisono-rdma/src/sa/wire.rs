//! The bytes of subnet administration datagrams. Everything is big-endian.

use super::TimeCode;
use crate::rate::Rate;

/// The size of every management datagram.
pub(super) const MAD_BYTES: usize = 256;
pub(super) const CLASS: u8 = 0x03;
pub(super) const CLASS_VERSION: u8 = 2;
const BASE_VERSION: u8 = 1;
const GET: u8 = 0x01;
const GET_RESPONSE: u8 = 0x81;
const CLASS_PORT_INFO: u16 = 0x0001;
const PATH_RECORD: u16 = 0x0035;

const STATUS_BUSY: u16 = 0x0001;
const STATUS_REDIRECT: u16 = 0x0002;
const STATUS_NO_RESOURCES: u16 = 0x0100;
pub(super) const STATUS_NO_RECORDS: u16 = 0x0300;

/// Offsets in a datagram.
mod at {
    pub const STATUS: usize = 4;
    /// The low half of the transaction id. The kernel overwrites the high half.
    pub const TRANSACTION: usize = 12;
    pub const ATTRIBUTE: usize = 16;
    pub const COMPONENT_MASK: usize = 48;
    const DATA: usize = 56;

    pub const RESPONSE_TIME: usize = DATA + 7;

    pub const DLID: usize = DATA + 40;
    pub const SLID: usize = DATA + 42;
    pub const REVERSIBLE: usize = DATA + 49;
    pub const PKEY: usize = DATA + 50;
    pub const SERVICE_LEVEL: usize = DATA + 53;
    pub const MTU: usize = DATA + 54;
    pub const RATE: usize = DATA + 55;
    pub const PACKET_LIFETIME: usize = DATA + 56;
}

/// Bits of the component mask, which says which fields of a path record a query has set.
mod component {
    pub const DLID: u64 = 1 << 4;
    pub const SLID: u64 = 1 << 5;
    pub const REVERSIBLE: u64 = 1 << 11;
    pub const PKEY: u64 = 1 << 13;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    ClassPortInfo,
    Path {
        slid: u16,
        dlid: u16,
        pkey: Option<u16>,
    },
}

impl Request {
    /// Always a Get and never a GetTable, so that the reply is one packet.
    pub(super) fn encode(self, transaction: u32) -> [u8; MAD_BYTES] {
        let mut mad = [0; MAD_BYTES];
        let mut put = |at: usize, bytes: &[u8]| mad[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &[BASE_VERSION, CLASS, CLASS_VERSION, GET]);
        put(at::TRANSACTION, &transaction.to_be_bytes());
        match self {
            Self::ClassPortInfo => put(at::ATTRIBUTE, &CLASS_PORT_INFO.to_be_bytes()),
            Self::Path { slid, dlid, pkey } => {
                let mask = component::DLID
                    | component::SLID
                    | component::REVERSIBLE
                    | pkey.map_or(0, |_| component::PKEY);
                put(at::ATTRIBUTE, &PATH_RECORD.to_be_bytes());
                put(at::COMPONENT_MASK, &mask.to_be_bytes());
                put(at::DLID, &dlid.to_be_bytes());
                put(at::SLID, &slid.to_be_bytes());
                // Probes and acknowledgements come back the same way.
                put(at::REVERSIBLE, &[0x80]);
                put(at::PKEY, &pkey.unwrap_or(0).to_be_bytes());
            }
        }
        mad
    }
}

/// The content of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// ClassPortInfo's RespTimeValue.
    ResponseTime(TimeCode),
    /// A path.
    Path(PathRecord),
    /// The administrator is busy or short of resources: ask again.
    Busy,
    /// Any other status but success.
    Failed(u16),
}

/// The fields of a PathRecord that matter within one subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathRecord {
    /// The destination's LID.
    pub dlid: u16,
    /// The partition key, membership bit included. It is a key, not an index into the port's table.
    pub pkey: u16,
    /// The service level, 0 to 15.
    pub service_level: u8,
    /// The largest payload in bytes, 256 to 4096.
    pub mtu: u16,
    /// The rate of the slowest link.
    pub rate: Rate,
    /// The longest that a packet may live on the path. It is a setting, and no measure of latency.
    pub packet_lifetime: TimeCode,
}

impl PathRecord {
    /// The exponent for `ibv_qp_attr.timeout`: two packet lifetimes, kept within 14 to 31.
    ///
    /// The far adapter takes time to acknowledge however short the path, and an exponent of 0 would
    /// mean "wait for ever". So a reliable connection waits at least 4.096 µs × 2^14, or 67 ms.
    pub fn rc_timeout(&self) -> u8 {
        (self.packet_lifetime.exponent() + 1).clamp(14, TimeCode::MAX_FIVE_BITS.exponent())
    }
}

/// Why bytes are not a usable reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A needed field lies past the end.
    #[error("it ends after {0} bytes")]
    Truncated(usize),
    /// The base version, class, class version or method is wrong.
    #[error("its header {0:02x?} is not that of a response to a Get")]
    Header([u8; 4]),
    /// The attribute is neither ClassPortInfo nor PathRecord.
    #[error("it holds the unexpected attribute {0:#06x}")]
    Attribute(u16),
    /// The MTU code is not 1 to 5.
    #[error("it holds the unknown MTU code {0}")]
    Mtu(u8),
    /// The reply is well formed, and answers something that was not asked.
    #[error("it answers another question")]
    Mismatch,
}

/// Decodes a subnet administrator's reply. No input makes it panic.
pub fn decode_reply(mad: &[u8]) -> Result<Answer, DecodeError> {
    let header = field(mad, 0)?;
    if header != [BASE_VERSION, CLASS, CLASS_VERSION, GET_RESPONSE] {
        return Err(DecodeError::Header(header));
    }
    Ok(match (word(mad, at::STATUS)?, word(mad, at::ATTRIBUTE)?) {
        // The bits above the response time belong to CapabilityMask2.
        (0, CLASS_PORT_INFO) => {
            Answer::ResponseTime(TimeCode::from_five_bits(byte(mad, at::RESPONSE_TIME)?))
        }
        (0, PATH_RECORD) => Answer::Path(path_record(mad)?),
        (0, attribute) => return Err(DecodeError::Attribute(attribute)),
        (status, _) if status & STATUS_BUSY != 0 || status == STATUS_NO_RESOURCES => Answer::Busy,
        (status, _) => Answer::Failed(status),
    })
}

/// The low half of the transaction id of a request or a reply, which the asker chose.
pub fn transaction(mad: &[u8]) -> Result<u32, DecodeError> {
    field(mad, at::TRANSACTION).map(u32::from_be_bytes)
}

pub(super) fn status_in_words(status: u16) -> &'static str {
    if status & STATUS_REDIRECT != 0 {
        return "a redirection, which is not followed";
    }
    match ((status >> 2) & 7, status >> 8) {
        (1, _) => "unsupported version",
        (2, _) => "unsupported method",
        (3, _) => "unsupported attribute",
        (7, _) => "invalid field",
        (_, 2) => "invalid request",
        (_, 3) => "no records",
        (_, 4) => "too many records",
        (_, 5) => "invalid GID",
        (_, 6) => "too few components",
        (_, 7) => "denied",
        _ => "unknown",
    }
}

fn path_record(mad: &[u8]) -> Result<PathRecord, DecodeError> {
    // The top two bits of the MTU, the rate and the lifetime are selectors, used in requests.
    let mtu = match byte(mad, at::MTU)? & 0x3f {
        code @ 1..=5 => 128 << code,
        code => return Err(DecodeError::Mtu(code)),
    };
    Ok(PathRecord {
        dlid: word(mad, at::DLID)?,
        pkey: word(mad, at::PKEY)?,
        service_level: byte(mad, at::SERVICE_LEVEL)? & 0x0f,
        mtu,
        rate: Rate::from_code(byte(mad, at::RATE)? & 0x3f),
        packet_lifetime: TimeCode::from_six_bits(byte(mad, at::PACKET_LIFETIME)?),
    })
}

fn field<const N: usize>(mad: &[u8], at: usize) -> Result<[u8; N], DecodeError> {
    mad.get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or(DecodeError::Truncated(mad.len()))
}

fn byte(mad: &[u8], at: usize) -> Result<u8, DecodeError> {
    field(mad, at).map(u8::from_be_bytes)
}

fn word(mad: &[u8], at: usize) -> Result<u16, DecodeError> {
    field(mad, at).map(u16::from_be_bytes)
}
