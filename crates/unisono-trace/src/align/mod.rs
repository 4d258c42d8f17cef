//! Rewrites traces into cluster time. docs/guides/traces.md is the manual.

mod output;

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use unisono_core::time::SECOND;

use crate::collectives;
use crate::formats::{self, Hints, Rewriter, Source};
pub use crate::formats::{Aligned, Collectives};
use crate::progress::Progress;
use crate::traces::inputs::{self, Input};
use crate::traces::{self, Missing, Read, Selection, Skipped, parallel};
use output::{Outputs, Planned};

/// What to align, and with what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The traces and the histories. With none of those, the traces go on the lowest rank's clock, by their collectives.
    pub inputs: Selection,
    /// The directory to write in.
    pub out: PathBuf,
    /// Whether to write one file for all traces of each format.
    pub merge: bool,
    /// Whether to write the traces even if their collectives prove the result wrong.
    pub ignore_collectives: bool,
}

/// What was done.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The timeline of all outputs.
    pub timeline: u64,
    /// The `baseTimeNanoseconds` of all outputs in Chrome's format.
    pub base_ns: i64,
    /// By rank. A file with several hosts has one for each.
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

fn serialize_paths<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// A request whose files have been found.
#[derive(Debug)]
pub struct Alignment<'a> {
    request: &'a Request,
    inputs: Vec<Input>,
}

impl<'a> Alignment<'a> {
    /// Reads no trace yet.
    pub fn new(request: &'a Request, progress: Progress) -> Result<Self> {
        let inputs = inputs::list(&request.inputs, Some(&request.out), progress)?;
        // Where the outputs are known without reading the traces, a bad one is refused at once.
        if !request.merge && !inputs.is_empty() && inputs.iter().all(|input| !input.is_found) {
            let names = inputs::output_names(inputs.iter());
            Outputs::new(
                &request.out,
                inputs.iter().map(|it| vec![&*it.path]).zip(names),
            )?;
        }
        Ok(Self { request, inputs })
    }

    /// How many bytes [`Self::run`] reads, at most.
    pub fn bytes(&self) -> u64 {
        2 * inputs::bytes(&self.inputs)
    }

    /// Aligns the traces. If any is refused, nothing is written.
    pub fn run(&self, progress: Progress) -> Result<Summary> {
        let (request, selection) = (self.request, &self.request.inputs);
        let given = traces::of_ranks(selection)?;
        let hints = Hints {
            will_merge: request.merge,
            wants_activity: selection.histories.is_empty(),
            ..Hints::default()
        };
        let Read {
            mut traces,
            skipped,
            mut catalog,
        } = traces::read_all(&self.inputs, selection, hints, progress)?;
        let plan = output::plan(&traces, request.merge);
        let paths = |it: &Planned| {
            it.traces
                .iter()
                .map(|&at| &*traces[at].input.path)
                .collect_vec()
        };
        let mut outputs = Outputs::new(
            &request.out,
            plan.iter().map(|it| (paths(it), it.name.clone())),
        )?;

        let placed = match &mut catalog {
            Some(catalog) => traces::place(catalog, &given, &traces)?,
            None => collectives::place(&mut traces, &given, progress)?,
        };
        let missing = traces::missing(&traces, catalog.as_ref(), |at| placed[at][0].clock);
        let timeline = placed[0][0].run.timeline();

        let starts = placed.iter().flatten().map(|it| it.moved(it.part.first_ns));
        let base_ns = starts.min().unwrap_or(0).div_euclid(SECOND) * SECOND;
        let rewriter = Rewriter::new(timeline, base_ns, traces.iter().map(|it| it.rank));
        outputs.make_directories()?;
        let source = |&at: &usize| Source {
            path: &traces[at].input.path,
            kept: &traces[at].recording,
            parts: &placed[at],
        };
        let numbered = plan.iter().enumerate().collect_vec();
        let written = parallel::map(
            &numbered,
            selection.jobs,
            progress,
            |&(index, planned), progress| {
                let (sources, out) = (
                    planned.traces.iter().map(source).collect_vec(),
                    outputs.create(index, planned.compression)?,
                );
                formats::write(&sources, planned.is_merged, &rewriter, out, progress)
            },
        )?;
        Ok(Summary {
            timeline,
            base_ns,
            missing,
            skipped,
            collectives: rewriter.finish(!request.ignore_collectives)?,
            outputs: outputs.commit(written)?,
            traces: placed.into_iter().flatten().map(|it| it.aligned).collect(),
        })
    }
}
