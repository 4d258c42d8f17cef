//! Weighs the suspects, their operations, the transfer and the links into one cause.

use anyhow::Result;
use itertools::Itertools;

use super::blame::Blame;
use super::findings::{Cause, Link};
use super::job::Job;
use super::operations::{Answer, Question};
use super::verdict::{Judge, Suspects};
use super::waits::Late;

/// The operation of a rank that was late for no traced reason, and of one that others made late.
const UNKNOWN: &str = "unknown";
const PASSED_ON: &str = "earlier communication";

type Answered = (Question, Option<Answer>);

/// None if their lateness may be the network's, or a missing rank's.
pub fn blamed(
    job: &Job,
    judge: &Judge,
    suspects: &Suspects,
    answered: &[Answered],
    transfer_ns: i64,
) -> Option<Cause> {
    let (late_ns, is_upper_limit) = judge.cost(&suspects.episodes);
    let is_doubtful = !job.missing.is_empty() || transfer_ns > (judge.span_ns / 3).max(3 * late_ns);
    let is_explained = answered.first()?.1.as_ref().is_some_and(|it| it.explains);
    let whole_ns: i64 = answered.iter().map(|it| it.0.late_ns).sum();
    let named = answered
        .iter()
        .filter_map(|(question, it)| Some((&it.as_ref()?.name, question.late_ns)));
    let names = named
        .into_grouping_map()
        .sum()
        .into_iter()
        .sorted_by_key(|&(name, ns)| (-ns, name));
    let operations = names
        .enumerate()
        .take_while(|(at, it)| *at == 0 || it.1 >= whole_ns / 5);
    let shift = answered
        .iter()
        .map(|it| step_shift(job, it))
        .counts()
        .into_iter()
        .max_by_key(|&(shift, count)| (count, shift))?
        .0;
    (is_explained || !is_doubtful).then(|| Cause::Late {
        ranks: suspects
            .ranks
            .iter()
            .map(|&it| job.matching.ranks[it].number)
            .collect(),
        late_ns,
        is_upper_limit,
        steps: suspects
            .episodes
            .iter()
            .flat_map(|it| Some(it.step? + shift))
            .sorted()
            .dedup()
            .collect(),
        operations: operations.map(|(_, it)| it.0.clone()).collect(),
    })
}

/// Where no suspect is blamed. With the links while it acted.
pub fn other_cause(
    job: &Job,
    judge: &Judge,
    transfer_ns: i64,
    stalled: &[(usize, i64)],
) -> Result<(Cause, Vec<Link>)> {
    let slow = judge.slow_transfers();
    let during = if slow.is_empty() {
        &judge.steps.all
    } else {
        &slow
    };
    let links = job.links(&during.iter().map(|it| it.times).collect())?;
    let least_ns = judge.span_ns / if links.iter().any(|it| it.slow) { 5 } else { 2 };
    let is_transfer = !slow.is_empty() || job.missing.is_empty() && transfer_ns >= least_ns;
    let stalled_ns: i64 = stalled.iter().map(|it| it.1).sum();
    let cause = if job.missing.is_empty() && stalled_ns > if is_transfer { transfer_ns } else { 0 }
    {
        Cause::Several
    } else if is_transfer {
        Cause::Transfer {
            steps: slow
                .iter()
                .flat_map(|it| it.steps)
                .map(|it| it[0])
                .collect(),
        }
    } else {
        Cause::Nothing
    };
    Ok((cause, links))
}

/// Work after a step's last collective makes its rank late in the next step. This leads back to the step of the work.
pub fn step_shift(job: &Job, (question, answer): &Answered) -> i64 {
    let step = |ns| Some(job.matching.ranks[question.rank].step_at(ns)?.number);
    let late_step = step(job.matching.collectives[question.collective].last_start_ns);
    let own_step = answer
        .as_ref()
        .filter(|it| it.explains)
        .and_then(|it| step(it.at_ns));
    -i64::from(
        own_step
            .zip(late_step)
            .is_some_and(|(own, late)| own.checked_add(1) == Some(late)),
    )
}

/// `own` is the lateness that is the ranks' own doing.
pub fn operation(blame: &Blame, own: &[Late], (question, answer): &Answered) -> String {
    let is_passed_on = blame.lost_ns(question.rank, question.collective) >= question.late_ns / 2;
    // A CPU that waits for its GPU's earlier collective is in an operation that seems to explain the lateness.
    let is_own = own.iter().any(|it| {
        (it.rank, it.collective) == (question.rank, question.collective)
            && it.length_ns() >= question.late_ns / 2
    });
    match answer {
        Some(it) if it.explains && is_own || !is_passed_on => it.name.clone(),
        _ if is_passed_on => PASSED_ON.into(),
        _ => UNKNOWN.into(),
    }
}
