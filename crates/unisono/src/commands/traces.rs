//! What the commands that read traces share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use indicatif::ProgressBar;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_output::text::say;
use unisono_trace::history::Clock;
use unisono_trace::progress::Progress;
use unisono_trace::traces::{Selection, Skipped, Subject};

use super::shared::{CLOCKS, flag_on, one_of};
use crate::output::progress_bar;

const MOST_SKIPPED_NAMED: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Clocks {
    /// The host on which a rank ran, or a trace was recorded; may be repeated
    /// [default: as the trace and the notes of `unisono exec` prove]
    #[arg(long, value_name = "RANK=NAME|FILE=NAME", value_parser = parse_host)]
    host: Vec<(Subject, String)>,
    /// The rank of a trace that states none; may be repeated
    #[arg(long, value_name = "FILE=RANK", value_parser = parse_rank)]
    rank: Vec<(PathBuf, u64)>,
    /// The clock of traces whose times count from the boot
    #[arg(long, ignore_case = true, value_parser = one_of(&CLOCKS[1..]))]
    clock: Option<Clock>,
    /// That boot, by its id [default: the only one that fits]
    #[arg(long, value_name = "ID")]
    boot: Option<String>,
    /// How many traces to work on at once [default: one to a CPU, at most 16]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Clocks {
    pub fn select(self, traces: Vec<PathBuf>, histories: Vec<PathBuf>) -> Selection {
        let mut selection = Selection::default();
        (selection.traces, selection.histories, selection.jobs) = (traces, histories, self.jobs);
        (selection.hosts, selection.ranks) = (self.host, self.rank);
        (selection.clock, selection.boot) = (self.clock, self.boot);
        selection
    }
}

fn parse_host(text: &str) -> Result<(Subject, String), &'static str> {
    let pair = text.rsplit_once('=');
    let (subject, name) = (pair.filter(|(one, other)| !one.is_empty() && !other.trim().is_empty()))
        .ok_or("give a rank or a file, and a host, such as 3=gpu7 or trace.json=gpu7")?;
    let rank = subject.trim().parse().map(Subject::Rank);
    let subject = rank.unwrap_or_else(|_| Subject::File(subject.into()));
    Ok((subject, name.trim().into()))
}

fn parse_rank(text: &str) -> Result<(PathBuf, u64), &'static str> {
    let pair = text.rsplit_once('=');
    pair.and_then(|(file, rank)| Some((file.into(), rank.trim().parse().ok()?)))
        .ok_or("give a file and a rank, such as trace.json=3")
}

/// Shows the progress of `work`. Signals are caught, so that unfinished files are deleted.
pub fn watched<T>(name: &str, work: impl FnOnce(&ProgressBar, Progress) -> Result<T>) -> Result<T> {
    let (bar, stop) = (progress_bar(name)?, flag_on(&[SIGINT, SIGTERM, SIGHUP])?);
    let outcome = work(&bar, &|bytes| {
        bar.inc(bytes);
        !stop.load(Ordering::Relaxed)
    });
    bar.finish_and_clear();
    outcome
}

pub fn warn_of(skipped: &[Skipped]) {
    for it in skipped.iter().take(MOST_SKIPPED_NAMED) {
        say(format_args!("skipped {}: {}", it.file, it.cause));
    }
    if let Some(more @ 1..) = skipped.len().checked_sub(MOST_SKIPPED_NAMED) {
        say(format_args!("skipped {more} more, which --json lists"));
    }
}
