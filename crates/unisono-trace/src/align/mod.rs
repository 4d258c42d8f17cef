//! Rewrites traces into cluster time. docs/guides/traces.md is the manual.

mod hosts;
mod inputs;
mod output;
mod parallel;
mod request;
mod trace;

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use unisono_core::time::SECOND;

use crate::archive::Archive;
use crate::attribution::Catalog;
use crate::formats::{self, Placed, Rewriter, Source};
pub use crate::formats::{Aligned, Collectives};
use crate::progress::Progress;
pub use hosts::Missing;
use inputs::Input;
use output::{Outputs, Planned};
pub use request::{Request, Subject};
pub use trace::Skipped;
use trace::Trace;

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
        let inputs = inputs::list(request, progress)?;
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
        let files = self.inputs.iter().flat_map(|input| input.path.metadata());
        2 * files.map(|file| file.len()).sum::<u64>()
    }

    /// Aligns the traces. If any is refused, nothing is written.
    pub fn run(&self, progress: Progress) -> Result<Summary> {
        let request = self.request;
        let archive = Archive::open(&request.histories, None, progress)?;
        let given = hosts::of_ranks(request)?;
        let (traces, skipped) = trace::read_all(&self.inputs, request, progress)?;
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

        let readings = traces
            .iter()
            .flat_map(|it| &it.parts)
            .map(|it| (it.clock, it.extent()));
        let mut catalog = Catalog::open(archive, readings, request.boot.clone(), progress)?;
        let clocks = hosts::attribute(&mut catalog, &given, &traces)?;
        let (missing, timeline) = (
            hosts::missing(&catalog, &clocks, &traces),
            clocks[0].run.timeline(),
        );
        let mut clocks = clocks.into_iter();
        let mut place = |trace: &Trace| {
            let both = trace.parts.iter().cloned().zip(&mut clocks);
            both.map(|(part, clock)| {
                Placed::new(part, clock.run, clock.host, &trace.name, trace.rank)
            })
            .collect_vec()
        };
        let placed = traces.iter().map(&mut place).collect_vec();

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
            request.jobs,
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
