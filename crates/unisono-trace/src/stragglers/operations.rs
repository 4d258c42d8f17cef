//! Names what made a rank late: the operation that took it longer than its peers, since they last met.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use anyhow::Result;
use itertools::Itertools;

use super::job::Job;
use super::steps::median;
use super::waits::Late;
use crate::formats::while_reading;
use crate::formats::work::{Place, Work};
use crate::progress::Progress;
use crate::traces::parallel;

/// A rank is compared with this many others, so that few traces are read again.
const PEERS: usize = 5;
const LONGEST_NAME: usize = 200;
/// The most names that are told apart in one rank's window.
const MOST_NAMES: usize = 10_000;

/// A rank that was late for a collective.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub rank: usize,
    pub collective: usize,
    pub late_ns: i64,
}

impl Question {
    pub fn of(late: Late) -> Self {
        Self {
            rank: late.rank,
            collective: late.collective,
            late_ns: late.length_ns(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub name: String,
    /// Whether it makes up half of the lateness.
    pub explains: bool,
    /// The middle of the part of its longest run that made the rank late, which is the last.
    pub at_ns: i64,
}

#[derive(Clone, Copy, Debug)]
struct Total {
    ns: i64,
    is_python: bool,
    /// The length and the end of the longest run.
    longest: (i64, i64),
}

/// By name.
type Totals = HashMap<Vec<u8>, Total>;

/// One rank's work between two times.
struct Window {
    question: usize,
    is_peer: bool,
    process: i64,
    times: [i64; 2],
}

/// `met_ns` is when each collective's group had last met.
pub fn answer(
    job: &Job,
    questions: &[Question],
    met_ns: &[i64],
    jobs: Option<NonZeroUsize>,
    progress: Progress,
) -> Result<Vec<Option<Answer>>> {
    let (matching, mut windows) = (&job.matching, HashMap::<usize, Vec<Window>>::new());
    for (question, it) in questions.iter().enumerate() {
        let collective = &matching.collectives[it.collective];
        let start_ns = |rank: usize| {
            Some((
                rank,
                matching
                    .calls(rank)
                    .find(|call| call.collective == Some(it.collective))?
                    .start_ns,
            ))
        };
        let members = matching.groups[collective.group]
            .iter()
            .copied()
            .filter(|&rank| rank != it.rank);
        let punctual = members
            .flat_map(start_ns)
            .filter(|peer| peer.1 <= collective.median_start_ns || it.rank != collective.last_rank);
        for (rank, to_ns) in start_ns(it.rank).into_iter().chain(punctual.take(PEERS)) {
            let source = matching.ranks[rank].source_at(to_ns);
            let window = Window {
                question,
                is_peer: rank != it.rank,
                process: source.process,
                times: [met_ns[it.collective], to_ns],
            };
            windows.entry(source.trace).or_default().push(window);
        }
    }
    let windows = Vec::from_iter(windows);
    let totals = parallel::map(&windows, jobs, progress, |(trace, windows), progress| {
        measure(job, *trace, windows, progress)
    })?;
    let all = windows
        .iter()
        .flat_map(|it| &it.1)
        .zip(totals.iter().flatten());
    let all = all.into_group_map_by(|(window, _)| (window.question, window.is_peer));
    let answer = |(at, question): (usize, &Question)| {
        let peers = Vec::from_iter(all.get(&(at, true))?.iter().map(|it| it.1));
        longest(all.get(&(at, false))?[0].1, &peers, question.late_ns)
    };
    Ok(questions.iter().enumerate().map(answer).collect())
}

fn measure(job: &Job, index: usize, windows: &[Window], progress: Progress) -> Result<Vec<Totals>> {
    let (trace, mut totals) = (&job.traces[index], vec![Totals::new(); windows.len()]);
    let add = |work: &Work| {
        let [start_ns, end_ns] = work.times.map(|ns| job.moved(index, ns));
        for (window, totals) in windows.iter().zip(&mut totals) {
            let length_ns = end_ns
                .min(window.times[1])
                .saturating_sub(start_ns.max(window.times[0]));
            if length_ns <= 0
                || work.process != window.process
                || work.is_communication()
                || work.step().is_some()
            {
                continue;
            }
            let name = &work.name[..work.name.len().min(LONGEST_NAME)];
            let longest = (length_ns, end_ns.min(window.times[1]));
            if let Some(total) = totals.get_mut(name) {
                (total.ns, total.longest) = (
                    total.ns.saturating_add(length_ns),
                    total.longest.max(longest),
                );
            } else if totals.len() < MOST_NAMES {
                totals.insert(
                    name.into(),
                    Total {
                        ns: length_ns,
                        is_python: work.place == Place::Python,
                        longest,
                    },
                );
            }
        }
    };
    let path = &trace.input.path;
    trace
        .recording
        .visit(path, progress, add)
        .map_err(|cause| while_reading(path, cause))?;
    Ok(totals)
}

/// Every range around the slow operation is as much longer. So of those that explain the lateness, it
/// is the shortest, but Python's frames come last.
fn longest(own: &Totals, peers: &[&Totals], late_ns: i64) -> Option<Answer> {
    let excess_ns =
        |name, ns: i64| ns - median(peers.iter().map(|it| it.get(name).map_or(0, |it| it.ns)));
    let all = Vec::from_iter(
        own.iter()
            .map(|(name, it)| (excess_ns(name, it.ns), (it.is_python, it.ns, name))),
    );
    let explaining = all
        .iter()
        .filter(|it| it.0 >= late_ns / 2)
        .min_by_key(|it| it.1);
    let (_, (.., name)) = explaining.or(all.iter().filter(|it| it.0 >= late_ns / 10).max())?;
    let (length_ns, end_ns) = own[*name].longest;
    let at_ns = end_ns - length_ns.min(late_ns) / 2;
    // A trace's names are JSON's strings.
    let text = String::from_utf8_lossy(name);
    let name = serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into());
    Some(Answer {
        name,
        explains: explaining.is_some(),
        at_ns,
    })
}
