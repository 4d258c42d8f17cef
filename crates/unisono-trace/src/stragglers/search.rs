//! Puts the findings together.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::blame::Blame;
use super::findings::{Cause, Column, Findings, Incident, RankRow};
use super::job::Job;
use super::operations::{self, Question};
use super::periods::Periods;
use super::steps::{Steps, median};
use super::verdict::{Judge, Suspects, length_ns};
use super::waits::{Late, Waits};
use crate::collectives::{Matching, Rank};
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

/// One party's lateness in one step, or where steps are not marked, in one stretch.
struct Episode {
    step: Option<i64>,
    late: Vec<Late>,
    late_ns: i64,
}

impl Episode {
    fn worst(&self) -> &Late {
        let longest = self
            .late
            .iter()
            .min_by_key(|it| it.period[0] - it.period[1]);
        longest.expect("an episode has some lateness")
    }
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
        let (late, own, transfer) = (
            Vec::from_iter(waits.late()),
            blame.late(Some),
            waits.transfer(),
        );
        let fullest = ranks.iter().min_by_key(|it| usize::MAX - it.steps.len());
        let steps = Steps::of(fullest.unwrap_or(&ranks[0]), &transfer);
        let span_ns = median(ranks.iter().map(|it| {
            it.sources
                .iter()
                .map(|it| it.extent[1] - it.extent[0])
                .sum()
        }));
        let judge = Judge {
            matching,
            steps: &steps,
            span_ns,
        };
        let suspects = judge.suspects(&blame, &own);

        let mut incidents = episodes(matching, &late, |it| it.party);
        incidents.truncate(MOST_INCIDENTS);
        let held = suspects
            .as_ref()
            .map(|it| holdups(matching, it))
            .unwrap_or_default();
        let question = |it: &Episode| {
            let Late {
                collective, period, ..
            } = *it.worst();
            Question {
                rank: matching.collectives[collective].last_rank,
                collective,
                late_ns: period[1] - period[0],
            }
        };
        let questions = Vec::from_iter(incidents.iter().chain(held.first()).map(question));
        let answers = operations::answer(
            &job,
            &questions,
            &blame.met_ns,
            self.selection.jobs,
            progress,
        )?;

        let (transfer_ns, slow_transfers) = (transfer.length_ns(), judge.slow_transfers());
        let late_ns = length_ns(held.iter().flat_map(|it| &it.late));
        let answer = answers.get(incidents.len()).cloned().flatten();
        // A slow link or a missing rank also makes ranks late, in ways that no operation explains.
        let is_doubtful = !job.missing.is_empty() || transfer_ns > (span_ns / 3).max(3 * late_ns);
        let suspects =
            suspects.filter(|_| !is_doubtful || answer.as_ref().is_some_and(|it| it.explains));
        let slow: Periods = match &suspects {
            Some(_) => held
                .iter()
                .flat_map(|it| &it.late)
                .map(|it| [blame.met_ns[it.collective], it.period[1]])
                .collect(),
            None if slow_transfers.is_empty() => steps.all.iter().map(|it| it.times).collect(),
            None => slow_transfers.iter().map(|it| it.times).collect(),
        };
        let links = job.links(&slow)?;
        let least_transfer_ns = span_ns / if links.iter().any(|it| it.slow) { 5 } else { 2 };
        let cause = match &suspects {
            Some(suspects) => Cause::Late {
                ranks: suspects.ranks.iter().map(|&it| ranks[it].number).collect(),
                late_ns,
                steps: held
                    .iter()
                    .flat_map(|it| it.step)
                    .sorted()
                    .dedup()
                    .collect(),
                operation: answer.map(|it| it.name),
            },
            None if job.missing.is_empty()
                && (transfer_ns >= least_transfer_ns || !slow_transfers.is_empty()) =>
            {
                Cause::Transfer {
                    steps: slow_transfers
                        .iter()
                        .flat_map(|it| it.steps)
                        .map(|it| it[0])
                        .collect(),
                }
            }
            None => Cause::Nothing,
        };
        let incident =
            |((episode, question), answer): ((&Episode, &Question), Option<operations::Answer>)| {
                Incident {
                    rank: ranks[question.rank].number,
                    step: episode.step,
                    late_ns: episode.late_ns,
                    operation: match answer {
                        Some(it) if it.explains => it.name,
                        _ if blame.lost_ns(question.rank, question.collective)
                            >= question.late_ns / 2 =>
                        {
                            PASSED_ON.into()
                        }
                        other => other.map_or(UNKNOWN.into(), |it| it.name),
                    },
                }
            };
        let columns = steps.columns();
        Ok(Findings {
            culprit: suspects
                .and_then(|it| it.ranks.into_iter().exactly_one().ok())
                .map(|it| ranks[it].number),
            cause,
            collectives: matching.collectives.len(),
            missing_ranks: job.missing.iter().map(|it| it.rank).collect(),
            missing: job.missing.clone(),
            hang: judge.hang(),
            span_ns,
            transfer_ns,
            bound_ns: job.timeline.and(ranks.iter().map(|it| it.bound_ns).max()),
            ranks: rows(&job, &waits, &late, &columns),
            are_ranks_guessed: job.traces[0].rank.is_none(),
            incidents: incidents
                .iter()
                .zip(&questions)
                .zip(answers)
                .map(incident)
                .collect(),
            links,
            columns,
            skipped: job.skipped.clone(),
        })
    }
}

/// The worst first. `party` tells whose lateness counts together.
fn episodes(matching: &Matching, late: &[Late], party: impl Fn(&Late) -> usize) -> Vec<Episode> {
    let step = |it: &Late| {
        let collective = &matching.collectives[it.collective];
        matching.ranks[collective.last_rank].step_at(collective.last_start_ns)
    };
    let mut all = Vec::<Episode>::new();
    for &it in late.iter().sorted_by_key(|it| (party(it), it.period)) {
        let goes_on = |last: &&mut Episode| {
            let before = &last.late[last.late.len() - 1];
            party(before) == party(&it)
                && last.step == step(&it)
                && (last.step.is_some() || it.period[0] <= before.period[1])
        };
        match all.last_mut().filter(goes_on) {
            Some(last) => last.late.push(it),
            None => all.push(Episode {
                step: step(&it),
                late: vec![it],
                late_ns: 0,
            }),
        }
    }
    all.iter_mut()
        .for_each(|it| it.late_ns = length_ns(&it.late));
    all.sort_by_key(|it| -it.late_ns);
    all
}

/// The episodes in which the suspects held the job up, without those that are small beside the worst.
fn holdups(matching: &Matching, suspects: &Suspects) -> Vec<Episode> {
    let mut all = episodes(matching, &suspects.late, |_| 0);
    // The mean length of the episode in which a late instant lies.
    let sum = |power| {
        all.iter()
            .map(|it| (it.late_ns as f64).powi(power))
            .sum::<f64>()
    };
    let typical_ns = (sum(2) / sum(1)) as i64;
    all.retain(|it| it.late_ns >= typical_ns / 3);
    all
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
