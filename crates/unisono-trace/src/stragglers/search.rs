//! Puts the findings together.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::blame::Blame;
use super::cause::{blamed, operation, other_cause, step_shift};
use super::episodes::episodes;
use super::findings::{Cause, Column, Findings, Incident, RankRow};
use super::job::Job;
use super::operations::{self, Question};
use super::periods::Periods;
use super::steps::Steps;
use super::verdict::Judge;
use super::waits::{Late, Waits};
use crate::collectives::Rank;
use crate::progress::Progress;
use crate::traces::Selection;
use crate::traces::inputs::{self, Input};

const MOST_INCIDENTS: usize = 50;
/// The operation is looked for in so many of the suspects' steps.
const MOST_ASKED: usize = 12;

/// A selection whose files have been found.
#[derive(Debug)]
pub struct Search<'a> {
    selection: &'a Selection,
    inputs: Vec<Input>,
}

impl<'a> Search<'a> {
    /// Reads no trace yet.
    pub fn new(selection: &'a Selection, progress: Progress) -> Result<Self> {
        let inputs = inputs::list(selection, None, progress)?;
        Ok(Self { selection, inputs })
    }

    /// How many bytes [`Self::run`] reads, at most.
    pub fn bytes(&self) -> u64 {
        2 * inputs::bytes(&self.inputs)
    }

    /// The files that it reads.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|it| &*it.path)
    }

    /// Reads the traces, and judges the job.
    pub fn run(&self, progress: Progress) -> Result<Findings> {
        let job = Job::read(&self.inputs, self.selection, progress)?;
        let (matching, ranks) = (&job.matching, &job.matching.ranks);
        let waits = Waits::new(matching);
        let transfer = waits.longest_own_transfer();
        let steps = Steps::of(matching, &transfer);
        let blame = Blame::new(matching, &steps);
        let late = Vec::from_iter(waits.late().chain(blame.stalls.iter().copied()));
        let span_ns = steps.span_ns();
        let judge = Judge {
            matching,
            steps: &steps,
            span_ns,
        };
        let own = blame.late(Some);
        let (suspects, mut stalled) = (judge.suspects(&blame, &own), judge.stalled(&own));

        let mut incidents = episodes(matching, &late);
        incidents.truncate(MOST_INCIDENTS);
        let held = suspects.as_ref().map_or(&[][..], |it| &it.episodes);
        let asked = incidents
            .iter()
            .chain(held.iter().step_by(held.len().div_ceil(MOST_ASKED).max(1)));
        let questions = Vec::from_iter(asked.map(|it| Question::of(it.onset())));
        let answers = operations::answer(
            &job,
            &questions,
            &blame.met_ns,
            self.selection.jobs,
            progress,
        )?;
        let answered = Vec::from_iter(questions.into_iter().zip(answers));
        let (of_incidents, of_suspects) = answered.split_at(incidents.len());
        let blamed = suspects
            .as_ref()
            .and_then(|it| blamed(&job, &judge, it, of_suspects, transfer.length_ns()));
        let (cause, links) = match blamed.zip(suspects) {
            Some((cause, suspects)) => {
                stalled.retain(|it| !suspects.ranks.contains(&it.0));
                let late = suspects.episodes.iter().flat_map(|it| &it.late);
                (
                    cause,
                    job.links(
                        &late
                            .map(|it| [blame.met_ns[it.collective], it.period[1]])
                            .collect(),
                    )?,
                )
            }
            None => other_cause(&job, &judge, transfer.length_ns(), &stalled)?,
        };
        // Without a missing rank, others seem late that only waited for it.
        stalled.retain(|_| job.missing.is_empty());

        let incidents = incidents
            .iter()
            .zip(of_incidents)
            .map(|(episode, answered)| Incident {
                rank: ranks[answered.0.rank].number,
                step: episode.step.map(|it| it + step_shift(&job, answered)),
                late_ns: episode.late_ns,
                operation: operation(&blame, &own, answered),
            });
        let columns = steps.columns();
        Ok(Findings {
            culprit: match &cause {
                Cause::Late { ranks, .. } if ranks.len() == 1 => Some(ranks[0]),
                _ => None,
            },
            cause,
            stalled: stalled
                .into_iter()
                .map(|(rank, ns)| (ranks[rank].number, ns))
                .collect(),
            collectives: matching.collectives.len(),
            unmatched: matching.missed,
            unmatched_ns: waits.longest_unmatched_ns(),
            missing_ranks: job.missing.iter().map(|it| it.rank).collect(),
            missing: job.missing.clone(),
            hang: judge.hang(),
            span_ns,
            transfer_ns: waits.transfer().length_ns(),
            rank_transfer_ns: transfer.length_ns(),
            bound_ns: job.timeline.and(ranks.iter().map(|it| it.bound_ns).max()),
            ranks: rows(&job, &waits, &late, &columns),
            are_ranks_guessed: job.traces[0].rank.is_none(),
            incidents: incidents.collect(),
            links,
            columns,
            skipped: job.skipped.clone(),
        })
    }
}

fn rows(job: &Job, waits: &Waits, late: &[Late], columns: &[Column]) -> Vec<RankRow> {
    let by_rank = late.iter().into_group_map_by(|it| it.party);
    let row = |(at, rank): (usize, &Rank)| {
        let own = by_rank.get(&at).map_or(&[][..], Vec::as_slice);
        let (late, waited) = (
            Periods::from_iter(own.iter().map(|it| it.period)),
            waits.waited(at),
        );
        let trace = rank.sources[0].trace;
        RankRow {
            rank: rank.number,
            host: job.hosts[trace].clone(),
            file: job.traces[trace].name.to_string_lossy().into(),
            times_last: own.len() as u64,
            late_ns: late.length_ns(),
            waited_ns: waited.length_ns(),
            cells: columns
                .iter()
                .map(|it| [late.within(it.times), waited.within(it.times)])
                .collect(),
        }
    };
    job.matching.ranks.iter().enumerate().map(row).collect()
}
