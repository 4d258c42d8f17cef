//! All traces in one file. Ranks have process ids and flow ids in common, so each gets its own.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Seek, Write};

use anyhow::Result;
use tempfile::SpooledTempFile;

use super::event::Event;
use super::info::BASE_KEY;
use super::json;
use super::processes::{Processes, process_metadata};
use super::rewrite::{Edit, Edits, Layout, Rewriter, Trace, describe};
use super::scanner::Item;
use crate::formats::error::failure;
use crate::formats::output::Output;
use crate::progress::Progress;

/// Above any id that Linux gives a thread, since a viewer takes a thread with its process's id for
/// the main thread.
const FIRST_PID: i64 = 10_000_000;
/// A merged id has the trace's own id in this many low bits, and the trace's number above. Viewers
/// read ids as floats of 53 bits, which is exact for up to 8,191 traces.
const ID_BITS: u32 = 40;
const SPOOL_BYTES: usize = 1 << 20;

/// One trace's share of the file.
struct Share<'a> {
    processes: &'a Processes,
    last: usize,
    first_pid: i64,
    number: i64,
    /// The start of each process's name, as JSON with an opening quote only.
    label: String,
    /// Keeps the top-level fields until all events are written.
    fields: &'a mut SpooledTempFile,
    has_field: bool,
}

impl Share<'_> {
    fn name(&self, own: &[u8]) -> Vec<u8> {
        let colon: &[u8] = if own.is_empty() { b"" } else { b": " };
        [self.label.as_bytes(), colon, own, b"\""].concat()
    }

    /// Names and orders the processes that the trace does not.
    fn introduce(&self, out: &mut Output) {
        for (process, pid) in self.processes.list.iter().zip(self.first_pid..) {
            let head = format!("\n  {{\"ph\": \"M\", \"pid\": {pid}, \"tid\": 0, \"name\": ");
            if !process.has_name {
                out.push(format!("{head}\"process_name\", \"args\": {{\"name\": "));
                // An id that is itself an array or an object would need escapes.
                let is_text = !matches!(process.pid.first(), Some(b'{' | b'['));
                out.push(self.name(if is_text { &process.pid } else { b"" }));
                out.push("}},");
            }
            if !process.has_sort_index {
                out.push(head + "\"process_sort_index\", \"args\": ");
                out.push(format!("{{\"sort_index\": {pid}}}}},"));
            }
        }
    }

    fn id(&self, own: &[u8]) -> i64 {
        let number = str::from_utf8(own).ok().and_then(|text| text.parse().ok());
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one(own) >> (64 - ID_BITS);
        let low: u64 = number.filter(|id| id >> ID_BITS == 0).unwrap_or_else(hash);
        self.number << ID_BITS | low as i64
    }
}

impl Layout for Share<'_> {
    fn frame(&mut self, item: Item, out: &mut Output) -> Result<()> {
        match item {
            Item::Field { key, value } if key != BASE_KEY => {
                let comma: &[u8] = if self.has_field { b", " } else { b"" };
                self.has_field = true;
                ([comma, b"\"", key, b"\": ", value].iter())
                    .try_for_each(|part| self.fields.write_all(part))
                    .map_err(failure(&out.path))?;
            }
            Item::EventsBegin { .. } => self.introduce(out),
            _ => {}
        }
        Ok(())
    }

    fn edit(&mut self, event: &Event, edits: &mut Edits) {
        let fields = &event.fields;
        let index = self.processes.find(event.text(&fields.pid), self.last);
        self.last = index.unwrap_or(self.last);
        let pid = self.first_pid + self.last as i64;
        if !fields.pid.is_empty() {
            edits.push((fields.pid.clone(), Edit::Integer(pid)));
        } else if !fields.ph.is_empty() {
            let member = format!("\"pid\": {pid}, ").into_bytes();
            edits.push((fields.inside..fields.inside, Edit::Text(member)));
        }
        for id in [&fields.id, &fields.bind_id] {
            if !id.is_empty() {
                edits.push((id.clone(), Edit::Integer(self.id(event.text(id)))));
            }
        }
        if let Some(value) = process_metadata(event, b"process_name", "name") {
            let name = self.name(json::unquoted(&event.bytes[value.clone()]));
            edits.push((value, Edit::Text(name)));
        }
        if let Some(value) = process_metadata(event, b"process_sort_index", "sort_index") {
            edits.push((value, Edit::Integer(pid)));
        }
    }
}

pub fn merge(
    rewriter: &Rewriter,
    traces: &[Trace],
    out: &mut Output,
    progress: Progress,
) -> Result<()> {
    let record = |trace: &Trace| format!("\n    {{{}}}", describe(&trace.parts[0].aligned));
    let records = Vec::from_iter(traces.iter().map(record)).join(",");
    out.push(rewriter.head(&format!("\"traces\": [{records}]")));
    out.push(",\n  \"traceEvents\": [");
    let (mut fields, mut first_pid) = (SpooledTempFile::new(SPOOL_BYTES), FIRST_PID);
    for (trace, number) in traces.iter().zip(1..) {
        let (file, host) = (&trace.parts[0].aligned.file, &trace.parts[0].aligned.host);
        let name = (trace.parts[0].aligned.rank)
            .map_or_else(|| file.clone(), |rank| format!("rank {rank}"));
        let mut label = serde_json::json!(format!("{name} ({host})")).to_string();
        label.pop();
        out.push(if number == 1 { "" } else { "," });
        let opening = if number == 1 { "\n    {" } else { "},\n    {" };
        (fields.write_all(opening.as_bytes())).map_err(failure(&out.path))?;
        let mut share = Share {
            processes: &trace.kept.processes,
            last: 0,
            first_pid,
            number,
            label,
            fields: &mut fields,
            has_field: false,
        };
        rewriter.copy(trace, &mut share, out, progress)?;
        first_pid += trace.kept.processes.list.len() as i64;
    }
    out.push("\n  ],\n  \"traceFields\": [");
    fields.rewind().map_err(failure(&out.path))?;
    out.append(fields, progress)?;
    out.push("}\n  ]\n}\n");
    Ok(())
}
