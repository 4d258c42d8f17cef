//! The body of a packet: records of a type, a length and a value.
//!
//! A reader skips a record whose type it does not know, and the end of a value that is longer than
//! it expects. So a later release can add both, and still keep time with this one.

use zerocopy::FromBytes;

// The types. Zero ends the records, and pads a probe to its length.
pub(super) const HELLO: u8 = 1;
pub(super) const UDP_PORT: u8 = 2;
pub(super) const RDMA_PORT: u8 = 3;
pub(super) const STAMPS: u8 = 4;
pub(super) const RELAY: u8 = 5;
pub(super) const CONNECT: u8 = 6;
pub(super) const ELECTION: u8 = 7;
pub(super) const FELL_BEHIND: u8 = 8;
pub(super) const TALLY: u8 = 9;
pub(super) const SUMMARY: u8 = 10;
pub(super) const QUERY: u8 = 11;
pub(super) const PAGE: u8 = 12;
pub(super) const LINE: u8 = 13;
pub(super) const RECEIPT: u8 = 14;
pub(super) const RETRY: u8 = 15;
pub(super) const BACK_OFF: u8 = 16;
pub(super) const APPLICATION: u8 = 17;
pub(super) const NAME: u8 = 18;
pub(super) const ADMISSION: u8 = 19;
pub(super) const FETCH: u8 = 20;
pub(super) const HEAD: u8 = 21;
pub(super) const ENTRY: u8 = 22;
pub(super) const ANNOUNCEMENT: u8 = 23;
pub(super) const ADDRESS: u8 = 24;
pub(super) const UTC: u8 = 25;
pub(super) const SYSTEM_CLOCK: u8 = 26;
pub(super) const RAIL: u8 = 27;
pub(super) const PING: u8 = 28;

/// The bytes of a record before its value.
pub(super) const OVERHEAD: usize = 2;

/// The types and values of a body's records. A record that runs past the body ends them.
#[derive(Clone, Debug)]
pub struct Reader<'a>(pub(super) &'a [u8]);

impl Reader<'_> {
    /// The values of the records of one type.
    pub(super) fn all<T: FromBytes>(&self, wanted: u8) -> impl Iterator<Item = T> {
        let values = self.clone().filter(move |&(kind, _)| kind == wanted);
        values.filter_map(|(_, value)| prefix(value))
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let &[kind @ 1..=u8::MAX, length, ref rest @ ..] = self.0 else {
            return None;
        };
        let value;
        (value, self.0) = rest.split_at_checked(length.into())?;
        Some((kind, value))
    }
}

/// The start of a value, unless it is too short.
pub(super) fn prefix<T: FromBytes>(value: &[u8]) -> Option<T> {
    T::read_from_prefix(value).ok().map(|(raw, _)| raw)
}

/// Appends records to a packet.
#[derive(Debug)]
pub struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    /// The length that `bytes` may grow to.
    limit: usize,
    /// Where the last record begins.
    last: Option<usize>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(bytes: &'a mut Vec<u8>, room: usize) -> Self {
        let (limit, last) = (bytes.len() + room, None);
        Self { bytes, limit, last }
    }

    /// Keeps so many bytes of the packet free.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.limit -= bytes;
    }

    /// The bytes that are still free.
    pub(super) fn room(&self) -> usize {
        self.limit - self.bytes.len()
    }

    /// Appends a record, and returns whether it fitted.
    pub fn put(&mut self, kind: u8, value: &[u8]) -> bool {
        let fits = |_: &u8| self.bytes.len() + OVERHEAD + value.len() <= self.limit;
        let Some(length) = u8::try_from(value.len()).ok().filter(fits) else {
            return false;
        };
        self.last = Some(self.bytes.len());
        self.bytes.extend_from_slice(&[kind, length]);
        self.bytes.extend_from_slice(value);
        true
    }

    /// The same for an entry of a list, which joins the last record if that is of its type.
    pub(super) fn put_entry(&mut self, kind: u8, entry: &[u8]) -> bool {
        let longer = |last: usize| u8::try_from(usize::from(self.bytes[last + 1]) + entry.len());
        match self.last.map(|last| (last, longer(last))) {
            Some((last, Ok(length)))
                if self.bytes[last] == kind && self.bytes.len() + entry.len() <= self.limit =>
            {
                self.bytes[last + 1] = length;
                self.bytes.extend_from_slice(entry);
                true
            }
            _ => self.put(kind, entry),
        }
    }
}
