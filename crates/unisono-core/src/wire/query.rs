//! The records with which a host fetches the root's summaries, a page at a time.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::packet::{FRAME_LEN, MAX_PACKET_LEN};
use super::record::{LINE, OVERHEAD, PAGE, QUERY, Reader, Writer};
use super::summary::Summary;

/// The most summaries on a page.
pub(crate) const PAGE_LEN: usize = u64::BITS as usize;

/// Asks for a page of summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Query {
    /// As in a hello. With the count, it tells a fresh query from a replayed one.
    pub boot: U64,
    pub count: U64,
    /// The subject at which the page begins.
    pub from: [U64; 2],
    pub from_rail: u8,
    /// A bit for each line of the page that is still wanted.
    pub wanted: U64,
    /// The edition that those bits refer to. Any other is sent whole.
    pub edition: U64,
}

impl Query {
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(QUERY, self.as_bytes());
    }

    pub fn read(records: &Reader<'_>) -> Option<Self> {
        records.all(QUERY).next()
    }
}

/// Heads every reply that brings lines. A reply without one only brings a cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Page {
    /// A hash of the page's subjects.
    pub edition: U64,
    /// The lines on the page. Every page but the last is full.
    pub lines: u8,
    /// Not 0 while the root is too new to have heard from every host.
    pub is_filling: u8,
}

/// One line of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Line {
    pub number: u8,
    pub summary: Summary,
}

impl Page {
    pub const LINES_PER_REPLY: usize = (MAX_PACKET_LEN - FRAME_LEN - OVERHEAD - size_of::<Self>())
        / (OVERHEAD + size_of::<Line>());

    pub fn write(&self, lines: &[Line], out: &mut Writer<'_>) {
        out.put(PAGE, self.as_bytes());
        for line in lines {
            out.put(LINE, line.as_bytes());
        }
    }

    pub fn read(records: &Reader<'_>) -> Option<(Self, impl Iterator<Item = Line>)> {
        Some((records.all(PAGE).next()?, records.all(LINE)))
    }
}
