//! The words of each refusal: what is in doubt, and the flag that settles it.

use std::collections::BTreeSet;
use std::fmt::Display;

use itertools::Itertools;

use super::candidate::Candidate;
use super::rule::Doubt;
use super::{Attribution, Catalog, Evidence};
use crate::history::{Clock, Shown, Unmapped};

const MOST_LISTED: usize = 8;

impl Catalog {
    pub(super) fn describe(&self, evidence: &Evidence, doubt: &Doubt) -> String {
        let (all, flag) = (&self.candidates.all, &evidence.host_flag);
        let hosts = self.hosts();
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
            Doubt::OtherRanks(places) => format!(
                "its host has no history: {rank} did not run on {}; add its host's directory to --history, or pass {flag}",
                self.listed(places)
            ),
            Doubt::MissingHost(place) => format!(
                "{rank} may have run on a host that has no history here, since not all hosts of the run {} were given; give --history all the directories of its own run and no other's, or pass {flag}",
                (all[*place].directory.parent().unwrap_or("".as_ref())).display()
            ),
            Doubt::NoEvidence(places) => format!(
                "its host is unknown: {}; pass {flag}, and give --history that host's directory if it is none of: {hosts}",
                self.lack(evidence, places, &rank)
            ),
        }
    }

    /// Why nothing speaks for any of these.
    fn lack(&self, evidence: &Evidence, places: &[usize], rank: &str) -> String {
        let name = match &evidence.host_name {
            Some(name) => format!("more than one machine may be called {name:?}"),
            None => "it has no `host_name`".into(),
        };
        let noted = (places.iter()).flat_map(|&place| &self.candidates.all[place].noted);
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

    pub(super) fn several(&self, evidence: &Evidence, places: &[usize]) -> String {
        let left = || places.iter().map(|&place| &self.candidates.all[place]);
        let runs = left().map(|it| it.noted.as_ref().map(|noted| &noted.run));
        let by_history = "give --history only its own job's or host's directory";
        let mend = match (left().map(|it| &it.host).all_equal(), runs.dedup().count()) {
            (true, _) => by_history.into(),
            (false, 1) => format!("pass {}", evidence.host_flag),
            (false, _) => format!("{by_history}, or pass {}", evidence.host_flag),
        };
        format!(
            "it may have been stamped by {}; {mend}",
            self.listed(places)
        )
    }

    pub(super) fn different_timelines(&self, own: &Attribution, first: &Attribution) -> String {
        let [own, first] = [own, first].map(|clock| {
            let candidate = &self.candidates.all[clock.place];
            format!("{candidate}, is on timeline {}", clock.run.timeline())
        });
        format!(
            "its clock, {own}, but that of the first file, {first}; times of different timelines cannot be compared, so give the files and the histories of one cluster"
        )
    }

    pub(super) fn hosts(&self) -> String {
        let names = self.candidates.all.iter().map(|it| &it.host);
        list(BTreeSet::from_iter(names), ", ")
    }

    pub(super) fn uncovered(&self, place: usize, evidence: &Evidence, cause: &Unmapped) -> String {
        let candidate = &self.candidates.all[place];
        format!(
            "the history of {candidate} does not cover it: it runs {}, and {cause}",
            extent(evidence)
        )
    }

    fn listed(&self, places: &[usize]) -> String {
        let candidates = places.iter().map(|&place| &self.candidates.all[place]);
        list(candidates, ", or ")
    }
}

impl Candidate {
    pub fn no_history(&self) -> String {
        match self.noted.as_ref().and_then(|noted| noted.failure.as_ref()) {
            Some(cause) => format!(
                "its host, {self}, had no clock ({cause}); run the job again, with --require-clock"
            ),
            None => format!("its host, {self}, has no history; add that to --history"),
        }
    }
}

fn extent(evidence: &Evidence) -> String {
    let [from, to] = [evidence.readings.start(), evidence.readings.end()];
    let [from, to] = [from, to].map(|&ns| Shown(Clock::System, ns));
    format!("from {from} to {to}")
}

pub fn list(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut items = items.into_iter().map(|item| item.to_string());
    let mut shown = Vec::from_iter(items.by_ref().take(MOST_LISTED));
    shown.extend(items.next().map(|_| format!("{} more", items.count() + 1)));
    shown.join(separator)
}
