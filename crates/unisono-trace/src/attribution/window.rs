//! Converts the readings of one host's clock in one period. The evidence is the host's name, and each reading.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;

use super::boots::{self, Boot};
use super::candidate::Candidate;
use super::refusal::hosts;
use super::rule;
use crate::history::{Clock, Converted, Map, Run, Shown};

/// Histories are looked at this often. A running daemon may record that the system clock was
/// stepped back, which makes readings ambiguous that were not.
const REREAD_AFTER: Duration = Duration::from_secs(1);

/// The refusal of a reading that no history has. What to check depends on where the reading came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotCovered(String);

/// The host and the boot, as far as the user names them.
pub type Named<'a> = (Option<&'a str>, Option<&'a str>);

/// The clocks of one host: one for each run and boot.
#[derive(Debug)]
pub struct Window {
    clock: Clock,
    /// Each with the map of its history, if it has one, and its index among all.
    candidates: Vec<(Candidate, Option<Map>, usize)>,
    boots: Vec<Boot>,
    fresh_until: Instant,
}

impl Window {
    /// The host may be left out if there is only one, and the boot wherever a reading fits only one.
    pub fn open(
        all: &[Candidate],
        clock: Clock,
        (host, boot): Named,
        readings: RangeInclusive<i64>,
    ) -> Result<Self> {
        let hosts = hosts(all);
        let indexes = host.map_or_else(|| (0..all.len()).collect(), |it| rule::called(all, it));
        let names = indexes.iter().map(|&index| all[index].host.to_lowercase());
        match (names.unique().count(), host) {
            (1, _) => {}
            (0, Some(host)) => bail!(
                "there is no history of {host:?}; add its directory to --history, or pass --host with one of: {hosts}"
            ),
            _ => bail!("there are histories of several hosts; pass --host with one of: {hosts}"),
        }
        let with_map = |index: usize| {
            let map = all[index]
                .history
                .as_ref()
                .map(|it| it.map(clock, readings.clone()));
            anyhow::Ok((all[index].clone(), map.transpose()?, index))
        };
        let mut window = Self {
            clock,
            candidates: indexes.into_iter().map(with_map).try_collect()?,
            boots: Vec::new(),
            fresh_until: Instant::now(),
        };
        window.update()?;
        if let Some(given) = boot {
            let listed = boots::list(&window.boots);
            (window.candidates).retain(|(it, ..)| boots::is_id(&it.boot, given));
            window.boots.retain(|it| boots::is_id(&it.id, given));
            if window.boots.is_empty() {
                bail!("there is no history of boot {given:?}; pass --boot with one of: {listed}");
            }
        }
        Ok(window)
    }

    /// Cluster time at a reading, with a bound for all within `margin_ns` of it.
    pub fn convert(&mut self, reading_ns: i64, margin_ns: i64) -> Result<Converted> {
        if Instant::now() < self.fresh_until
            && let Ok(time) = self.look_up(reading_ns, margin_ns)
        {
            return Ok(time);
        }
        for (candidate, ..) in &mut self.candidates {
            candidate.catch_up(self.clock, reading_ns.saturating_add(margin_ns))?;
        }
        self.update()?;
        self.look_up(reading_ns, margin_ns)
    }

    /// The index of the clock that showed all of `readings`, and the part of its history that covers them.
    pub fn run(&mut self, readings: RangeInclusive<i64>) -> Result<(usize, &Run)> {
        let ends = [readings.start(), readings.end()].map(|&ns| self.convert(ns, 0));
        let maps = self.candidates.iter();
        let runs = maps
            .filter_map(|(it, map, index)| Some((it, *index, map.as_ref()?.run(readings.clone()))));
        match runs.min_by_key(|(.., run)| run.is_err()) {
            Some((_, index, Ok(run))) => ends
                .into_iter()
                .try_for_each(|it| it.map(drop))
                .map(|()| (index, run)),
            Some((own, _, Err(cause))) => bail!("the history of {own} does not cover it: {cause}"),
            None => bail!(self.candidates[0].0.no_history()),
        }
    }

    /// Each boot's first and last recorded reading of the system clock.
    pub fn ends(&self) -> impl Iterator<Item = i64> {
        (self.boots.iter()).flat_map(|boot| [boot.first.system_ns, boot.last.system_ns])
    }

