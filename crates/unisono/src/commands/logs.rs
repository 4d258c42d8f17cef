//! `unisono logs`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use itertools::Itertools;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unisono_output::text::say;
use unisono_trace::logs::{Failure, Outcome, first_failures, merge, moment};
use unisono_trace::traces::{Selection, Subject};

use super::shared::Dates;
use crate::output::progress_bar;

const MOST_NAMED: usize = 4;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each line follows its cluster time, a mark and its host. The marks are: \
    ~ its order against a neighbor of another log is not certain; + it has no time of its own; \
    ? the history does not cover its time; < it stood too far down in its log to be put in order."
)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    history: Vec<PathBuf>,
    /// The host that wrote a log; may be repeated [default: the one in its path, or that of the ranks in its lines]
    #[arg(long, value_name = "FILE=NAME", value_parser = parse_host)]
    host: Vec<(Subject, String)>,
    #[command(flatten)]
    dates: Dates,
    /// Logs, plain or compressed with gzip or zstd; or directories of them
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
}

fn parse_host(text: &str) -> Result<(Subject, String), &'static str> {
    let pair = text
        .rsplit_once('=')
        .filter(|(file, name)| !file.is_empty() && !name.trim().is_empty());
    let (file, name) = pair.ok_or("give a file and a host, such as train.log=gpu7")?;
    Ok((Subject::File(file.into()), name.trim().into()))
}

pub fn run(args: Args) -> Result<()> {
    // All logs are open at once.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
    let mut selection = Selection::default();
    (selection.traces, selection.histories, selection.hosts) = (args.logs, args.history, args.host);
    // On the terminal that shows the lines, those are the progress.
    let bar = if io::stdout().is_terminal() {
        ProgressBar::hidden()
    } else {
        progress_bar("merging")?
    };
    let progress = |bytes| {
        bar.inc(bytes);
        true
    };
    let summary = merge(
        &selection,
        &args.dates.calendar(),
        io::stdout().lock(),
        (|bytes| bar.set_length(bytes), &progress),
    );
    bar.finish_and_clear();
    let summary = summary?;
    let untimed = summary
        .logs
        .iter()
        .filter(|it| it.end_ns.is_none() && it.uncovered.is_none() && !it.is_empty);
    if let Some(names) = named(untimed.map(|it| it.name.display().to_string())) {
        say(format_args!(
            "no line has a time in {names}, so those lines have no place in the order"
        ));
    }
    if summary.out_of_order > 0 {
        say(format_args!(
            "lines that stood too far down in their logs to be put in order, marked <: {}",
            summary.out_of_order
        ));
    }
    tell_failure(&summary.logs);
    let uncovered = Vec::from_iter(summary.logs.iter().flat_map(|it| &it.uncovered));
    if let Some((_, cause)) = uncovered.first() {
        let count: u64 = uncovered.iter().map(|it| it.0).sum();
        bail!("lines whose times cannot be converted, marked ?: {count}; {cause}");
    }
    Ok(())
}

fn named(names: impl Iterator<Item = String>) -> Option<String> {
    let names = Vec::from_iter(names);
    let more = (names.len() > MOST_NAMED).then(|| format!("and {} more", names.len() - MOST_NAMED));
    (!names.is_empty()).then(|| names.into_iter().take(MOST_NAMED).chain(more).join(", "))
}

fn tell_failure(logs: &[Outcome]) {
    let first = first_failures(
        logs.iter()
            .filter_map(|it| Some((it, it.failure.as_ref()?))),
    );
    let host = |log: &Outcome| {
        log.host
            .clone()
            .unwrap_or_else(|| log.name.display().to_string())
    };
    let place = |(log, it): &(&Outcome, &Failure)| {
        let time = match (it.estimate_ns, it.earliest_ns) {
            (Some(ns), _) => format!("at {}", moment(ns)),
            (None, Some(ns)) => format!("at some time after {}", moment(ns)),
            (None, None) => "at an unknown time".into(),
        };
        format!(
            "{time}, in line {} of {}: {}",
            it.line,
            log.name.display(),
            it.text
        )
    };
    let Some(earliest) = first.first() else {
        return;
    };
    if first.iter().map(|it| host(it.0)).all_equal() {
        say(format_args!(
            "{} failed first, {}",
            host(earliest.0),
            place(earliest)
        ));
    } else {
        say("the times do not prove which host failed first; it was one of these:");
        first
            .iter()
            .take(MOST_NAMED)
            .for_each(|it| say(format_args!("{}, {}", host(it.0), place(it))));
        if first.len() > MOST_NAMED {
            say(format_args!("or one of {} more", first.len() - MOST_NAMED));
        }
    }
    // An error may be harmless, or fatal to a program that logs on.
    let is_other = |it: &(&Outcome, &Failure)| first.iter().all(|own| host(own.0) != host(it.0));
    let later = logs
        .iter()
        .filter_map(|it| Some((it, it.failure.as_ref()?)))
        .filter(is_other);
    if let Some(next) = later.min_by_key(|it| it.1.earliest_ns) {
        say(format_args!("then {}, {}", host(next.0), place(&next)));
    }
    let survived = logs
        .iter()
        .filter_map(|it| Some((it, it.survived.as_ref()?)));
    if let Some(last) = survived
        .filter(|it| it.1.earliest_ns < earliest.1.earliest_ns)
        .max_by_key(|it| it.1.earliest_ns)
    {
        say(format_args!(
            "{} went on after an earlier error, {}",
            host(last.0),
            place(&last)
        ));
    }
    // A host that is killed, or hangs, logs no error.
    let by_ns = first
        .iter()
        .flat_map(|it| it.1.latest_ns)
        .fold(i64::MAX, i64::min);
    let hosts = logs
        .iter()
        .filter(|it| it.end_ns.is_some())
        .into_group_map_by(|it| host(it));
    let quiet = hosts
        .iter()
        .filter(|(_, logs)| logs.iter().all(|it| it.failure.is_none()));
    let ends =
        quiet.filter_map(|(host, logs)| Some((logs.iter().map(|it| it.end_ns).max()??, host)));
    let sooner = ends.filter(|it| it.0 < by_ns).sorted();
    if let Some(names) = named(sooner.map(|(ns, host)| format!("{host} at {}", moment(ns)))) {
        say(format_args!(
            "hosts whose logs may have ended sooner, with no error: {names}"
        ));
    }
}
