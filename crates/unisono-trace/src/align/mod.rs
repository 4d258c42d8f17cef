//! Rewrites Chrome-format traces into cluster time. docs/guides/traces.md is the manual.
//!
//! Each trace is read twice. The first pass checks it and finds its base, its rank and its extent,
//! which may stand after the events. The second copies every byte but the times.

mod collectives;
mod error;
mod event;
mod hosts;
mod info;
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

use anyhow::Result;
use serde::Serialize;
use unisono_core::time::SECOND;

use crate::attribution::Catalog;
pub use collectives::Collectives;
pub use hosts::Missing;
use info::TraceInfo;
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
    /// The check of causality.
    pub collectives: Collectives,
    /// The files that were written.
    #[serde(serialize_with = "serialize_paths")]
    pub outputs: Vec<PathBuf>,
}

fn serialize_paths<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// Aligns the traces. If any is refused, nothing is written.
pub fn align(request: &Request, progress: Progress) -> Result<Summary> {
    request.check()?;
    let mut outputs = Outputs::plan(request)?;
    let mut catalog = Catalog::open(&request.histories)?;
    let given = hosts::given(request)?;
    let mut infos = parallel::map(&request.traces, request.jobs, progress, |path, progress| {
        TraceInfo::read(path, request, progress).map_err(|cause| error::while_reading(path, cause))
    })?;
    infos.sort_by_key(|info| (info.rank, info.first_ns));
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
        outputs.make_directory()?;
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
        outputs: outputs.commit(written)?,
        collectives: table.count(),
        traces: traces.into_iter().map(|trace| trace.aligned).collect(),
    })
}
