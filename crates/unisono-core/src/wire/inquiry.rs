//! How a host fetches the root's summaries, a page at a time. These packets are no probes.

use std::mem::offset_of;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::body::read;
use super::{BODY_LEN, Header, Key, Packet, RawPacket, Rejection, Summary};

// The kinds of `Body` come before these.
const QUERY: u8 = 6;
const LINE: u8 = 7;
const TICKET: u8 = 8;

/// The most summaries on a page.
pub(crate) const PAGE_LEN: usize = u64::BITS as usize;

/// The content of a survey's packet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Inquiry {
    Query(Query),
    Line(Line),
    /// The reply to a query that echoes no current ticket. Its header's nonce is one.
    Ticket,
}

impl Inquiry {
    /// Whether the packet claims to be one. Nothing is authenticated.
    pub fn is_in(packet: &[u8]) -> bool {
        matches!(
            packet.get(offset_of!(RawPacket, kind)),
            Some(QUERY..=TICKET)
        )
    }

    pub fn seal(&self, header: &Header, key: &Key) -> Packet {
        let (kind, bytes) = match self {
            Self::Query(query) => (QUERY, query.as_bytes()),
            Self::Line(line) => (LINE, line.as_bytes()),
            Self::Ticket => (TICKET, &[][..]),
        };
        key.seal_with(header, |out: &mut [u8; BODY_LEN]| {
            out[..bytes.len()].copy_from_slice(bytes);
            kind
        })
    }

    pub fn open(packet: &[u8], key: &Key) -> Result<(Header, Self), Rejection> {
        let raw = key.authenticate(packet)?;
        let inquiry = match raw.kind {
            QUERY => read(&raw.body).map(Self::Query),
            LINE => read(&raw.body).map(Self::Line),
            kind => (kind == TICKET).then_some(Self::Ticket),
        };
        Ok((Header::from_raw(raw), inquiry.ok_or(Rejection::Malformed)?))
    }
}

/// Asks for a page of summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Query {
    /// As in a hello. With the count, it tells a fresh query from a replayed one.
    pub boot: U64,
    pub count: U64,
    /// The subject at which the page begins.
    pub from: [U64; 2],
    /// A bit for each line of the page that is still wanted.
    pub wanted: U64,
    /// The edition that those bits refer to. Any other is sent whole.
    pub edition: U64,
}

/// One line of a page. Its header echoes the query's nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Line {
    /// A hash of the page's subjects.
    pub edition: U64,
    pub number: u8,
    /// The lines on the page. Every page but the last is full.
    pub lines: u8,
    pub summary: Summary,
    /// Not 0 while the root is too new to have heard from every host.
    pub is_filling: u8,
}
