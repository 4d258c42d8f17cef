//! Rewrites Chrome-format traces into cluster time. docs/guides/traces.md is the manual.
//!
//! Each trace is read twice. The first pass checks it and finds its base, its rank and its extent,
//! which may stand after the events. The second copies every byte but the times.

mod collectives;
mod compression;
mod error;
mod event;
mod extent;
mod foreign;
mod hosts;
mod info;
mod inputs;
mod json;
mod merge;
mod output;
mod parallel;
mod processes;
mod request;
mod rewrite;
mod samples;
mod scanner;
mod trace;

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use unisono_core::time::SECOND;

use crate::attribution::Catalog;
pub use collectives::Collectives;
use error::NoTrace;
pub use hosts::Missing;
use info::TraceInfo;
use inputs::Input;
use output::Outputs;
pub use request::{Progress, Request, Subject};
use rewrite::Rewriter;
pub use trace::Aligned;
use trace::Trace;

/// What was done.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The timeline of all outputs.
    pub timeline: u64,
    /// The `baseTimeNanoseconds` of all outputs.
    pub base_ns: i64,
    /// By rank.
    pub traces: Vec<Aligned>,
    /// The job's ranks that have no trace.
    pub missing: Vec<Missing>,
    /// The files in the directories that are no traces.
    pub skipped: Vec<Skipped>,
    /// The check of causality.
    pub collectives: Collectives,
    /// The files that were written.
    #[serde(serialize_with = "serialize_paths")]
    pub outputs: Vec<PathBuf>,
}

/// A file that is no trace.
#[derive(Clone, Debug, Serialize)]
pub struct Skipped {
    /// Its path.
    pub file: String,
    /// Why it is none.
    pub cause: String,
}

fn serialize_paths<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// The bytes that [`align`] reads, at most.
pub fn size(request: &Request) -> Result<u64> {
    let inputs = inputs::list(request, &|_| true)?;
    let files = inputs.iter().flat_map(|input| input.path.metadata());
    Ok(2 * files.map(|file| file.len()).sum::<u64>())
}

/// The first pass over all inputs. The traces are sorted by rank, and then by time.
fn read(
    inputs: &[Input],
    request: &Request,
    progress: Progress,
) -> Result<(Vec<TraceInfo>, Vec<Skipped>)> {
    let results =
        parallel::map(
            inputs,
            request.jobs,
            progress,
            |input, progress| match TraceInfo::read(input, request, progress) {
                Err(cause) if input.is_found && cause.is::<NoTrace>() => Ok(Err(Skipped {
                    file: input.path.to_string_lossy().into(),
                    cause: cause.to_string(),
                })),
                read => (read.map(Ok)).map_err(|cause| error::while_reading(&input.path, cause)),
            },
        )?;
    let (mut infos, skipped): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
    let first = (skipped.first()).map(|it| format!("; {} is none: {}", it.file, it.cause));
    ensure!(
        !infos.is_empty(),
        "there is no trace to align{}",
        first.unwrap_or_default()
    );
    let names = inputs::output_names(infos.iter().map(|info| &info.input));
    for (info, name) in infos.iter_mut().zip(names) {
        info.name = name;
    }
    infos.sort_by_key(|info| (info.rank, info.first_ns));
    Ok((infos, skipped))
}

/// Aligns the traces. If any is refused, nothing is written.
pub fn align(request: &Request, progress: Progress) -> Result<Summary> {
    let inputs = inputs::list(request, progress)?;
    // Where the traces are known without reading them, a bad output is refused at once.
    if !inputs.is_empty() && inputs.iter().all(|input| !input.is_found) {
        let names = inputs::output_names(inputs.iter());
        Outputs::plan(request, inputs.iter().zip(&names))?;
    }
    let mut catalog = Catalog::open(&request.histories, request.boot.clone())?;
    let given = hosts::of_ranks(request)?;
    let (infos, skipped) = read(&inputs, request, progress)?;
    let mut outputs = Outputs::plan(request, infos.iter().map(|it| (&it.input, &it.name)))?;
    let clocks = hosts::attribute(&mut catalog, &given, &infos)?;
    let missing = hosts::missing(&catalog, &clocks[0], &infos);
    let traces = Vec::from_iter(infos.into_iter().zip(clocks).map(Trace::new));

    let starts = (traces.iter()).map(|trace| trace.info.first_ns + trace.aligned.shift_ns);
    let base_ns = starts.min().unwrap_or(0).div_euclid(SECOND) * SECOND;
    let timeline = traces[0].clock.run.timeline();
    let ranks = traces.iter().map(|trace| trace.info.rank);
    let rewriter = Rewriter {
        timeline,
        base_ns,
        collectives: Mutex::new(collectives::Table::new(ranks)),
    };
    let written = if request.merge {
        let out = outputs.create_merged(&traces)?;
        vec![merge::merge(&rewriter, &traces, out, progress)?]
    } else {
        outputs.make_directories(traces.iter().map(|it| &*it.info.name))?;
        parallel::map(&traces, request.jobs, progress, |trace, progress| {
            rewriter.rewrite(trace, outputs.create(&trace.info)?, progress)
        })?
    };
    let table = rewriter.collectives.lock().expect("no worker panicked");
    if !request.ignore_collectives {
        table.check()?;
    }
    Ok(Summary {
        timeline,
        base_ns,
        missing,
        skipped,
        outputs: outputs.commit(written)?,
        collectives: table.count(),
        traces: traces.into_iter().map(|trace| trace.aligned).collect(),
    })
}
