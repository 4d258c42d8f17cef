//! Finds each trace's host, and a history of that host that covers it.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;

use super::notes::{Note, Notes};
use super::{Error, Request, Survey};
use crate::history::{self, Clock, History, Map, Run, Shown, are_alike};

/// A trace's host, and the part of its history that covers the trace.
#[derive(Clone, Debug)]
pub struct Placement {
    pub host: String,
    pub run: Run,
    /// The history's place in the catalog.
    history: usize,
}

/// All histories and rank notes.
pub struct Catalog<'a> {
    request: &'a Request,
    histories: Vec<History>,
    notes: Notes,
    /// The last map that was read of each history, since a host's ranks have much the same extent.
    maps: HashMap<usize, (RangeInclusive<i64>, Map)>,
}

impl<'a> Catalog<'a> {
    pub fn open(request: &'a Request) -> Result<Self, Error> {
        let mut hosts = HashMap::new();
        for (rank, host) in &request.hosts {
            let other = hosts.insert(rank, host);
            if let Some(other) = other.filter(|other| !are_alike(other, host)) {
                let cause = format!("--host puts rank {rank} on both {other} and {host}");
                return Err(Error::new(cause));
            }
        }
        let (mut histories, mut notes) = (Vec::new(), Notes::default());
        for directory in &request.histories {
            match (notes.read(directory)?, History::find(directory)) {
                (true, Err(history::Error::Absent(_))) => {}
                (_, found) => histories.extend(found.map_err(Error::new)?),
            }
        }
        notes.link(&mut histories);
        Ok(Self {
            request,
            histories,
            notes,
            maps: HashMap::new(),
        })
    }

    /// One placement for each trace, all on one timeline.
    pub fn place(&mut self, surveys: &[Survey]) -> Result<Vec<Placement>, Error> {
        let mut choices = Vec::new();
        for survey in surveys {
            choices.push(self.choices(survey)?);
        }
        // A host has several histories where several jobs ran on it at once.
        let timeline_of = |placement: &Placement| placement.run.timeline();
        let mut shared = BTreeSet::from_iter(choices[0].iter().map(timeline_of));
        for (survey, own) in surveys.iter().zip(&choices) {
            let so_far = shared.first().copied();
            shared.retain(|timeline| own.iter().map(timeline_of).any(|it| it == *timeline));
            if shared.is_empty() {
                let first = choices[0].iter().find(|it| Some(timeline_of(it)) == so_far);
                let [first, own] = [first.unwrap_or(&choices[0][0]), &own[0]].map(|placement| {
                    let directory = self.histories[placement.history].state_dir().display();
                    format!("{directory}, is on timeline {}", timeline_of(placement))
                });
                let other = surveys[0].path.display();
                let cause = format!(
                    "its history, {own}, but that of {other}, {first}; times of different timelines cannot be compared, so give the histories of one cluster"
                );
                return Err(Error::about(&survey.path, cause));
            }
        }
        let choose = |(survey, mut choices): (&Survey, Vec<Placement>)| {
            choices.retain(|choice| shared.contains(&timeline_of(choice)));
            choices.sort_by_key(timeline_of);
            let host = &choices[0].host;
            if let Some(other) = choices.iter().find(|other| !are_alike(&other.host, host)) {
                let (rank, other) = (survey.rank, &other.host);
                let cause = format!(
                    "rank {rank} may have run on {host} or on {other}; give only its job's directory to --history, or pass --host {rank}=NAME"
                );
                return Err(Error::about(&survey.path, cause));
            }
            Ok(choices.swap_remove(0))
        };
        surveys.iter().zip(choices).map(choose).collect()
    }

    /// At least one.
    fn choices(&mut self, survey: &Survey) -> Result<Vec<Placement>, Error> {
        let candidates = (self.candidates(survey)).map_err(|it| Error::about(&survey.path, it))?;
        let (mut choices, mut refusal) = (Vec::new(), String::new());
        for history in candidates {
            let run = self.map(history, survey)?.run(survey.extent()).cloned();
            let (host, directory) = self.describe(history);
            match run {
                Ok(run) => choices.push(Placement {
                    host: host.into(),
                    run,
                    history,
                }),
                Err(cause) => {
                    let [from, to] =
                        [survey.first_ns, survey.last_ns].map(|ns| Shown(Clock::System, ns));
                    refusal = format!(
                        "the history of {host} in {} does not cover it: the trace runs from {from} to {to}, and {cause}",
                        directory.display()
                    );
                }
            }
        }
        if choices.is_empty() {
            return Err(Error::about(&survey.path, refusal));
        }
        Ok(choices)
    }

