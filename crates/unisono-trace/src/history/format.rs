//! The bytes of a history file.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unisono_core::telemetry::Traffic;
use unisono_core::time::MILLISECOND;

use super::{BoundParts, Knot, Lead, LinkPeriod, Owner, Promise, Provenance, Span};

const MAGIC: &[u8; 8] = b"unisonoH";
pub const VERSION: u32 = 1;

const OWNER: u8 = 1;
const PROVENANCE: u8 = 2;
const ANCHOR: u8 = 3;
const SPAN: u8 = 4;
const LINK: u8 = 5;

/// A record with a larger time or width is damaged. So sums of a few of them cannot overflow.
const LATEST_NS: i64 = 1 << 62;
const WIDEST_NS: i64 = 1 << 56;

/// What follows the owner in its record, except in the oldest files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Context {
    /// How long the host has been on all its timelines together.
    pub elapsed_ns: i64,
    /// How far the daemon's time namespace puts the monotonic clock ahead.
    pub monotonic_offset_ns: i64,
}

/// A span, as the change from its start.
#[derive(Serialize, Deserialize)]
struct Advance {
    monotonic_ns: i64,
    cluster_gain_ns: i64,
    system_gain_ns: i64,
    below_ns: i64,
    above_ns: i64,
    jitter_ns: i64,
    stepped: bool,
    parts: Option<[i64; 4]>,
}

/// Each lead's gain over a span, and its jitter.
type Changes = [[i64; 2]; 2];

/// The bytes that a file begins with.
pub fn header(owner: &Owner, context: Context) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    push_record(&mut bytes, OWNER, &(owner, context));
    bytes
}

/// Adds the records of `span`. What it has in common with the file's `last` span is left out.
pub fn push_span(bytes: &mut Vec<u8>, span: &Span, last: Option<&Span>) {
    if last.is_none_or(|last| last.provenance != span.provenance) {
        let body = (&*span.provenance, span.provenance.has_namesake);
        push_record(bytes, PROVENANCE, &body);
    }
    let leads = span.leads.map(|both| both.map(|it| it.from_ns));
    let reached = |last: &Span| (last.end, last.leads.map(|both| both.map(|it| it.to_ns)));
    if last.map(reached) != Some((span.start, leads)) {
        push_record(bytes, ANCHOR, &(span.start, leads));
    }
    let monotonic_ns = span.length_ns();
    let advance = Advance {
        monotonic_ns,
        cluster_gain_ns: span.end.cluster_ns - span.start.cluster_ns - monotonic_ns,
        system_gain_ns: span.end.lead_ns() - span.start.lead_ns(),
        below_ns: span.below_ns,
        above_ns: span.above_ns,
        jitter_ns: span.jitter_ns,
        stepped: span.stepped,
        parts: (span.parts).map(|of| [of.upstream_ns, of.edge_ns, of.adapter_ns, of.aging_ns]),
    };
    let none = Promise {
        length_ms: 0,
        width_ns: 0,
    };
    let body = (advance, span.promise.unwrap_or(none));
    match span.leads {
        Some(both) => {
            let changes = both.map(|it| [it.to_ns - it.from_ns, it.jitter_ns]);
            push_record(bytes, SPAN, &(body, changes));
        }
        None => push_record(bytes, SPAN, &body),
    }
}

/// A link's period. Each delay is one byte, on a scale with eight steps to a doubling.
#[derive(Serialize, Deserialize)]
struct Link {
    peer: String,
    rail: Option<String>,
    /// How long before the last span's end it ended.
    age_ms: i32,
    length_ms: u32,
    /// The delays, the probes that were sent, and those that were lost.
    ways: [(Option<[u8; 4]>, u32, i32); 2],
    bound: u8,
}

fn delay_steps(ns: i64) -> f64 {
    (ns.max(1) as f64).log2() * 8.0
}

fn delay_ns(steps: u8) -> i64 {
    (f64::from(steps) / 8.0).exp2().round() as i64
}

/// Adds the record of `link`, which follows that of the `last` span. One of another timeline is left out.
pub fn push_link(bytes: &mut Vec<u8>, link: LinkPeriod, last: &Span) {
    let way = |it: Traffic| {
        let delays = (it.delays_ns).map(|all| all.map(|ns| delay_steps(ns).round() as u8));
        (delays, it.expected as u32, it.lost as i32)
    };
    if link.timeline == last.provenance.timeline {
        let body = Link {
            age_ms: ((last.end.cluster_ns - link.to_ns) / MILLISECOND) as i32,
            length_ms: (link.length_ns() / MILLISECOND) as u32,
            ways: link.ways.map(way),
            bound: delay_steps(link.bound_ns).ceil() as u8,
            peer: link.peer,
            rail: link.rail,
        };
        push_record(bytes, LINK, &body);
    }
}

