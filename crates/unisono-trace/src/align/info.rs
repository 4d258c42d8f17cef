//! The first pass over a trace: whose it is, and when.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::event::Event;
use super::processes::Processes;
use super::scanner::{Item, Scanner};
use super::{Progress, Request, json, samples};
use crate::decimal;

pub const BASE_KEY: &[u8] = b"baseTimeNanoseconds";
pub const DISTRIBUTED_KEY: &[u8] = b"distributedInfo";
/// Process ids are evidence of the host, for which this many are plenty.
const MOST_PIDS: usize = 1024;
const LONGEST_NAME: usize = 255;

#[derive(Debug, Default)]
pub struct TraceInfo {
    pub path: PathBuf,
    pub is_gzip: bool,
    pub rank: u64,
    /// Whether the trace states its rank, as opposed to `--rank`.
    pub states_rank: bool,
    pub world_size: Option<u64>,
    pub has_distributed_info: bool,
    pub host_name: Option<String>,
    pub base_ns: i64,
    /// The earliest start and the latest end, on its host's system clock.
    pub first_ns: i64,
    pub last_ns: i64,
    /// The largest error from the rounding of its times: see `Times::digit_ns`.
    pub last_digit_ns: i64,
    pub events: u64,
    /// Those values of `pid` that may be the ids of processes, and those that are text.
    pub pids: BTreeSet<u32>,
    pub process_names: BTreeSet<String>,
    last_pid: Vec<u8>,
    /// Only for a merge.
    pub processes: Processes,
}

impl TraceInfo {
    pub fn read(path: &Path, request: &Request, progress: Progress) -> Result<Self> {
        let scanner = Scanner::open(path, progress)?;
        let mut info = Self {
            path: path.into(),
            is_gzip: scanner.is_gzip,
            first_ns: i64::MAX,
            last_ns: i64::MIN,
            ..Self::default()
        };
        let mut rank = None;
        scanner.scan(|item| {
            match item {
                Item::Event(event) => {
                    info.events += 1;
                    info.note_times(&event)?;
                    info.note_process(&event);
                    if request.merge {
                        info.processes.note(&event)?;
                    }
                }
                Item::Field { key, value } if key == DISTRIBUTED_KEY => {
                    info.has_distributed_info = true;
                    let number = |key| {
                        let text = json::unquoted(&value[json::member(value, 0, key)?]);
                        let whole = text.strip_suffix(b".0").unwrap_or(text);
                        str::from_utf8(whole).ok()?.parse().ok()
                    };
                    (rank, info.world_size) = (number("rank"), number("world_size"));
                }
                Item::Field { key, value } => info.note_field(key, value)?,
                Item::EventsBegin | Item::EventsEnd => {}
            }
            Ok(())
        })?;
        if info.first_ns > info.last_ns {
            bail!("it has no event with a time; leave it out");
        }
        info.first_ns = info.base_ns.saturating_add(info.first_ns);
        info.last_ns = info.base_ns.saturating_add(info.last_ns);

        // No two traces have the same file name.
        let mut given = request.ranks.iter();
        let given = given.find(|(file, _)| file.file_name() == path.file_name());
        info.states_rank = rank.is_some();
        info.rank = match (rank, given.map(|(_, rank)| *rank)) {
            (Some(own), Some(given)) if own != given => {
                bail!("it says that it is rank {own}, but --rank says {given}")
            }
            (own, given) => own.or(given).with_context(|| {
                let name = path.file_name().unwrap_or_default().display();
                format!("it has no rank in `distributedInfo`; pass --rank {name}=RANK")
            })?,
        };
        Ok(info)
    }

    #[inline]
    fn note_times(&mut self, event: &Event) -> Result<()> {
        if let Some(times) = event.times()?.filter(|_| !event.is_metadata()) {
            self.first_ns = self.first_ns.min(times.start_ns);
            self.last_ns = self.last_ns.max(times.end_ns.unwrap_or(times.start_ns));
            self.last_digit_ns = self.last_digit_ns.max(times.digit_ns);
        }
        Ok(())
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
            Ok(Ok(number)) if self.pids.len() < MOST_PIDS => drop(self.pids.insert(number)),
            Err(_) if !pid.is_empty() && self.process_names.len() < MOST_PIDS => {
                self.process_names.insert(text.into());
            }
            _ => {}
        }
    }

    fn note_field(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key {
            BASE_KEY => {
                let base = decimal::parse(json::unquoted(value), 0)
                    .context("`baseTimeNanoseconds` is not a time in nanoseconds")?;
                self.base_ns = base.ns;
            }
            b"host_name" => {
                let name = serde_json::from_slice::<String>(value).ok();
                self.host_name = name.filter(|name| !name.trim().is_empty());
            }
            samples::KEY => drop(samples::visit(value, |_, sample| self.note_times(&sample))?),
            b"unisono" => bail!("it is in cluster time already; pass the original"),
            _ => {}
        }
        Ok(())
    }

    pub fn extent(&self) -> RangeInclusive<i64> {
        self.first_ns..=self.last_ns
    }
}
