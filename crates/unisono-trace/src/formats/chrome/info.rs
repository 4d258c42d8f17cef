//! The first pass over a trace: whose it is, and when.

use std::mem::take;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::event::{Event, MICROSECOND_POWER, Times};
use super::extent::Extents;
use super::processes::Processes;
use super::scanner::{Item, Scanner};
use super::{json, samples};
use crate::decimal::{self, Number};
use crate::formats::activity::{Activity, Gatherer};
use crate::formats::error::{ALIGNED_ALREADY, NoTrace, Truncated};
use crate::formats::part::{DATES_NS, Hints, MOST_PIDS, Mark, Part};
use crate::formats::work::Work;
use crate::history::Clock;
use crate::progress::{Interrupted, Progress};

pub const BASE_KEY: &[u8] = b"baseTimeNanoseconds";
pub const DISTRIBUTED_KEY: &[u8] = b"distributedInfo";
/// A file with one of these is a trace, even if it is cut off before its events.
const TELLING_KEYS: [&[u8]; 4] = [
    BASE_KEY,
    DISTRIBUTED_KEY,
    b"deviceProperties",
    b"displayTimeUnit",
];
/// Horovod states its base in a metadata event.
const START_KEY: &str = "start_time_since_epoch_in_micros";
const LONGEST_NAME: usize = 255;

/// An entry of `pg_config`.
#[derive(serde::Deserialize)]
struct Group {
    #[serde(default)]
    ranks: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct TraceInfo {
    pub has_distributed_info: bool,
    pub base_ns: i64,
    pub extents: Extents,
    /// Only for a merge.
    pub processes: Processes,
    pub activity: Activity,
    gatherer: Gatherer,
    groups: Vec<Vec<u64>>,
    part: Part,
    last_pid: Vec<u8>,
    stated_clock: Option<Clock>,
    start: Option<Number>,
    /// Whether anything so far shows that it is meant to be a trace.
    is_trace: bool,
}

impl TraceInfo {
    /// Fails with [`NoTrace`] if nothing in the file makes it one.
    pub fn read(path: &Path, hints: Hints, progress: Progress) -> Result<(Self, Part)> {
        let (scanner, mut info) = (Scanner::open(path, progress)?, Self::default());
        let scanned = scanner.scan(|item| info.note(item, hints));
        let is_undecided = scanned
            .as_ref()
            .is_err_and(|it| it.is::<Interrupted>() || it.is::<Truncated>());
        if !info.is_trace && !is_undecided && (scanned.is_err() || hints.is_found) {
            bail!(NoTrace(scanned.map_or_else(
                |it| it.to_string(),
                |()| "it has no events".into()
            )));
        }
        scanned?;
        info.settle_times(hints.clock)?;
        let part = take(&mut info.part);
        info.activity = take(&mut info.gatherer).finish(info.base_ns, &part.extent());
        info.activity.groups = take(&mut info.groups);
        Ok((info, part))
    }

    /// A further pass, which shows each event that took time, on the trace's own clock.
    pub fn visit(
        &self,
        path: &Path,
        progress: Progress,
        mut visit: impl FnMut(&Work),
    ) -> Result<()> {
        Scanner::open(path, progress)?.scan(|item| {
            if let Item::Event(event) = item
                && let Some(times) = event.times()?.and_then(Times::both)
                // That is the profiler's own event around all others.
                && event.text(&event.fields.cat) != b"Trace"
            {
                event.as_work(times.map(|ns| ns.saturating_add(self.base_ns)), &mut visit);
            }
            Ok(())
        })
    }

    fn settle_times(&mut self, given_clock: Option<Clock>) -> Result<()> {
        let (extent, strays) = self.extents.settle();
        ensure!(
            extent.events > 0,
            "it has no event with a time; leave it out"
        );
        (self.part.strays, self.part.digit_ns) = (strays, extent.digit_ns);
        if let Some(start) = self.start.filter(|_| self.base_ns == 0) {
            self.base_ns = start.ns;
            self.part.digit_ns = self.part.digit_ns.saturating_add(start.digit_ns);
        }
        self.part.first_ns = self.base_ns.saturating_add(extent.first_ns);
        self.part.last_ns = self.base_ns.saturating_add(extent.last_ns);
        if self.base_ns.max(self.part.first_ns) < DATES_NS {
            self.part.clock = given_clock.or(self.stated_clock).context(
                "it has no origin: its times are no dates, and it does not say from when they count; \
                 if they count from the boot, pass --clock, or else add that instant as `baseTimeNanoseconds`",
            )?;
        }
        Ok(())
    }