    /// Whether the system clock may have shown any of `readings` while a daemon ran.
    pub fn was_running(&self, readings: &RangeInclusive<i64>) -> bool {
        (self.candidates.iter()).any(|(it, ..)| it.history.is_some() && it.was_running(readings))
    }

    fn update(&mut self) -> Result<()> {
        for (candidate, map, _) in &mut self.candidates {
            let both = candidate.history.as_ref().zip(map.as_mut());
            both.map_or(Ok(()), |(history, map)| history.update(map))?;
        }
        let maps = self.candidates.iter();
        self.boots = boots::of(
            self.clock,
            maps.flat_map(|(it, map, _)| it.history.as_ref().zip(map.as_ref())),
        );
        self.fresh_until = Instant::now() + REREAD_AFTER;
        Ok(())
    }

    fn look_up(&self, reading_ns: i64, margin_ns: i64) -> Result<Converted> {
        let (from_ns, to_ns) = (
            reading_ns.saturating_sub(margin_ns),
            reading_ns.saturating_add(margin_ns),
        );
        let (mut recorded, mut others) = (Vec::new(), Vec::new());
        for (candidate, map, _) in &self.candidates {
            let map = map.as_ref().filter(|it| it.touches(from_ns, to_ns));
            match map.map(|it| it.convert(reading_ns, margin_ns)) {
                Some(time) if time.as_ref().err().is_none_or(|it| it.is_recorded) => {
                    recorded.push((candidate, time))
                }
                _ => others.push(candidate),
            }
        }
        let Some(&(first, _)) = recorded.first() else {
            let distance = |map: &Map| {
                map.ends
                    .into_iter()
                    .flatten()
                    .map(|it| self.clock.at(&it).abs_diff(reading_ns))
                    .min()
                    .unwrap_or(u64::MAX)
            };
            let maps = self
                .candidates
                .iter()
                .filter_map(|(it, map, _)| Some((it, map.as_ref()?)));
            let refusal = maps
                .min_by_key(|(_, map)| distance(map))
                .and_then(|(it, map)| {
                    Some((
                        it.directory.display(),
                        map.convert(reading_ns, margin_ns).err()?,
                    ))
                });
            let (directory, cause) = refusal.ok_or_else(|| anyhow!(others[0].no_history()))?;
            bail!(NotCovered(format!(
                "{directory} does not cover {}: {cause}",
                Shown(self.clock, reading_ns)
            )));
        };
        let fits = |boot: &&Boot| {
            recorded.iter().any(|(it, _)| it.boot == boot.id)
                || (self.clock != Clock::System && boot.may_have_read(reading_ns, &self.boots))
        };
        if self.boots.iter().filter(fits).count() > 1 {
            bail!(
                "the clock may have read {reading_ns} ns in more than one boot; pass --boot with one of: {}",
                boots::list(self.boots.iter().filter(fits))
            );
        }
        let doubt = |other: &Candidate| {
            bail!(
                "{first} and {other} may both have read {reading_ns} ns, and disagree; pass --history with one of them"
            )
        };
        let is_rival = |other: &&Candidate| {
            self.clock == Clock::System
                && !other.shares_kernel_with(first)
                && other.was_running(&(reading_ns..=reading_ns))
        };
        if let Some(rival) = others.into_iter().find(is_rival) {
            return doubt(rival);
        }
        let mut best = None::<Converted>;
        for (candidate, time) in recorded {
            let directory = candidate.directory.display();
            let time =
                time.map_err(|it| anyhow!("{directory} cannot convert {reading_ns} ns: {it}"))?;
            if best.is_some_and(|best| !agree(&time, &best)) {
                return doubt(candidate);
            }
            best = (best.into_iter().chain([time])).min_by_key(|it| it.latest_ns - it.earliest_ns);
        }
        Ok(best.expect("a history has recorded it"))
    }
}

fn agree(one: &Converted, other: &Converted) -> bool {
    one.timeline == other.timeline
        && one.earliest_ns <= other.latest_ns
        && other.earliest_ns <= one.latest_ns
}

/// The text of a conversion's error, with `advice` if no history has the reading.
pub fn explain(error: anyhow::Error, advice: &str) -> String {
    match error.is::<NotCovered>() {
        true => format!("{error}; {advice}"),
        false => error.to_string(),
    }
}
