//! OpenTelemetry's spans, logs and metrics, as JSON with one request to a line.
//!
//! A collector writes many hosts into one file. So each `host.name` of a resource is a part of its own.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memchr::memmem::find;
use serde_json::{Value, json};
use unisono_output::text::bom_len;

use super::compression::open;
use super::error::{ALIGNED_ALREADY, CHANGED, read_failure, while_reading};
use super::output::Output;
use super::part::{DATES_NS, MOST_PIDS, Part, Source};
use crate::decimal;
use crate::progress::Progress;

/// A request has one of these. The second spelling is protobuf's own, which some exporters keep.
const SIGNALS: [&str; 6] = [
    "resourceSpans",
    "resourceLogs",
    "resourceMetrics",
    "resource_spans",
    "resource_logs",
    "resource_metrics",
];
/// Each resource of an output gets this attribute.
const TIMELINE: &str = "unisono.timeline";
const LARGEST_REQUEST: usize = 16 << 20;
const MOST_HOSTS: usize = 65_536;

/// The first lines may be empty requests, or the end of one that was cut off.
pub fn recognizes(head: &[u8]) -> bool {
    let begins_request = |text: &[u8]| {
        let inside = text.trim_ascii_start().strip_prefix(b"{");
        let first = inside.and_then(|it| it.trim_ascii_start().strip_prefix(b"\""));
        first.is_some_and(|key| SIGNALS.iter().any(|it| key.starts_with(it.as_bytes())))
    };
    let text = &head[bom_len(head)..];
    let is_text = !text.contains(&0);
    let is_cut = !matches!(text.trim_ascii_start(), [b'{' | b'[', ..])
        && (text.split(|&it| it == b'\n').next())
            .is_some_and(|it| find(it, b"imeUnixNano\":").is_some());
    begins_request(text) || is_text && (is_cut || text.split(|&it| it == b'\n').any(begins_request))
}

pub fn is_aligned(head: &[u8]) -> bool {
    recognizes(head) && find(head, TIMELINE.as_bytes()).is_some()
}

pub fn read(path: &Path, progress: Progress) -> Result<Vec<Part>> {
    let mut parts = BTreeMap::<_, Part>::new();
    each_request(path, progress, |request| {
        resources(request)?.try_for_each(|resource| {
            ensure!(attribute(resource, TIMELINE).is_none(), ALIGNED_ALREADY);
            ensure!(
                parts.len() < MOST_HOSTS,
                "it has more than the limit of {MOST_HOSTS} hosts"
            );
            let part = parts.entry(host_name(resource)).or_insert_with(Part::empty);
            let pid =
                attribute(resource, "process.pid").and_then(|it| text(it).parse::<u32>().ok());
            part.pids
                .extend(pid.filter(|_| part.pids.len() < MOST_PIDS));
            each_time(resource, &mut |_, ns| {
                match ns {
                    // It stands for no time.
                    0 => {}
                    ..DATES_NS => part.strays += 1,
                    _ => {
                        part.include(ns);
                        part.events += 1;
                    }
                }
                Ok(())
            })
        })
    })?;
    parts.retain(|_, part| part.events > 0);
    ensure!(
        !parts.is_empty(),
        "it has no time that is a date; leave it out"
    );
    let named = |(host_name, part)| Part { host_name, ..part };
    Ok(parts.into_iter().map(named).collect())
}

pub fn rewrite<T>(source: &Source<T>, out: &mut Output, progress: Progress) -> Result<()> {
    let by_host =
        HashMap::<_, _>::from_iter(source.parts.iter().map(|it| (&it.part.host_name, it)));
    let timeline = source.parts[0].run.timeline().to_string();
    let mark = json!({"key": TIMELINE, "value": {"stringValue": timeline}});
    let mut moved = 0;
    let copy = |request: &mut Value| {
        for resource in resources(request)? {
            let placed = by_host.get(&host_name(resource));
            each_time(resource, &mut |value, ns| {
                if ns >= DATES_NS {
                    let placed = placed.filter(|it| it.part.extent().contains(&ns));
                    let ns = placed.context(CHANGED)?.moved(ns);
                    *value = if value.is_string() {
                        ns.to_string().into()
                    } else {
                        ns.into()
                    };
                    moved += 1;
                }
                Ok(())
            })?;
            match &mut resource["resource"]["attributes"] {
                Value::Array(attributes) => attributes.insert(0, mark.clone()),
                none => *none = json!([mark]),
            }
        }
        serde_json::to_writer(&mut out.pending, request)?;
        out.push("\n");
        out.spill()
    };
    let outcome = each_request(source.path, progress, copy).and_then(|()| {
        ensure!(
            moved == source.parts.iter().map(|it| it.part.events).sum::<u64>(),
            CHANGED
        );
        Ok(())
    });
    outcome.map_err(|cause| while_reading(source.path, cause))
}

