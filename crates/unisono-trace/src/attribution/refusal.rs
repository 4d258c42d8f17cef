//! The words of each refusal: what is in doubt, and the flag that settles it.

use std::collections::BTreeSet;

use itertools::Itertools;
use unisono_output::text::listed;

use super::candidate::Candidate;
use super::evidence::Evidence;
use super::rule::Doubt;
use crate::history::{Clock, Shown, Unmapped};

const MOST_LISTED: usize = 8;

pub fn describe(all: &[Candidate], evidence: &Evidence, doubt: &Doubt) -> String {
    let (hosts, flag) = (hosts(all), &evidence.host_flag);
    let unknown = |source: &str, name: &Option<String>| {
        format!(
            "its host is unknown: {source} {:?}, which has no history; add its directory to --history, or pass {flag} with one of: {hosts}",
            name.as_deref().unwrap_or_default()
        )
    };
    let rank = (evidence.rank.as_ref()).map_or("it".into(), |it| format!("rank {}", it.number));
    match doubt {
        Doubt::UnknownFlag => unknown("--host says", &evidence.given_host),
        Doubt::UnknownName => unknown("its `host_name` is", &evidence.host_name),
        Doubt::NoneRunning => format!(
            "its host is unknown: it runs {}, and no job that it could be of ran then; add its host's directory to --history, or pass {flag}",
            extent(evidence)
        ),
        Doubt::Contradiction(by_rank, by_pid) => format!(
            "its host is in doubt: {rank} ran on {}, but its process id was seen on {}; pass {flag}",
            all[*by_rank], all[*by_pid]
        ),
        Doubt::OtherRanks(indexes) => format!(
            "its host has no history: {rank} did not run on {}; add its host's directory to --history, or pass {flag}",
            candidates(all, indexes)
        ),
        Doubt::MissingHost(index) => format!(
            "{rank} may have run on a host that has no history here, since not all hosts of the run {} were given; give --history all the directories of its own run and no other's, or pass {flag}",
            (all[*index].directory.parent().unwrap_or("".as_ref())).display()
        ),
        Doubt::NoEvidence(indexes) => format!(
            "its host is unknown: {}; pass {flag}, and give --history that host's directory if it is none of: {hosts}",
            lack(all, evidence, indexes, &rank)
        ),
    }
}

/// Why no evidence points to any of these.
fn lack(all: &[Candidate], evidence: &Evidence, indexes: &[usize], rank: &str) -> String {
    let name = match &evidence.host_name {
        Some(name) => format!("more than one machine may be called {name:?}"),
        None => "it has no `host_name`, or other name of its host".into(),
    };
    let noted = (indexes.iter()).flat_map(|&index| &all[index].noted);
    let mut sizes = noted.flat_map(|noted| noted.ranks_during(&evidence.readings));
    let misfit = |(_, size): (u64, Option<u64>)| {
        let own = evidence.rank.as_ref().filter(|own| !own.fits(size))?;
        Some((*own.world_sizes.start(), size?))
    };
    match sizes.find_map(misfit) {
        Some((own, noted)) => format!(
            "{name}, and it is one of {own} ranks, but `unisono exec` noted a WORLD_SIZE of {noted}; give `unisono exec` a --ranks-per-task next time"
        ),
        None => format!("{name}, and no note of `unisono exec` tells where {rank} ran"),
    }
}

pub fn several(all: &[Candidate], evidence: &Evidence, indexes: &[usize]) -> String {
    let left = || indexes.iter().map(|&index| &all[index]);
    let runs = left().map(|it| it.noted.as_ref().map(|noted| &noted.run));
    let by_history = "give --history only its own job's or host's directory";
    let fix = match (left().map(|it| &it.host).all_equal(), runs.dedup().count()) {
        (true, _) => by_history.into(),
        (false, 1) => format!("pass {}", evidence.host_flag),
        (false, _) => format!("{by_history}, or pass {}", evidence.host_flag),
    };
    format!(
        "it may have been stamped by any of {}; {fix}",
        candidates(all, indexes)
    )
}

/// Each clock comes with its timeline.
pub fn different_timelines(clocks: [(&Candidate, u64); 2]) -> String {
    let [own, first] =
        clocks.map(|(clock, timeline)| format!("{clock}, is on timeline {timeline}"));
    format!(
        "its clock, {own}, but that of the first file, {first}; times of different timelines cannot be compared, so give the files and the histories of one cluster"
    )
}

pub fn hosts(all: &[Candidate]) -> String {
    let names = all.iter().map(|it| &it.host);
    listed(BTreeSet::from_iter(names), MOST_LISTED)
}

pub fn uncovered(candidate: &Candidate, evidence: &Evidence, cause: &Unmapped) -> String {
    format!(
        "the history of {candidate} does not cover it: it runs {}, and {cause}",
        extent(evidence)
    )
}

fn candidates(all: &[Candidate], indexes: &[usize]) -> String {
    let candidates = indexes.iter().map(|&index| &all[index]);
    listed(candidates, MOST_LISTED)
}

fn extent(evidence: &Evidence) -> String {
    let [from, to] = [evidence.readings.start(), evidence.readings.end()];
    let [from, to] = [from, to].map(|&ns| Shown(Clock::System, ns));
    format!("from {from} to {to}")
}
