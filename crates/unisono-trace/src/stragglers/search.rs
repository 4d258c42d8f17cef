//! Puts the findings together.

use std::path::Path;

use anyhow::Result;
use itertools::{Itertools, izip};

use super::blame::Blame;
use super::episodes::episodes;
use super::findings::{Cause, Column, Findings, Incident, Link, RankRow};
use super::job::Job;
use super::operations::{self, Answer, Question};
use super::periods::Periods;
use super::steps::Steps;
use super::verdict::{Judge, Suspects};
use super::waits::{Late, Waits};
use crate::collectives::Rank;
use crate::progress::Progress;
use crate::traces::Selection;
use crate::traces::inputs::{self, Input};

const MOST_INCIDENTS: usize = 50;
/// The operation of a rank that was late for no traced reason, and of one that others made late.
const UNKNOWN: &str = "unknown";
const PASSED_ON: &str = "earlier communication";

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
        let (waits, blame) = (Waits::new(matching), Blame::new(matching));
        let (late, transfer) = (Vec::from_iter(waits.late()), waits.longest_own_transfer());
        let steps = Steps::of(matching, &transfer);
        let span_ns = steps.span_ns();
        let judge = Judge {
            matching,
            steps: &steps,
            span_ns,
        };
        let suspects = judge.suspects(&blame);

        let mut incidents = episodes(matching, &late);
        incidents.truncate(MOST_INCIDENTS);
        let asked = incidents
            .iter()
            .chain(suspects.iter().flat_map(|it| it.episodes.first()));
        let questions = Vec::from_iter(asked.map(|it| Question::of(matching, it.onset())));
        let mut answers = operations::answer(
            &job,
            &questions,
            &blame.met_ns,
            self.selection.jobs,
            progress,
        )?;
        let suspects = suspects.map(|it| (it, answers.pop().flatten()));
        let (cause, links) = decide(&job, &judge, &blame, suspects, transfer.length_ns())?;

        let incidents =
            izip!(incidents, questions, answers).map(|(episode, question, answer)| Incident {
                rank: ranks[question.rank].number,
                step: episode.step,
                late_ns: episode.late_ns,
                operation: operation(&blame, question, answer),
            });
        let columns = steps.columns();
        Ok(Findings {
            culprit: match &cause {
                Cause::Late { ranks, .. } if ranks.len() == 1 => Some(ranks[0]),
                _ => None,
            },
            cause,
            collectives: matching.collectives.len(),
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

/// The cause, and the links while it acted.
fn decide(
    job: &Job,
    judge: &Judge,
    blame: &Blame,
    suspects: Option<(Suspects, Option<Answer>)>,
    transfer_ns: i64,
) -> Result<(Cause, Vec<Link>)> {
    if let Some((Suspects { ranks, episodes }, answer)) = suspects {
        let (late_ns, is_upper_limit) = judge.cost(&episodes);
        // A slow link or a missing rank also makes ranks late, in ways that no operation explains.
        let is_doubtful =
            !job.missing.is_empty() || transfer_ns > (judge.span_ns / 3).max(3 * late_ns);
        if !is_doubtful || answer.as_ref().is_some_and(|it| it.explains) {
            let late = episodes.iter().flat_map(|it| &it.late);
            let links = job.links(
                &late
                    .map(|it| [blame.met_ns[it.collective], it.period[1]])
                    .collect(),
            )?;
            let cause = Cause::Late {
                ranks: ranks
                    .iter()
                    .map(|&it| job.matching.ranks[it].number)
                    .collect(),
                late_ns,
                is_upper_limit,
                steps: episodes
                    .iter()
                    .flat_map(|it| it.step)
                    .sorted()
                    .dedup()
                    .collect(),
                operation: answer.map(|it| it.name),
            };
            return Ok((cause, links));
        }
    }
    let slow = judge.slow_transfers();
    let during = if slow.is_empty() {
        &judge.steps.all
    } else {
        &slow
    };
    let links = job.links(&during.iter().map(|it| it.times).collect())?;
    let least_ns = judge.span_ns / if links.iter().any(|it| it.slow) { 5 } else { 2 };
    let steps = slow
        .iter()
        .flat_map(|it| it.steps)
        .map(|it| it[0])
        .collect();
    let is_transfer = job.missing.is_empty() && (transfer_ns >= least_ns || !slow.is_empty());
    Ok((
        if is_transfer {
            Cause::Transfer { steps }
        } else {
            Cause::Nothing
        },
        links,
    ))
}

fn operation(blame: &Blame, question: Question, answer: Option<Answer>) -> String {
    let is_passed_on = blame.lost_ns(question.rank, question.collective) >= question.late_ns / 2;
    match answer {
        Some(it) if it.explains || !is_passed_on => it.name,
        _ if is_passed_on => PASSED_ON.into(),
        _ => UNKNOWN.into(),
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
