//! `unisono logs`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unisono_output::text::say;
use unisono_trace::logs::merge;
use unisono_trace::traces::{Selection, Subject};

use super::shared::Dates;
use crate::output::progress_bar;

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
    summary.remarks().into_iter().for_each(say);
    let uncovered = Vec::from_iter(summary.logs.iter().flat_map(|it| &it.uncovered));
    if let Some((_, cause)) = uncovered.first() {
        let count: u64 = uncovered.iter().map(|it| it.0).sum();
        bail!("lines whose times cannot be converted, marked ?: {count}; {cause}");
    }
    Ok(())
}