fn push_record(bytes: &mut Vec<u8>, kind: u8, body: &impl Serialize) {
    let start = bytes.len();
    bytes.extend([kind, 0, 0]);
    *bytes = postcard::to_extend(body, std::mem::take(bytes)).expect("a vector takes any record");
    let length = (bytes.len() - start - 3) as u16;
    bytes[start + 1..][..2].copy_from_slice(&length.to_le_bytes());
    let checksum = crc32fast::hash(&bytes[start..]);
    bytes.extend(checksum.to_le_bytes());
}

/// The format that a file states. Zero is damage.
pub fn version(bytes: &[u8]) -> Option<u32> {
    let version = u32::from_le_bytes(*bytes.strip_prefix(MAGIC)?.first_chunk()?);
    (version != 0).then_some(version)
}

/// The spans of one file, up to its first record that is cut off or damaged.
#[derive(Clone, Debug)]
pub struct Decoder {
    bytes: Vec<u8>,
    at: usize,
    is_damaged: bool,
    provenance: Option<Arc<Provenance>>,
    knot: Option<Knot>,
    /// Those of the raw clock and the boot clock there.
    leads: Option<[i64; 2]>,
    /// Where they are wanted, the links' periods that have been passed.
    links: Option<Vec<LinkPeriod>>,
}

impl Decoder {
    /// Opens a file of this [`VERSION`], unless it was cut off or damaged before its first span.
    pub fn open(bytes: Vec<u8>) -> Option<(Owner, Option<Context>, Self)> {
        let mut decoder = Self {
            bytes,
            at: MAGIC.len() + size_of_val(&VERSION),
            is_damaged: false,
            provenance: None,
            knot: None,
            leads: None,
            links: None,
        };
        let (_, body) = decoder.record().filter(|(kind, _)| *kind == OWNER)?;
        let (owner, rest) = postcard::take_from_bytes(body).ok()?;
        let context = postcard::from_bytes(rest).ok().filter(|it: &Context| {
            let offsets = -LATEST_NS..LATEST_NS;
            (0..LATEST_NS / 2).contains(&it.elapsed_ns) && offsets.contains(&it.monotonic_offset_ns)
        });
        Some((owner, context, decoder))
    }

