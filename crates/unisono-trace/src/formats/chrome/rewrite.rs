//! The second pass over a trace: a copy with other times.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Result, bail};

use super::collectives::{Collectives, Found, Table};
use super::event::{Event, MICROSECOND_POWER};
use super::info::{BASE_KEY, DISTRIBUTED_KEY, TraceInfo};
use super::scanner::{Item, Scanner};
use super::{json, samples};
use crate::decimal;
use crate::formats::error::{CHANGED, about, while_reading};
use crate::formats::output::Output;
use crate::formats::part::{Aligned, Source};
use crate::progress::Progress;

pub type Trace<'a> = Source<'a, TraceInfo>;

/// The version of the `unisono` field that each output gets.
const VERSION: u32 = 1;

/// Every output begins with the field that records what was done.
pub fn is_aligned(head: &[u8]) -> bool {
    let compact = String::from_iter(String::from_utf8_lossy(head).split_whitespace());
    compact.starts_with(r#"{"unisono":{"version":"#)
}

/// What takes the place of some of an event's bytes.
pub enum Edit {
    Microseconds { ns: i64 },
    Integer(i64),
    Text(Vec<u8>),
}

pub type Edits = Vec<(Range<usize>, Edit)>;

/// What all outputs of this format share.
pub struct Rewriter {
    timeline: u64,
    base_ns: i64,
    collectives: Mutex<Table>,
}

/// Where a trace's parts go.
pub trait Layout {
    /// Takes any item but an event.
    fn frame(&mut self, item: Item, out: &mut Output) -> Result<()>;

    /// Adds to the changes of an event's times.
    fn edit(&mut self, _: &Event, _: &mut Edits) {}
}

/// A trace in a file of its own.
struct Alone;

impl Layout for Alone {
    fn frame(&mut self, item: Item, out: &mut Output) -> Result<()> {
        match item {
            Item::Field { key, .. } if key == BASE_KEY => {}
            Item::Field { key, value } => {
                // HolisticTraceAnalysis finds a rank only after white space.
                let rank = (key == DISTRIBUTED_KEY).then(|| json::member(value, 0, "rank"));
                let crowded = rank.flatten().filter(|at| value[at.start - 1] == b':');
                let (head, tail) = value.split_at(crowded.map_or(0, |at| at.start));
                let colon: &[u8] = if head.is_empty() { b"\":" } else { b"\": " };
                for part in [b",\n  \"", key, colon, head, b" ", tail] {
                    out.push(part);
                }
            }
            Item::EventsBegin { .. } => out.push(",\n  \"traceEvents\": ["),
            Item::EventsEnd => out.push("\n  ]"),
            Item::Event(_) => {}
        }
        Ok(())
    }
}

impl Rewriter {
    /// For traces of these ranks.
    pub fn new(timeline: u64, base_ns: i64, ranks: impl Iterator<Item = Option<u64>>) -> Self {
        Self {
            timeline,
            base_ns,
            collectives: Mutex::new(Table::new(ranks)),
        }
    }

    /// What the traces' collectives show. With `is_strict`, it fails if they prove a clock wrong.
    pub fn finish(self, is_strict: bool) -> Result<Collectives> {
        let table = self.collectives.into_inner().expect("no worker panicked");
        if is_strict {
            table.check()?;
        }
        Ok(table.count())
    }

    pub fn rewrite(&self, trace: &Trace, out: &mut Output, progress: Progress) -> Result<()> {
        let aligned = &trace.parts[0].aligned;
        out.push(self.head(&describe(aligned)));
        if let Some(rank) = aligned.rank.filter(|_| !trace.kept.has_distributed_info) {
            out.push(format!(",\n  \"distributedInfo\": {{\"rank\": {rank}}}"));
        }
        self.copy(trace, &mut Alone, out, progress)?;
        out.push("\n}\n");
        Ok(())
    }

    /// The first fields of an output. `record` is more members for the `unisono` field.
    pub fn head(&self, record: &str) -> String {
        let (timeline, base_ns) = (self.timeline, self.base_ns);
        format!(
            "{{\n  \"unisono\": {{\"version\": {VERSION}, \"timeline\": {timeline}, {record}}},\n  \"baseTimeNanoseconds\": {base_ns}"
        )
    }

    pub fn copy(
        &self,
        trace: &Trace,
        layout: &mut impl Layout,
        out: &mut Output,
        progress: Progress,
    ) -> Result<()> {
        let (path, mut events) = (trace.path, 0);
        let (mut edits, mut found) = (Edits::new(), Found::default());
        let visit = |item: Item| {
            match item {
                Item::Event(event) => {
                    if events > 0 {
                        out.pending.push(b',');
                    }
                    events += 1;
                    self.retime(trace, &event, &mut edits, &mut found)?;
                    layout.edit(&event, &mut edits);
                    apply(event.bytes, &mut edits, &mut out.pending);
                }
                Item::Field { key, value } if key == samples::KEY => {
                    let mut moved = Vec::with_capacity(value.len());
                    let rest = samples::visit(value, |before, sample| {
                        moved.extend_from_slice(before);
                        self.retime(trace, &sample, &mut edits, &mut found)?;
                        apply(sample.bytes, &mut edits, &mut moved);
                        Ok(())
                    })?;
                    moved.extend_from_slice(rest);
                    layout.frame(Item::Field { key, value: &moved }, out)?;
                }
                _ => layout.frame(item, out)?,
            }
            out.spill()
        };
        (Scanner::open(path, progress).and_then(|scanner| scanner.scan(visit)))
            .map_err(|cause| while_reading(path, cause))?;
        if events != trace.parts[0].part.events {
            return Err(about(path, CHANGED));
        }
        let mut table = self.collectives.lock().expect("no worker panicked");
        table.add(&trace.parts[0].aligned, found);
        Ok(())
    }

    #[inline]
    fn retime(
        &self,
        trace: &Trace,
        event: &Event,
        edits: &mut Edits,
        collectives: &mut Found,
    ) -> Result<()> {
        let Some(times) = event.times()? else {
            return Ok(());
        };
        let (info, placed) = (trace.kept, &trace.parts[0]);
        let mut set = |field: &Range<usize>, ns| {
            edits.push((field.clone(), Edit::Microseconds { ns }));
        };
        let before = [times.start_ns, times.end_ns.unwrap_or(times.start_ns)]
            .map(|ns| info.base_ns.saturating_add(ns));
        if event.is_metadata() {
            // It may lie anywhere, and moves with the nearest event. Zero stands for no time.
            if before[0] != 0 {
                set(
                    &event.fields.ts,
                    placed.moved(before[0]).saturating_sub(self.base_ns),
                );
            }
            return Ok(());
        }
        if info.extents.is_stray(&times) {
            return Ok(());
        }
        if before[0] < placed.part.first_ns || before[1] > placed.part.last_ns {
            bail!(CHANGED);
        }
        // The map never decreases, so what was nested stays nested.
        let after = before.map(|ns| placed.run.estimate_ns(ns));
        set(&event.fields.ts, after[0] - self.base_ns);
        if times.end_ns.is_some() {
            set(&event.fields.dur, after[1] - after[0]);
            event.as_work(after, |work| collectives.note(work, before));
        }
        Ok(())
    }
}

/// The members that record what was done to a trace.
pub fn describe(aligned: &Aligned) -> String {
    let rank = serde_json::json!(aligned.rank);
    let [host, file] = [&aligned.host, &aligned.file].map(|text| serde_json::json!(text));
    format!(
        "\"rank\": {rank}, \"host\": {host}, \"file\": {file}, \"shift_ns\": {}, \"end_shift_ns\": {}, \"bound_ns\": {}",
        aligned.shift_ns, aligned.end_shift_ns, aligned.bound_ns
    )
}

#[inline]
fn apply(bytes: &[u8], edits: &mut Edits, out: &mut Vec<u8>) {
    edits.sort_unstable_by_key(|(range, _)| range.start);
    let mut copied = 0;
    for (range, edit) in edits.drain(..) {
        out.extend_from_slice(&bytes[copied..range.start]);
        match edit {
            Edit::Microseconds { ns } => decimal::push(out, ns, MICROSECOND_POWER),
            Edit::Integer(value) => decimal::push(out, value, 0),
            Edit::Text(text) => out.extend(text),
        }
        copied = range.end;
    }
    out.extend_from_slice(&bytes[copied..]);
}