    #[inline]
    fn note(&mut self, item: Item, hints: Hints) -> Result<()> {
        match item {
            Item::Event(event) => {
                self.part.events += 1;
                self.is_trace |= !event.fields.ph.is_empty();
                let times = self.note_times(&event)?;
                self.note_process(&event);
                if hints.will_merge {
                    self.processes.note(&event)?;
                }
                if let Some(times) = times.and_then(Times::both).filter(|_| hints.wants_activity) {
                    event.as_work(times, |work| self.gatherer.note(work))?;
                }
            }
            Item::Field { key, value } => self.note_field(key, value, hints)?,
            Item::EventsBegin { is_bare } => self.is_trace |= !is_bare,
            Item::EventsEnd => {}
        }
        Ok(())
    }

    #[inline]
    fn note_times(&mut self, event: &Event) -> Result<Option<Times>> {
        let times = event.times()?;
        if !event.is_metadata() {
            times.inspect(|times| self.extents.add(times));
        } else if let Some(value) = event.argument(START_KEY) {
            let start = decimal::parse(event.text(&value), MICROSECOND_POWER)
                .with_context(|| format!("`{START_KEY}` is not a time in microseconds"))?;
            let other = self.start.replace(start);
            ensure!(
                other.is_none_or(|other| other.ns == start.ns),
                "it has two different `{START_KEY}`; split it where the second stands"
            );
        }
        Ok(times)
    }

    #[inline]
    fn note_process(&mut self, event: &Event) {
        let pid = event.text(&event.fields.pid);
        if pid == self.last_pid || pid.len() > LONGEST_NAME || !event.is_of_process() {
            return;
        }
        pid.clone_into(&mut self.last_pid);
        let text = String::from_utf8_lossy(pid);
        match text.parse::<i64>().map(u32::try_from) {
            Ok(Ok(number)) if self.part.pids.len() < MOST_PIDS => _ = self.part.pids.insert(number),
            Err(_) if !pid.is_empty() && self.part.process_names.len() < MOST_PIDS => {
                self.part.process_names.insert(text.into());
            }
            _ => {}
        }
    }

    fn note_field(&mut self, key: &[u8], value: &[u8], hints: Hints) -> Result<()> {
        self.is_trace |= TELLING_KEYS.contains(&key);
        let member = |key| Some(json::unquoted(&value[json::member(value, 0, key)?]));
        match key {
            BASE_KEY => {
                let base = decimal::parse(json::unquoted(value), 0)
                    .context("`baseTimeNanoseconds` is not a time in nanoseconds")?;
                self.base_ns = base.ns;
            }
            DISTRIBUTED_KEY => {
                self.has_distributed_info = true;
                let number = |text: &[u8]| {
                    let whole = text.strip_suffix(b".0").unwrap_or(text);
                    str::from_utf8(whole).ok()?.parse().ok()
                };
                [self.part.rank, self.part.world_size] =
                    ["rank", "world_size"].map(|key| member(key).and_then(number));
                let groups = member("pg_config")
                    .and_then(|it| serde_json::from_slice::<Vec<Group>>(it).ok());
                self.groups = groups.into_iter().flatten().map(|it| it.ranks).collect();
            }
            b"host_name" => {
                let name = serde_json::from_slice::<String>(value).ok();
                self.part.host_name = name.filter(|name| !name.trim().is_empty());
            }
            b"viztracer_metadata" => self.stated_clock = Some(Clock::Monotonic),
            b"metadata" if member("clock-domain") == Some(b"LINUX_CLOCK_MONOTONIC") => {
                self.stated_clock = Some(Clock::Monotonic);
            }
            samples::KEY => drop(samples::visit(value, |_, sample| {
                self.note_times(&sample).map(drop)
            })?),
            b"unisono" => {
                ensure!(hints.may_be_aligned, ALIGNED_ALREADY);
                let mark = serde_json::from_slice::<Mark>(value).ok();
                self.part.mark = Some(mark.context(
                    "it is merged from several traces; pass those, or their aligned copies",
                )?);
            }
            _ => {}
        }
        Ok(())
    }
}
