//! Whose clock stamped a log. The evidence is a host's name in its path, and the ranks in its labels.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;

use super::lines::Log;
use crate::attribution::{Candidates, Coverage, Evidence, Rank, host_of};
use crate::convert::Calendar;
use crate::formats::about;
use crate::history::{Clock, Shown};
use crate::progress::UNWATCHED;

/// So many lines are searched for a rank and a time, and more until one has a time near the history.
const HEAD_LINES: u64 = 1000;

/// What the start of a log says.
pub struct Head {
    evidence: Evidence,
    ranks: BTreeSet<u64>,
}

/// A log's host, which every rank that it names must have had too.
pub struct Claim {
    pub host: String,
    candidates: Rc<Candidates>,
    evidence: Evidence,
    least_world: u64,
    checked: HashSet<u64>,
}

impl Head {
    /// None for a log with no time, which needs no clock.
    pub fn read(
        path: &Path,
        name: &Path,
        calendar: Calendar,
        candidates: &Candidates,
    ) -> Result<Option<Self>> {
        let mut log = Log::open(path, calendar, UNWATCHED)?;
        let (mut ranks, mut readings) = (BTreeSet::new(), None);
        let is_near = |ns: i64| candidates.is_near(ns);
        while (log.number < HEAD_LINES || !readings.is_some_and(|(_, ns)| is_near(ns)))
            && log.advance()?
        {
            ranks.extend(log.labels.rank);
            if let Some(reading) = log.reading(candidates)? {
                let first_ns = readings
                    .map(|it| it.0)
                    .filter(|&ns| is_near(ns))
                    .unwrap_or(reading.ns);
                readings = Some((first_ns.min(reading.ns), first_ns.max(reading.ns)));
            }
        }
        if let Some((ns, _)) = readings.filter(|it| !is_near(it.0) && !is_near(it.1)) {
            let (shown, advice) = (
                Shown(Clock::System, ns),
                "check --zone, and add its job's directory to --history",
            );
            return Err(about(
                path,
                format_args!("no history is near its times, such as {shown}; {advice}"),
            ));
        }
        let evidence = readings.map(|(first_ns, last_ns)| Evidence {
            path: path.into(),
            clock: Clock::System,
            readings: first_ns..=last_ns,
            given_host: None,
            host_flag: format!("--host {}=NAME", name.display()),
            host_name: name_in(path, &candidates.names()),
            rank: None,
            pids: BTreeSet::new(),
        });
        Ok(evidence.map(|evidence| Self { evidence, ranks }))
    }

    /// The fewest ranks that its job can have.
    pub fn least_world(&self) -> u64 {
        self.ranks.last().map_or(0, |it| it.saturating_add(1))
    }

    pub fn claim(self, candidates: Rc<Candidates>, least_world: u64) -> Result<Claim> {
        let rank = self
            .ranks
            .first()
            .filter(|_| self.evidence.host_name.is_none());
        if rank.is_none() && self.evidence.host_name.is_none() {
            let cause = format!(
                "its host is unknown: its path names none, and its lines no rank; pass {}",
                self.evidence.host_flag
            );
            return Err(about(&self.evidence.path, cause));
        }
        let rank = rank.map(|&number| Rank {
            number,
            world_sizes: least_world..=u64::MAX,
        });
        let host = host_of(
            &candidates,
            &Evidence {
                rank,
                ..self.evidence.clone()
            },
        )?;
        let mut claim = Claim {
            host,
            candidates,
            evidence: self.evidence,
            least_world,
            checked: HashSet::new(),
        };
        self.ranks.into_iter().try_for_each(|it| claim.check(it))?;
        Ok(claim)
    }
}

impl Claim {
    /// Fails if `rank` may have run on another host.
    pub fn check(&mut self, rank: u64) -> Result<()> {
        if !self.checked.insert(rank) {
            return Ok(());
        }
        let world_sizes = self.least_world.max(rank.saturating_add(1))..=u64::MAX;
        let evidence = Evidence {
            host_name: None,
            rank: Some(Rank {
                number: rank,
                world_sizes,
            }),
            ..self.evidence.clone()
        };
        match host_of(&self.candidates, &evidence) {
            Ok(other) if other != self.host => Err(about(
                &evidence.path,
                format_args!(
                    "it seems to be of {}, but has lines of rank {rank}, which ran on {other}; write one log for each host, as `srun --output=%N.log` does, or pass {}",
                    self.host, evidence.host_flag
                ),
            )),
            Err(cause) if self.evidence.host_name.is_none() => Err(cause),
            _ => Ok(()),
        }
    }
}

/// The one name that stands by itself in the file's name, or else in its directory's.
fn name_in(path: &Path, names: &BTreeSet<&str>) -> Option<String> {
    let directory = std::path::absolute(path)
        .ok()?
        .parent()?
        .file_name()
        .map(|it| it.to_owned());
    let texts = [path.file_stem(), directory.as_deref()]
        .into_iter()
        .flatten();
    let found = texts
        .map(|it| it.to_string_lossy().to_lowercase())
        .map(|text| {
            let stands_alone = |name: &String| {
                let is_apart = |side: Option<char>| !side.is_some_and(char::is_alphanumeric);
                let mut places = text.match_indices(name).map(|it| it.0);
                places.any(|at| {
                    is_apart(text[..at].chars().next_back())
                        && is_apart(text[at + name.len()..].chars().next())
                })
            };
            let short = names
                .iter()
                .flat_map(|it| [*it, it.split('.').next().unwrap_or(it)])
                .map(str::to_lowercase);
            let all = Vec::from_iter(short.filter(stands_alone).unique());
            // `gpu-1` also stands in `gpu-1-2`.
            Vec::from_iter(
                all.iter()
                    .filter(|name| {
                        !all.iter()
                            .any(|other| other != *name && other.contains(*name))
                    })
                    .cloned(),
            )
        });
    found
        .into_iter()
        .find(|it| !it.is_empty())?
        .into_iter()
        .exactly_one()
        .ok()
}
