//! The first pass over a trace: whose it is, and when.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::merge::Processes;
use super::scanner::{Item, Scanner};
use super::{Cause, Progress, Request, json};
use crate::decimal;

pub const BASE_KEY: &[u8] = b"baseTimeNanoseconds";
pub const DISTRIBUTED_KEY: &[u8] = b"distributedInfo";

#[derive(Debug, Default)]
pub struct Survey {
    pub path: PathBuf,
    pub is_gzip: bool,
    pub rank: u64,
    pub world_size: Option<u64>,
    pub has_distributed_info: bool,
    pub host_name: Option<String>,
    pub base_ns: i64,
    /// The earliest start and the latest end, on its host's system clock.
    pub first_ns: i64,
    pub last_ns: i64,
    pub events: u64,
    /// Only for a merge.
    pub processes: Processes,
}

impl Survey {
    pub fn take(path: &Path, request: &Request, progress: Progress) -> Result<Self, Cause> {
        let scanner = Scanner::open(path, progress)?;
        let mut survey = Self {
            path: path.into(),
            is_gzip: scanner.is_gzip,
            ..Self::default()
        };
        let (mut first_ns, mut last_ns, mut rank) = (i64::MAX, i64::MIN, None);
        scanner.scan(|item| {
            match item {
                Item::Event(event) => {
                    survey.events += 1;
                    if let Some(times) = event.times()?.filter(|_| !event.is_metadata()) {
                        first_ns = first_ns.min(times.start_ns);
                        last_ns = last_ns.max(times.end_ns.unwrap_or(times.start_ns));
                    }
                    if request.merge {
                        survey.processes.note(&event)?;
                    }
                }
                Item::Field { key, value } if key == DISTRIBUTED_KEY => {
                    survey.has_distributed_info = true;
                    let number = |key| {
                        let text = json::unquoted(&value[json::member(value, 0, key)?]);
                        str::from_utf8(text).ok()?.parse().ok()
                    };
                    (rank, survey.world_size) = (number("rank"), number("world_size"));
                }
                Item::Field { key, value } => survey.note_field(key, value)?,
                Item::EventsBegin | Item::EventsEnd => {}
            }
            Ok(())
        })?;
        if first_ns > last_ns {
            return Err("it has no event with a time; leave it out".into());
        }
        survey.first_ns = survey.base_ns.saturating_add(first_ns);
        survey.last_ns = survey.base_ns.saturating_add(last_ns);

        // No two traces have the same file name.
        let mut given = request.ranks.iter();
        let given = given.find(|(file, _)| file.file_name() == path.file_name());
        survey.rank = match (rank, given.map(|(_, rank)| *rank)) {
            (Some(own), Some(given)) if own != given => {
                return Err(
                    format!("it says that it is rank {own}, but --rank says {given}").into(),
                );
            }
            (own, given) => own.or(given).ok_or_else(|| {
                let name = path.file_name().unwrap_or_default().display();
                format!("it has no rank in `distributedInfo`; pass --rank {name}=RANK")
            })?,
        };
        Ok(survey)
    }

    fn note_field(&mut self, key: &[u8], value: &[u8]) -> Result<(), Cause> {
        match key {
            BASE_KEY => {
                self.base_ns = decimal::parse(json::unquoted(value), 0)
                    .ok_or("`baseTimeNanoseconds` is not a time in nanoseconds")?;
            }
            b"host_name" => self.host_name = serde_json::from_slice(value).ok(),
            b"unisono" => return Err("it is in cluster time already; pass the original".into()),
            _ => {}
        }
        Ok(())
    }

    pub fn extent(&self) -> RangeInclusive<i64> {
        self.first_ns..=self.last_ns
    }
}