    fn describe(&self, history: usize) -> (&str, &Path) {
        let history = &self.histories[history];
        (history.host(), history.state_dir())
    }

    fn map(&mut self, place: usize, survey: &Survey) -> Result<&Map, Error> {
        const MARGIN_NS: i64 = 60_000_000_000;
        let serves = self.maps.get(&place).is_some_and(|(read, map)| {
            read.contains(&survey.first_ns) && map.run(survey.extent()).is_ok()
        });
        if !serves {
            let history = &mut self.histories[place];
            (history.catch_up(Clock::System, survey.last_ns)).map_err(Error::new)?;
            let readings = survey.first_ns.saturating_sub(MARGIN_NS)
                ..=survey.last_ns.saturating_add(MARGIN_NS);
            let map = (history.map(Clock::System, readings.clone())).map_err(Error::new)?;
            self.maps.insert(place, (readings, map));
        }
        Ok(&self.maps[&place].1)
    }

    /// The histories that may be of the trace's host: at least one.
    fn candidates(&self, survey: &Survey) -> Result<Vec<usize>, String> {
        let rank = survey.rank;
        let unknown = |name: &str, source: &str| {
            let hosts = BTreeSet::from_iter(self.histories.iter().map(History::host));
            let more = if hosts.len() > 8 { ", ..." } else { "" };
            let listed = Vec::from_iter(hosts.into_iter().take(8)).join(", ");
            format!(
                "its host is unknown: {source} {name:?}, which has no history; add its directory to --history, or pass --host {rank}=NAME with one of: {listed}{more}"
            )
        };
        if let Some((_, name)) = self.request.hosts.iter().find(|(given, _)| *given == rank) {
            return (self.called(name)).ok_or_else(|| unknown(name, "--host says"));
        }
        let stated = survey.host_name.as_deref();
        let by_name = stated.and_then(|name| self.called(name));
        let mut notes = self.notes.of(rank, survey.last_ns);
        // In a job whose tasks start several ranks each, a task's number is not its rank.
        let misfit = |note: &Note| (note.world_size.zip(survey.world_size)).filter(|(a, b)| a != b);
        if let (Some((tasks, ranks)), None) = (notes.last().and_then(|it| misfit(it)), &by_name)
            && notes.iter().all(|note| misfit(note).is_some())
        {
            return Err(format!(
                "its host is unknown: it is one of {ranks} ranks, but `unisono exec` counted {tasks}; pass --host {rank}=NAME, and give `unisono exec` a --ranks-per-task next time"
            ));
        }
        notes.retain(|note| misfit(note).is_none());
        if let Some(note) = notes.last().filter(|note| note.places.is_empty()) {
            let source = "`unisono exec` noted";
            return (self.called(&note.host)).ok_or_else(|| unknown(&note.host, source));
        }
        let mut found = Vec::from_iter(notes.iter().flat_map(|note| &note.places).copied());
        let is_stated = |place: &usize| {
            let history = &self.histories[*place];
            stated.is_some_and(|name| history.is_called(name) || are_alike(history.machine(), name))
        };
        if found.iter().any(is_stated) {
            found.retain(is_stated);
        } else {
            // If the trace and a note name different hosts, neither is preferred.
            found.extend(by_name.into_iter().flatten());
        }
        Some(found).filter(|found| !found.is_empty()).ok_or_else(|| match stated {
            Some(name) => unknown(name, "its `host_name` is"),
            None => format!(
                "its host is unknown: it has no `host_name`, and no note of `unisono exec` tells where rank {rank} ran; pass --host {rank}=NAME"
            ),
        })
    }

    /// By the name in the configuration, or failing that by the machine's.
    fn called(&self, name: &str) -> Option<Vec<usize>> {
        let tests: [&dyn Fn(&History) -> bool; 3] = [
            &|history| history.host().eq_ignore_ascii_case(name.trim()),
            &|history| history.is_called(name),
            &|history| are_alike(history.machine(), name),
        ];
        let places = 0..self.histories.len();
        let passing = |test: &dyn Fn(&History) -> bool| {
            Vec::from_iter(places.clone().filter(|place| test(&self.histories[*place])))
        };
        tests.into_iter().map(passing).find(|it| !it.is_empty())
    }
}
