//! `unisono stragglers`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use unisono_output::Inputs;
use unisono_output::text::line;
use unisono_report::html::render_job;
use unisono_report::stragglers::{describe, verdict};
use unisono_trace::stragglers::{Findings, Search};

use super::shared::write_page;
use super::traces::{Clocks, warn_of, watched};
use crate::output::{print, print_json};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    /// [default: the traces are on one time axis already]
    #[arg(long, value_name = "DIR")]
    history: Vec<PathBuf>,
    #[command(flatten)]
    clocks: Clocks,
    /// Also write one HTML page about the job, or - to print only that
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Traces of PyTorch or SQLite exports of Nsight Systems, plain or compressed with gzip or zstd;
    /// or directories of them
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
}

#[derive(serde::Serialize)]
struct Json<'a> {
    verdict: String,
    #[serde(flatten)]
    findings: &'a Findings,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        !args.json || args.html.as_ref().is_none_or(|it| it.as_os_str() != "-"),
        "--json and `--html -` would both be printed; pass a file to --html"
    );
    let selection = args.clocks.select(args.traces, args.history);
    let (findings, inputs) = watched("reading", |bar, progress| {
        let search = Search::new(&selection, progress)?;
        bar.set_length(search.bytes());
        Ok((
            search.run(progress)?,
            Vec::from_iter(search.paths().map(PathBuf::from)),
        ))
    })?;
    // An earlier page among the traces is no input.
    let is_trace = |path: &&PathBuf| {
        !findings
            .skipped
            .iter()
            .any(|it| path.as_os_str() == &*it.file)
    };
    let mut text = describe(&findings);
    if let Some(path) = &args.html {
        if write_page(
            render_job(&findings),
            (path, "--html"),
            Inputs::of(inputs.iter().filter(is_trace)),
        )? {
            return Ok(());
        }
        text += &format!("Wrote {}.\n", line(path.display()));
    }
    warn_of(&findings.skipped);
    match args.json {
        true => print_json(&Json {
            verdict: verdict(&findings),
            findings: &findings,
        }),
        false => print(text),
    }
}
