//! Joins histories and notes into the clocks that a file may have come from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use itertools::Itertools;

use super::candidate::{Candidate, Noted};
use crate::archive::Contents;
use crate::history::{History, are_alike};
use crate::notes::{Members, Notes};

/// All that was read of the directories that were given.
#[derive(Debug, Default)]
pub struct Candidates {
    pub all: Vec<Candidate>,
    pub incomplete: Vec<Incomplete>,
}

/// A run with hosts whose directories were not given.
#[derive(Debug)]
pub struct Incomplete {
    /// The indexes of the hosts that were.
    pub present: Vec<usize>,
    /// Whether no missing host's machine has the name of a present one's.
    pub machines_differ: bool,
}

impl Candidates {
    pub fn new(Contents { histories, notes }: Contents) -> Self {
        let histories = Vec::from_iter(histories.into_iter().flat_map(History::by_boot));
        let noted = BTreeSet::from_iter(notes.keys().map(|(directory, _)| &**directory));
        let is_noted = |history: &&History| noted.contains(history.state_dir());
        let (of_jobs, permanent): (Vec<_>, Vec<_>) = histories.iter().partition(is_noted);
        let beside = of_jobs.into_iter().into_group_map_by(|it| it.state_dir());

        let mut found = Self::default();
        let mut runs = BTreeMap::<_, (Vec<usize>, Option<&Members>)>::new();
        for ((directory, job), notes) in &notes {
            let own = beside.get(&**directory).map_or(&[][..], Vec::as_slice);
            let noted = Noted::new(job, notes);
            let (indexes, members) = runs.entry(noted.run.clone()).or_default();
            *members = members.or(notes.run.as_ref().map(|run| &run.members));
            for mut candidate in candidates_of(directory, notes, own, &permanent) {
                candidate.noted = Some(noted.clone());
                indexes.push(found.all.len());
                found.all.push(candidate);
            }
        }
        let is_borrowed = |notes: &Notes| notes.ranks.iter().any(|note| note.history.is_some());
        let borrowed = notes.iter().filter(|(_, notes)| is_borrowed(notes));
        let borrowed = BTreeSet::from_iter(borrowed.map(|((_, job), _)| job));
        for (run, (indexes, members)) in runs {
            found.complete(indexes, members, borrowed.contains(&run));
        }
        found.all.extend(permanent.into_iter().map(|history| {
            let directory = history.state_dir().into();
            Candidate::new(history.host(), directory, Some(history.clone()))
        }));
        found
    }

    /// The names of their hosts and their machines.
    pub fn names(&self) -> BTreeSet<&str> {
        let names = self
            .all
            .iter()
            .flat_map(|it| it.machines.iter().chain([&it.host]));
        names.map(String::as_str).collect()
    }

    /// Adds what follows from the notes of all of a run's hosts together.
    fn complete(&mut self, present: Vec<usize>, members: Option<&Members>, is_borrowed: bool) {
        let hosts = || present.iter().map(|&index| &self.all[index]);
        let noted = || hosts().flat_map(|host| &host.noted);
        let given = BTreeSet::from_iter(hosts().map(|host| &host.host)).len();
        let ranks = BTreeSet::from_iter(noted().flat_map(|noted| noted.ranks.keys())).len();
        let (is_incomplete, machines_differ) = match members {
            Some(members) => (given < members.count, members.machines_differ),
            // Hosts that use a daemon which was running already may each have named the run by themselves.
            None => (
                (noted().flat_map(|noted| noted.ranks.values().flatten()))
                    .any(|period| !is_borrowed && period.world_size > Some(ranks as u64)),
                hosts().all(|host| host.is_on_machine(&host.host)),
            ),
        };
        // If each host has one task, its "rank" may only number the hosts, and each task may start
        // several ranks. So it is known to be a rank only in a world with as many ranks as hosts.
        let count = members.map_or(given, |members| members.count);
        if count > 1 && noted().all(|noted| noted.ranks.len() == 1) {
            for &index in &present {
                let ranks = self.all[index].noted.iter_mut().map(|it| &mut it.ranks);
                for period in ranks.flat_map(|ranks| ranks.values_mut().flatten()) {
                    period.world_size.get_or_insert(count as u64);
                }
            }
        }
        if is_incomplete {
            self.incomplete.push(Incomplete {
                present,
                machines_differ,
            });
        }
    }
}

/// One for each boot that the notes may be of, and at least one.
fn candidates_of(
    directory: &Path,
    notes: &Notes,
    beside: &[&History],
    permanent: &[&History],
) -> Vec<Candidate> {
    let (host, original) = match (&notes.run, notes.ranks.first()) {
        (Some(run), _) => (&run.host, &run.history),
        (None, Some(rank)) => (&rank.host, &rank.history),
        (None, None) => return Vec::new(),
    };
    let is_own = |history: &&History| {
        are_alike(history.host(), host)
            && (notes.run.as_ref()).is_none_or(|run| run.boot == history.boot())
    };
    let own_of =
        |histories: &[&History]| Vec::from_iter(histories.iter().copied().filter(is_own).cloned());
    // A job that uses a daemon which was running already copies its history only when it ends.
    let mut histories = own_of(beside);
    if let Some(original) = original.as_ref().filter(|_| histories.is_empty()) {
        histories = own_of(permanent);
        if histories.is_empty() {
            // The same path may be another host's on this machine, or nobody's.
            let found = History::find(original).into_iter().flatten();
            histories.extend(found.flat_map(History::by_boot).filter(|it| is_own(&it)));
        }
    }
    let none = histories.is_empty().then_some(None);
    let candidate = |history| {
        let mut candidate = Candidate::new(host, directory.into(), history);
        if let Some(run) = &notes.run {
            candidate.machines.extend(run.machines.iter().cloned());
            candidate.boot.clone_from(&run.boot);
        }
        candidate
    };
    (histories.into_iter().map(Some).chain(none))
        .map(candidate)
        .collect()
}
