//! `unisono align`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use unisono_api::units::span;
use unisono_output::text::{line, listed, say};
use unisono_trace::align::{Alignment, Request, Summary};
use unisono_trace::traces::Missing;

use super::traces::{Clocks, warn_of, watched};
use crate::output::{print, print_json};

const MOST_MISSING_NAMED: usize = 16;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    #[arg(long, value_name = "DIR", required_unless_present = "by_collectives")]
    history: Vec<PathBuf>,
    /// Use no history, and put the traces on the lowest rank's clock by their collectives
    #[arg(long, conflicts_with_all = ["history", "clock", "boot", "ignore_collectives"])]
    by_collectives: bool,
    #[command(flatten)]
    clocks: Clocks,
    /// The directory in which each trace is written under its own file name
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write one file for each format instead: merged.json for Perfetto, merged.pcapng or merged.jsonl
    #[arg(long)]
    merge: bool,
    /// Write the traces even if their collectives contradict the result
    #[arg(long)]
    ignore_collectives: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Chrome-format traces, SQLite exports of Nsight Systems, pcap, pcapng or OTLP JSON lines;
    /// plain or compressed with gzip or zstd; or directories of them
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut request = Request::default();
    request.inputs = args.clocks.select(args.traces, args.history);
    (request.out, request.merge) = (args.out, args.merge);
    request.ignore_collectives = args.ignore_collectives;
    let summary = watched("aligning", |bar, progress| {
        let alignment = Alignment::new(&request, progress)?;
        bar.set_length(alignment.bytes());
        alignment.run(progress)
    })?;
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
    warn_of(skipped);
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
    listed(missing.iter().map(name), MOST_MISSING_NAMED)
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
            &line(if trace.host.is_empty() {
                "-"
            } else {
                &trace.host
            }),
            &format!("{sign}{}", span(trace.shift_ns)),
            &format!("±{}", span(trace.bound_ns)),
            &line(&trace.file),
        ])?;
    }
    if !summary.missing.is_empty() {
        writeln!(text, "\nRanks with no trace: {}.", list(&summary.missing))?;
    }
    let collectives = summary.collectives;
    let by_collectives = request.inputs.histories.is_empty();
    if by_collectives {
        text += "\nTimes are on the first trace's clock. Each bound follows from the collectives: none ends before all ranks have started it.\n";
    } else if collectives.matched == 0 && summary.traces.iter().any(|it| it.rank.is_some()) {
        text += "\nNo collectives were checked: the traces identify none on more than one rank.\n";
    } else if collectives.matched > 0 {
        writeln!(
            text,
            "\nCollectives that end on one rank before they start on another: {} of {} before, {} after.",
            collectives.impossible_before, collectives.matched, collectives.impossible_after
        )?;
    }
    if collectives.unidentified > 0 && !by_collectives {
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
