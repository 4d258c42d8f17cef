//! What is found of a job. docs/guides/stragglers.md defines each figure.

use serde::Serialize;

use crate::traces::{Missing, Skipped};

/// All that is found.
#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    /// What held the job up.
    #[serde(skip)]
    pub cause: Cause,
    /// The rank that did, if one stands out.
    pub culprit: Option<u64>,
    /// The other ranks that stalled, with the time by which each was late by its own doing. The latest first.
    #[serde(skip)]
    pub stalled: Vec<(u64, i64)>,
    /// How many collectives were matched.
    pub collectives: usize,
    /// The calls of collectives that found no match, although all their ranks were traced then.
    pub unmatched: usize,
    /// The most time that one rank spent in calls that have no match, such as sends and receives.
    pub unmatched_ns: i64,
    /// The ranks that have no trace.
    pub missing_ranks: Vec<u64>,
    /// The same, with their hosts.
    pub missing: Vec<Missing>,
    /// The kind of the collective in which the ranks hung at the end, and for how long, if they did.
    #[serde(skip)]
    pub hang: Option<(&'static str, i64)>,
    /// The length of the steps in which collectives were matched.
    pub span_ns: i64,
    /// The time between a collective's last start and its first end.
    pub transfer_ns: i64,
    /// The same in the collectives of one rank, for the rank with the most.
    pub rank_transfer_ns: i64,
    /// The widest of the clocks' bounds. None if the traces are only said to be on one axis.
    pub bound_ns: Option<i64>,
    /// By rank.
    pub ranks: Vec<RankRow>,
    /// Whether the traces state no ranks, so that the ranks are numbered in the order of their files.
    #[serde(skip)]
    pub are_ranks_guessed: bool,
    /// The worst first.
    pub incidents: Vec<Incident>,
    /// The job's links during the slow steps, the worst first.
    pub links: Vec<Link>,
    /// The job, cut into steps or else into equal parts.
    #[serde(skip)]
    pub columns: Vec<Column>,
    /// The files in the directories that are no traces.
    pub skipped: Vec<Skipped>,
}

/// What held a job up.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// One rank, or several together.
    Late {
        /// Those.
        ranks: Vec<u64>,
        /// For how long, in the steps that stand out.
        late_ns: i64,
        /// Whether the job may have lost less, since the others went on computing.
        is_upper_limit: bool,
        /// Those steps.
        steps: Vec<i64>,
        /// What took them longer than their peers, the costliest first.
        operations: Vec<String>,
    },
    /// The ranks of [`Findings::stalled`], each in its turn.
    Several,
    /// The collectives themselves.
    Transfer {
        /// The steps in which they took far longer than usual, if they did not always.
        steps: Vec<i64>,
    },
    /// Nothing stands out.
    Nothing,
}

/// One rank.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RankRow {
    /// Its number.
    pub rank: u64,
    /// Its host, if that is known.
    pub host: Option<String>,
    /// Its first trace.
    pub file: String,
    /// How many collectives it was the last to start.
    pub times_last: u64,
    /// The time in which only it had yet to start a collective.
    pub late_ns: i64,
    /// The time in which it had started one, and another rank had not.
    pub waited_ns: i64,
    /// Those two in each [`Column`].
    #[serde(skip)]
    pub cells: Vec<[i64; 2]>,
}

/// One rank's lateness in one step.
#[derive(Clone, Debug, Serialize)]
pub struct Incident {
    /// The rank.
    pub rank: u64,
    /// The step, if the trace marks steps.
    pub step: Option<i64>,
    /// As in [`RankRow`].
    pub late_ns: i64,
    /// What took it longer than its peers.
    pub operation: String,
}

/// One direction of a link.
#[derive(Clone, Debug, Serialize)]
pub struct Link {
    /// The sender.
    pub from: String,
    /// The recipient.
    pub to: String,
    /// The follower's port, if this is a rail.
    pub rail: Option<String>,
    /// Whether it was far slower than is usual, or lost probes.
    pub slow: bool,
    /// The median delay.
    pub p50_ns: Option<i64>,
    /// The 99th percentile of a typical second.
    pub p99_ns: Option<i64>,
    /// The lowest median around that time, in either direction.
    pub usual_ns: Option<i64>,
    /// The share of the probes that were lost.
    pub loss: Option<f64>,
}

/// A part of the job.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    /// Its first step and its last.
    pub steps: Option<[i64; 2]>,
    /// Its start and its end.
    pub times: [i64; 2],
    /// Its part of [`Findings::rank_transfer_ns`].
    pub transfer_ns: i64,
}
