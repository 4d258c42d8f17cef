//! The first pass over all inputs.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Serialize;

use super::inputs::{Input, output_names};
use super::parallel;
use super::request::Selection;
use crate::archive::Archive;
use crate::attribution::Catalog;
use crate::formats::{Hints, NoTrace, Part, Recording, while_reading};
use crate::history::Clock;
use crate::progress::Progress;

/// A file that has been read once.
pub struct Trace<'a> {
    pub input: &'a Input,
    /// Its output's path in the output directory.
    pub name: PathBuf,
    /// Its own, or the one that the user gave.
    pub rank: Option<u64>,
    pub recording: Recording,
    /// There is at least one.
    pub parts: Vec<Part>,
}

/// A file that is no trace.
#[derive(Clone, Debug, Serialize)]
pub struct Skipped {
    /// Its path.
    pub file: String,
    /// Why it is none.
    pub cause: String,
}

impl<'a> Trace<'a> {
    fn read(input: &'a Input, hints: Hints, progress: Progress) -> Result<Self> {
        let hints = Hints {
            is_found: input.is_found,
            ..hints
        };
        let (recording, mut parts) = Recording::read(&input.path, hints, progress)?;
        if let Some((own, given)) = parts[0].rank.zip(input.rank).filter(|it| it.0 != it.1) {
            bail!("it says that it is rank {own}, but --rank says {given}");
        }
        let noted = recording
            .activities
            .first()
            .and_then(|it| it.rank)
            .filter(|_| input.rank.is_none());
        parts[0].world_size = parts[0].world_size.or(noted.and_then(|it| it.1));
        Ok(Self {
            input,
            name: PathBuf::new(),
            rank: parts[0].rank.or(input.rank).or(noted.map(|it| it.0)),
            recording,
            parts,
        })
    }
}

/// Traces after their first pass.
pub struct Read<'a> {
    /// By rank, and then by time.
    pub traces: Vec<Trace<'a>>,
    pub skipped: Vec<Skipped>,
    /// The clocks that ran then, if there are histories.
    pub catalog: Option<Catalog<'a>>,
}

pub fn read_all<'a>(
    inputs: &'a [Input],
    selection: &Selection,
    hints: Hints,
    progress: Progress<'a>,
) -> Result<Read<'a>> {
    let has_history = !selection.histories.is_empty();
    let archive = has_history
        .then(|| Archive::open(&selection.histories, None, progress))
        .transpose()?;
    // With no history, it does not matter from when times count.
    let clock = selection
        .clock
        .or((!has_history).then_some(Clock::Monotonic));
    let hints = Hints { clock, ..hints };
    let read = |input: &'a Input, progress: Progress| match Trace::read(input, hints, progress) {
        Err(cause) if input.is_found && cause.is::<NoTrace>() => Ok(Err(Skipped {
            file: input.path.to_string_lossy().into(),
            cause: cause.to_string(),
        })),
        read => read
            .map(Ok)
            .map_err(|cause| while_reading(&input.path, cause)),
    };
    let results = parallel::map(inputs, selection.jobs, progress, read)?;
    let (mut traces, skipped): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
    let first = (skipped.first()).map(|it| format!("; {} is none: {}", it.file, it.cause));
    ensure!(
        !traces.is_empty(),
        "there is no trace{}",
        first.unwrap_or_default()
    );
    let names = output_names(traces.iter().map(|it| it.input));
    for (trace, name) in traces.iter_mut().zip(names) {
        trace.name = name;
    }
    traces.sort_by_key(|it| (it.rank, it.parts[0].first_ns));
    let readings = traces
        .iter()
        .flat_map(|it| &it.parts)
        .map(|it| (it.clock, it.readings()));
    let catalog = archive
        .map(|it| Catalog::open(it, readings, selection.boot.clone(), progress))
        .transpose()?;
    Ok(Read {
        traces,
        skipped,
        catalog,
    })
}