    /// Forgets the records that were read, and takes the bytes that follow the file's last.
    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes = [&self.bytes[self.at..], bytes].concat();
        self.at = 0;
    }

    /// The links' periods in the rest of the file.
    pub fn links(mut self) -> Vec<LinkPeriod> {
        self.links = Some(Vec::new());
        self.by_ref().for_each(drop);
        self.links.unwrap_or_default()
    }

    fn keep_link(&mut self, link: Link) -> Option<()> {
        let to_ns = self
            .knot?
            .cluster_ns
            .checked_sub(i64::from(link.age_ms) * MILLISECOND)?;
        let way = |(delays, expected, lost): (Option<[u8; 4]>, u32, i32)| Traffic {
            delays_ns: delays.map(|all| all.map(delay_ns)),
            expected: expected.into(),
            lost: lost.into(),
        };
        self.links.as_mut()?.push(LinkPeriod {
            peer: link.peer,
            rail: link.rail,
            timeline: self.provenance.as_ref()?.timeline,
            from_ns: to_ns.checked_sub(i64::from(link.length_ms) * MILLISECOND)?,
            to_ns,
            ways: link.ways.map(way),
            bound_ns: delay_ns(link.bound),
        });
        Some(())
    }

    fn record(&mut self) -> Option<(u8, &[u8])> {
        let rest = &self.bytes[self.at..];
        let &[kind, low, high] = rest.first_chunk()?;
        let (record, rest) =
            rest.split_at_checked(3 + usize::from(u16::from_le_bytes([low, high])))?;
        let checksum = u32::from_le_bytes(*rest.first_chunk()?);
        (checksum == crc32fast::hash(record)).then(|| {
            self.at += record.len() + size_of_val(&checksum);
            (kind, &record[3..])
        })
    }

    fn leads(&mut self, changes: Option<Changes>) -> Option<[Lead; 2]> {
        let (leads, changes) = self.leads.take().zip(changes)?;
        let both = [0, 1].map(|at| Lead {
            from_ns: leads[at],
            to_ns: leads[at].saturating_add(changes[at][0]),
            jitter_ns: changes[at][1],
        });
        let is_sound = |it: &Lead| {
            [it.from_ns, it.to_ns]
                .iter()
                .all(|ns| (-WIDEST_NS..WIDEST_NS).contains(ns))
                && (0..WIDEST_NS).contains(&it.jitter_ns)
        };
        self.leads = Some(both.map(|it| it.to_ns));
        both.iter().all(is_sound).then_some(both)
    }

    fn span(
        &mut self,
        advance: Advance,
        promise: Option<Promise>,
        leads: Option<[Lead; 2]>,
    ) -> Option<Span> {
        let start = self.knot?;
        let moved = |ns: i64, gain_ns| ns.checked_add(advance.monotonic_ns)?.checked_add(gain_ns);
        let end = Knot {
            cluster_ns: moved(start.cluster_ns, advance.cluster_gain_ns)?,
            system_ns: moved(start.system_ns, advance.system_gain_ns)?,
            monotonic_ns: moved(start.monotonic_ns, 0)?,
        };
        let times = [start, end].map(|at| [at.cluster_ns, at.system_ns, at.monotonic_ns]);
        let widths = [advance.below_ns, advance.above_ns, advance.jitter_ns];
        let sound = (times.iter().flatten()).all(|ns| (-WIDEST_NS..LATEST_NS).contains(ns))
            && widths.iter().all(|ns| (0..WIDEST_NS).contains(ns))
            && (1..WIDEST_NS).contains(&advance.monotonic_ns)
            && end.cluster_ns >= start.cluster_ns
            && (advance.stepped || end.system_ns > start.system_ns);
        self.knot = Some(end);
        Some(Span {
            start,
            end,
            below_ns: advance.below_ns,
            above_ns: advance.above_ns,
            jitter_ns: advance.jitter_ns,
            stepped: advance.stepped,
            parts: (advance.parts).map(|[upstream_ns, edge_ns, adapter_ns, aging_ns]| BoundParts {
                upstream_ns,
                edge_ns,
                adapter_ns,
                aging_ns,
            }),
            provenance: self.provenance.clone().filter(|_| sound)?,
            promise: promise.filter(|it| it.length_ms > 0 && (0..WIDEST_NS).contains(&it.width_ns)),
            leads,
        })
    }
}

impl Iterator for Decoder {
    type Item = Span;

    fn next(&mut self) -> Option<Span> {
        while !self.is_damaged {
            let wants_links = self.links.is_some();
            let (kind, body) = self.record()?;
            let read = match kind {
                PROVENANCE => postcard::take_from_bytes(body)
                    .ok()
                    .map(|(provenance, rest)| {
                        let has_namesake = postcard::from_bytes(rest).unwrap_or(false);
                        Provenance {
                            has_namesake,
                            ..provenance
                        }
                    })
                    .map(|it| self.provenance = Some(Arc::new(it))),
                ANCHOR => postcard::take_from_bytes(body)
                    .ok()
                    .map(|(knot, rest)| (Some(knot), postcard::from_bytes(rest).unwrap_or(None)))
                    .map(|anchor| (self.knot, self.leads) = anchor),
                SPAN => {
                    let span = span_record(body).and_then(|(advance, promise, changes)| {
                        let leads = self.leads(changes);
                        self.span(advance, promise, leads)
                    });
                    self.is_damaged = span.is_none();
                    return span;
                }
                LINK if wants_links => {
                    (postcard::from_bytes(body).ok()).and_then(|it| self.keep_link(it))
                }
                // Later releases may add kinds.
                _ => Some(()),
            };
            self.is_damaged = read.is_none();
        }
        None
    }
}

/// Earlier releases wrote only the first parts.
fn span_record(body: &[u8]) -> Option<(Advance, Option<Promise>, Option<Changes>)> {
    let (advance, rest) = postcard::take_from_bytes(body).ok()?;
    let (promise, rest) = postcard::take_from_bytes(rest).ok().unzip();
    Some((
        advance,
        promise,
        rest.and_then(|rest| postcard::from_bytes(rest).ok()),
    ))
}
