//! How a host fetches the root's summaries, a page at a time. Neither packet is a probe.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::Summary;

/// The most summaries on a page.
pub(crate) const PAGE_LEN: usize = u64::BITS as usize;

/// Asks for a page of summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Query {
    /// As in a hello. With the count, it tells a fresh query from a replayed one.
    pub(crate) boot: U64,
    pub(crate) count: U64,
    /// The subject at which the page begins.
    pub(crate) from: [U64; 2],
    /// A bit for each line of the page that is still wanted.
    pub(crate) wanted: U64,
    /// The edition that those bits refer to. Any other is sent whole.
    pub(crate) edition: U64,
}

/// One line of a page. Its header echoes the query's nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Line {
    /// A hash of the page's subjects.
    pub(crate) edition: U64,
    pub(crate) number: u8,
    /// The lines on the page. Every page but the last is full.
    pub(crate) lines: u8,
    pub(crate) summary: Summary,
}
