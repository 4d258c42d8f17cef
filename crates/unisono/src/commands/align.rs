//! `unisono align`

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::units::span;
use unisono_output::text::{line, say};
use unisono_trace::align::{Alignment, Missing, Request, Subject, Summary};
use unisono_trace::history::Clock;

use super::shared::{CLOCKS, flag_on, one_of};
use crate::output::{print, print_json, progress_bar};

const MOST_MISSING_NAMED: usize = 16;
const MOST_SKIPPED_NAMED: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    history: Vec<PathBuf>,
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
    /// The directory in which each trace is written under its own file name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write one file for each format instead: merged.json for Perfetto, merged.pcapng or merged.jsonl
    #[arg(long)]
    merge: bool,
    /// Write the traces even if their collectives contradict the result
    #[arg(long)]
    ignore_collectives: bool,
    /// How many traces to work on at once [default: one to a CPU, at most 16]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Chrome-format traces, SQLite exports of Nsight Systems, pcap, pcapng or OTLP JSON lines;
    /// plain or compressed with gzip or zstd; or directories of them
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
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

pub fn run(args: Args) -> Result<()> {
    let mut request = Request::default();
    (request.traces, request.histories, request.out) = (args.traces, args.history, args.out);
    (request.hosts, request.ranks) = (args.host, args.rank);
    (request.merge, request.jobs) = (args.merge, args.jobs);
    (request.clock, request.boot) = (args.clock, args.boot);
    request.ignore_collectives = args.ignore_collectives;
    let bar = progress_bar("aligning")?;

    // Caught, so that unfinished files are deleted.
    let stop = flag_on(&[SIGINT, SIGTERM, SIGHUP])?;
    let progress = |bytes| {
        bar.inc(bytes);
        !stop.load(Ordering::Relaxed)
    };
    let summary = Alignment::new(&request, &progress).and_then(|alignment| {
        bar.set_length(alignment.bytes());
        alignment.run(&progress)
    });
    bar.finish_and_clear();
    let summary = summary?;
    warn(&summary);
    match args.json {
        true => print_json(&summary),
        false => print(describe(&summary, &request)?),
    }
}

fn warn(
    Summary {
        traces, skipped, ..
    }: &Summary,
) {
    for it in skipped.iter().take(MOST_SKIPPED_NAMED) {
        say(format_args!("skipped {}: {}", it.file, it.cause));
    }
    if let Some(more @ 1..) = skipped.len().checked_sub(MOST_SKIPPED_NAMED) {
        say(format_args!("skipped {more} more, which --json lists"));
    }
    if let Some(first) = traces.iter().find(|it| it.strays > 0) {
        say(format_args!(
            "stray events, whose times are far from all others and were left as they are: {}, the first in {}",
            traces.iter().map(|it| it.strays).sum::<u64>(),
            first.file
        ));
    }
}

fn list(missing: &[Missing]) -> String {
    let name = |it: &Missing| match &it.host {
        Some(host) => format!("{} on {}", it.rank, line(host)),
        None => it.rank.to_string(),
    };
    let named = missing.iter().take(MOST_MISSING_NAMED).map(name);
    let more = missing.len().saturating_sub(MOST_MISSING_NAMED);
    let more = (more > 0).then(|| format!("and {more} more, which --json lists"));
    named.chain(more).join(", ")
}

fn describe(summary: &Summary, request: &Request) -> Result<String> {
    let hosts = summary.traces.iter().map(|trace| line(&trace.host).len());
    let width = hosts.fold("host".len(), usize::max);
    let mut text = String::new();
    let mut row = |[rank, host, shift, bound, file]: [&str; 5]| {
        writeln!(
            text,
            "{rank:>4}  {host:width$}  {shift:>9}  {bound:>9}  {file}"
        )
    };
    row(["rank", "host", "shift", "bound", "trace"])?;
    for trace in &summary.traces {
        let sign = if trace.shift_ns > 0 { "+" } else { "" };
        row([
            &trace.rank.map_or("-".into(), |rank| rank.to_string()),
            &line(&trace.host),
            &format!("{sign}{}", span(trace.shift_ns)),
            &format!("±{}", span(trace.bound_ns)),
            &line(&trace.file),
        ])?;
    }
    if !summary.missing.is_empty() {
        writeln!(text, "\nRanks with no trace: {}.", list(&summary.missing))?;
    }
    let collectives = summary.collectives;
    if collectives.matched == 0 && summary.traces.iter().any(|it| it.rank.is_some()) {
        text += "\nNo collectives were checked: the traces identify none on more than one rank.\n";
    } else if collectives.matched > 0 {
        writeln!(
            text,
            "\nCollectives that end on one rank before they start on another: {} of {} before, {} after.",
            collectives.impossible_before, collectives.matched, collectives.impossible_after
        )?;
    }
    if collectives.unidentified > 0 {
        writeln!(
            text,
            "Events of collectives with no `Seq` or `Comms Id` to match them by: {}. \
             PyTorch records those for NCCL since March 2026, and not for gloo.",
            collectives.unidentified
        )?;
    }
    if collectives.is_partial {
        text += "The traces have more collectives than were checked.\n";
    }
    let out = line(request.out.display());
    match summary.outputs.as_slice() {
        [only] => writeln!(text, "Wrote {}.", line(only.display()))?,
        all => writeln!(text, "Wrote {} files in {out}.", all.len())?,
    }
    Ok(text)
}