/// Ends its stream once more than `left` bytes have been read.
struct Limited<'a, R> {
    content: R,
    left: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.left.get());
        let length = self.content.read(&mut buffer[..most])?;
        self.left.set(self.left.get() - length);
        Ok(length)
    }
}

fn each_request(
    path: &Path,
    progress: Progress,
    mut visit: impl FnMut(&mut Value) -> Result<()>,
) -> Result<()> {
    let left = Cell::new(LARGEST_REQUEST);
    let mut content = BufReader::new(Limited {
        content: open(path, progress)?,
        left: &left,
    });
    let mark = bom_len(content.fill_buf().map_err(read_failure)?);
    content.consume(mark);
    let mut requests = serde_json::Deserializer::from_reader(content).into_iter();
    loop {
        let next = requests.next();
        ensure!(
            left.replace(LARGEST_REQUEST) > 0,
            "it has a line that is longer than the limit of {} MiB; export smaller batches",
            LARGEST_REQUEST >> 20
        );
        match next {
            None => return Ok(()),
            Some(Ok(mut request)) => visit(&mut request)?,
            Some(Err(error)) if error.is_io() => return Err(read_failure(error.into())),
            Some(Err(error)) if error.is_eof() => {
                bail!(
                    "it is truncated in line {}; copy it again, or delete that line",
                    error.line()
                )
            }
            Some(Err(error)) => bail!("it is not valid JSON: {error}; mend or delete that line"),
        }
    }
}

/// Each is a resource with all that it recorded.
fn resources(request: &mut Value) -> Result<impl Iterator<Item = &mut Value>> {
    let mut all = Vec::new();
    let wrong = || {
        anyhow!("it has a line that is no OTLP request of spans, logs or metrics; delete that line")
    };
    for (key, list) in request.as_object_mut().ok_or_else(wrong)? {
        all.extend(
            list.as_array_mut()
                .filter(|_| SIGNALS.contains(&&**key))
                .ok_or_else(wrong)?,
        );
    }
    let is_sound = |it: &&mut Value| {
        it.is_object() && (it["resource"].is_object() || it["resource"].is_null())
    };
    all.iter()
        .all(is_sound)
        .then_some(all.into_iter())
        .ok_or_else(wrong)
}

fn attribute<'a>(resource: &'a Value, key: &str) -> Option<&'a Value> {
    let mut attributes = resource["resource"]["attributes"].as_array()?.iter();
    attributes.find(|it| it["key"] == key)?["value"]
        .as_object()?
        .values()
        .next()
}

fn host_name(resource: &Value) -> Option<String> {
    let name = attribute(resource, "host.name")?.as_str()?.trim();
    (!name.is_empty()).then(|| name.into())
}

/// Integers of 64 bits are written as strings, or as numbers.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Users' own keys are values in this format, and so are never taken for times.
fn each_time(
    value: &mut Value,
    visit: &mut impl FnMut(&mut Value, i64) -> Result<()>,
) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|it| each_time(it, visit)),
        Value::Object(members) => members.iter_mut().try_for_each(|(key, value)| {
            if value.is_null() || !(key.ends_with("UnixNano") || key.ends_with("_unix_nano")) {
                return each_time(value, visit);
            }
            // A float has lost its last digits.
            let time = decimal::parse(text(value).as_bytes(), 0).filter(|_| !value.is_f64());
            let time = time.with_context(|| {
                format!(
                    "`{key}` is {:.40}, but must be whole nanoseconds, and before the year 2116",
                    value.to_string()
                )
            })?;
            visit(value, time.ns)
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_files_that_mention_its_keys_are_not_taken_for_it() {
        for text in [
            "{}\n{\"resourceLogs\":[]}",
            "00\",\"endTimeUnixNano\":\"1\"}]}]}]}\n",
        ] {
            assert!(recognizes(text.as_bytes()), "{text}");
        }
        for text in [
            "{\"run\":{\"startTimeUnixNano\":1}}",
            "started\nsent {\"resourceSpans\":[]}",
        ] {
            assert!(!recognizes(text.as_bytes()), "{text}");
        }
    }
}
