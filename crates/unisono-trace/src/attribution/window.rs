//! Converts single readings of one host's clock. The evidence is the host's name, and each reading.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use unisono_core::time::SECOND;

use super::boots::{self, Boot};
use super::candidate::Candidate;
use super::candidates::Candidates;
use super::refusal::{hosts, list};
use super::rule;
use crate::history::{Clock, Converted, Map, Run};

/// Histories are read again this often. A running daemon may record that the system clock was
/// stepped back, which makes readings ambiguous that were not.
const REREAD_AFTER: Duration = Duration::from_secs(1);

/// A history may lag this far behind a log that is still being written.
const NEAR_NS: i64 = 60 * SECOND;

/// The clocks of one host: one for each run and boot.
#[derive(Debug)]
pub struct Converter {
    clock: Clock,
    /// Each with the map of its history, if it has one.
    candidates: Vec<(Candidate, Option<Map>)>,
    boots: Vec<Boot>,
    fresh_until: Instant,
}

impl Converter {
    /// Finds a host's histories in `directories`.
    ///
    /// `host` may be left out if there is only one, and `boot` wherever a reading fits only one.
    pub fn open(
        directories: &[PathBuf],
        clock: Clock,
        host: Option<&str>,
        boot: Option<&str>,
    ) -> Result<Self> {
        Self::among(&Candidates::read(directories)?.all, clock, host, boot)
    }

    pub(super) fn among(
        all: &[Candidate],
        clock: Clock,
        host: Option<&str>,
        boot: Option<&str>,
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
        let mut converter = Self {
            clock,
            candidates: Vec::from_iter(indexes.iter().map(|&index| (all[index].clone(), None))),
            boots: Vec::new(),
            fresh_until: Instant::now(),
        };
        converter.read()?;
        if let Some(given) = boot {
            let listed = boots::list(&converter.boots);
            (converter.candidates).retain(|(it, _)| boots::is_id(&it.boot, given));
            converter.boots.retain(|it| boots::is_id(&it.id, given));
            if converter.boots.is_empty() {
                bail!("there is no history of boot {given:?}; pass --boot with one of: {listed}");
            }
        }
        Ok(converter)
    }

    /// Cluster time at a reading, with a bound for all within `margin_ns` of it.
    pub fn convert(&mut self, reading_ns: i64, margin_ns: i64) -> Result<Converted> {
        if Instant::now() < self.fresh_until
            && let Ok(time) = self.look_up(reading_ns, margin_ns)
        {
            return Ok(time);
        }
        for (candidate, _) in &mut self.candidates {
            candidate.catch_up(self.clock, reading_ns.saturating_add(margin_ns))?;
        }
        self.read()?;
        self.look_up(reading_ns, margin_ns)
    }

    /// The clock that showed all of `readings`, and the part of its history that covers them.
    pub(super) fn run(&mut self, readings: RangeInclusive<i64>) -> Result<(&Candidate, &Run)> {
        let ends = [readings.start(), readings.end()].map(|&ns| self.convert(ns, 0));
        let maps = self.candidates.iter();
        let runs = maps.filter_map(|(it, map)| Some((it, map.as_ref()?.run(readings.clone()))));
        match runs.min_by_key(|(_, run)| run.is_err()) {
            Some((own, Ok(run))) => ends
                .into_iter()
                .try_for_each(|it| it.map(drop))
                .map(|()| (own, run)),
            Some((own, Err(cause))) => bail!("the history of {own} does not cover it: {cause}"),
            None => bail!(self.candidates[0].0.no_history()),
        }
    }

    /// The clock whose readings it converts.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Each boot's first and last recorded reading of the system clock.
    pub fn extents(&self) -> impl Iterator<Item = [i64; 2]> {
        (self.boots.iter()).map(|boot| [boot.first.system_ns, boot.last.system_ns])
    }

    /// Whether the clock may have shown a reading while a daemon ran, or as the history grows.
    pub fn is_near(&self, reading_ns: i64) -> bool {
        let around = reading_ns.saturating_sub(NEAR_NS)..=reading_ns.saturating_add(NEAR_NS);
        (self.candidates.iter()).any(|(it, _)| it.history.is_some() && it.was_running(&around))
    }

    /// Whether a number is too small to be a date near the history, as a count in a log is.
    pub fn is_no_date(&self, reading_ns: i64) -> bool {
        let is_far_below = |boot: &Boot| reading_ns < boot.first.system_ns / 2;
        self.clock == Clock::System && self.boots.iter().all(is_far_below)
    }

    fn read(&mut self) -> Result<()> {
        let began = Instant::now();
        for (candidate, map) in &mut self.candidates {
            let history = candidate.history.as_ref();
            *map = (history.map(|it| it.map(self.clock, i64::MIN..=i64::MAX))).transpose()?;
        }
        let maps = self.candidates.iter();
        self.boots = boots::of(
            self.clock,
            maps.flat_map(|(it, map)| it.history.as_ref().zip(map.as_ref())),
        );
        // A long history is read less often, so that reading takes at most a fifth of the time.
        self.fresh_until = Instant::now() + REREAD_AFTER.max(4 * began.elapsed());
        Ok(())
    }

    fn look_up(&self, reading_ns: i64, margin_ns: i64) -> Result<Converted> {
        let (mut recorded, mut others, mut refusal) = (Vec::new(), Vec::new(), None);
        for (candidate, map) in &self.candidates {
            match map.as_ref().map(|it| it.convert(reading_ns, margin_ns)) {
                Some(Err(cause)) if !cause.is_recorded => {
                    refusal = Some((candidate.directory.display(), cause));
                    others.push(candidate);
                }
                Some(time) => recorded.push((candidate, time)),
                None => others.push(candidate),
            }
        }
        let Some(&(first, _)) = recorded.first() else {
            let (directory, cause) = refusal.ok_or_else(|| anyhow!(others[0].no_history()))?;
            bail!("{directory} does not cover {reading_ns} ns: {cause}; check --unit and --clock");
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
            let both = list([first, other], " and ");
            bail!(
                "{both} may both have read {reading_ns} ns, and disagree; pass --history with one of them"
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
