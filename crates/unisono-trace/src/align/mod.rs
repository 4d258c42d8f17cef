//! Rewrites Chrome-format traces into cluster time. docs/guides/traces.md is the manual.
//!
//! Each trace is read twice. The first pass checks it and finds its base, its rank and its extent,
//! which may stand after the events. The second copies every byte but the times.

mod collectives;
mod error;
mod event;
mod hosts;
mod json;
mod merge;
mod output;
mod parallel;
mod processes;
mod rewrite;
mod samples;
mod scanner;
mod survey;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;
use unisono_core::time::SECOND;

use crate::attribution::{Attribution, Catalog};
pub use collectives::Collectives;
use error::Cause;
pub use error::Error;
use output::Outputs;
use rewrite::Rewriter;
use survey::Survey;

/// The version of the `unisono` field that each output gets.
const VERSION: u32 = 1;

/// What to align, and with what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The traces, plain or gzipped.
    pub traces: Vec<PathBuf>,
    /// State directories, or directories of them.
    pub histories: Vec<PathBuf>,
    /// The hosts of ranks and of traces.
    pub hosts: Vec<(Subject, String)>,
    /// The ranks of traces that state none.
    pub ranks: Vec<(PathBuf, u64)>,
    /// The directory to write in.
    pub out: PathBuf,
    /// Whether to write one file for all traces.
    pub merge: bool,
    /// Whether to write the traces even if their collectives prove the result wrong.
    pub ignore_collectives: bool,
    /// How many traces to work on at once. The default is one to a CPU, and at most 16.
    pub jobs: Option<NonZeroUsize>,
}

/// What a host is given for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The traces of a rank.
    Rank(u64),
    /// A trace, by its path or its file's name.
    File(PathBuf),
}

/// Is told of each number of bytes read from a trace's file, and returns whether to go on.
/// Each file is read twice.
pub type Progress<'a> = &'a (dyn Fn(u64) -> bool + Sync);

/// What was done.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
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

/// What was done to one trace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Aligned {
    /// Its rank.
    pub rank: u64,
    /// Its host.
    pub host: String,
    /// Its file's name.
    pub file: String,
    /// Its events.
    pub events: u64,
    /// What was added to its first time.
    pub shift_ns: i64,
    /// What was added to its last time.
    pub end_shift_ns: i64,
    /// How far any of its times may be from cluster time.
    pub bound_ns: i64,
}

/// A rank that has no trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Missing {
    /// The rank.
    pub rank: u64,
    /// Its host, if `unisono exec` noted that.
    pub host: Option<String>,
}

fn serialize_paths<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// A trace that is ready to be rewritten.
struct Trace {
    survey: Survey,
    clock: Attribution,
    aligned: Aligned,
}

/// Aligns the traces. If any is refused, nothing is written.
pub fn align(request: &Request, progress: Progress) -> Result<Summary, Error> {
    let mut outputs = Outputs::plan(request)?;
    let mut catalog = Catalog::open(&request.histories).map_err(Error::new)?;
    let given = hosts::Given::new(request)?;
    let mut surveys = parallel::map(&request.traces, request.jobs, progress, |path, progress| {
        Survey::take(path, request, progress).map_err(|cause| cause.about(path))
    })?;
    surveys.sort_by_key(|survey| (survey.rank, survey.first_ns));
    let clocks = hosts::attribute(&mut catalog, &given, &surveys)?;
    let missing = hosts::missing(&catalog, &clocks[0], &surveys);
    let traces = Vec::from_iter(surveys.into_iter().zip(clocks).map(Trace::new));

    let starts = (traces.iter()).map(|trace| trace.survey.first_ns + trace.aligned.shift_ns);
    let base_ns = starts.min().unwrap_or(0).div_euclid(SECOND) * SECOND;
    let timeline = traces[0].clock.run.timeline();
    let ranks = traces.iter().map(|trace| trace.survey.rank);
    let table = Mutex::new(collectives::Table::new(ranks));
    let rewriter = Rewriter {
        timeline,
        base_ns,
        collectives: &table,
    };
    let written = if request.merge {
        vec![rewriter.merge(&traces, outputs.create_merged(&traces)?, progress)?]
    } else {
        outputs.make_directory()?;
        parallel::map(&traces, request.jobs, progress, |trace, progress| {
            rewriter.rewrite(trace, outputs.create(&trace.survey)?, progress)
        })?
    };
    let table = table.into_inner().expect("no worker panicked");
    if let Some(found) = table
        .contradiction()
        .filter(|_| !request.ignore_collectives)
    {
        return Err(Error::new(found));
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

impl Trace {
    fn new((survey, clock): (Survey, Attribution)) -> Self {
        let shift_at = |ns| clock.run.estimate_ns(ns) - ns;
        let name = survey.path.file_name().unwrap_or_default();
        let aligned = Aligned {
            rank: survey.rank,
            host: clock.host.clone(),
            file: name.to_string_lossy().into(),
            events: survey.events,
            shift_ns: shift_at(survey.first_ns),
            end_shift_ns: shift_at(survey.last_ns),
            bound_ns: (clock.run.bound_ns(survey.extent())).saturating_add(survey.last_digit_ns),
        };
        Self {
            survey,
            clock,
            aligned,
        }
    }
}
