//! The section `[utc]`: which hosts know UTC, and how.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use humantime_serde::Serde;
use itertools::Itertools;
use serde::Deserialize;
use unisono_core::HostId;
use unisono_core::reference::MAX_REFERENCES;
use unisono_core::section::check;
use unisono_core::time::{Time, Utc, nanos, secs};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UtcSection {
    references: Option<Vec<String>>,
    system_clock_error: BTreeMap<String, Serde<Duration>>,
    #[serde(with = "humantime_serde")]
    refclock_error: Option<Duration>,
    smeared_leap: Option<toml::Value>,
}

/// Errors are in nanoseconds.
#[derive(Debug, Default)]
pub struct UtcSettings {
    /// With their names. None if they are the founders.
    pub references: Option<Vec<(HostId, String)>>,
    pub system_clock_error: BTreeMap<HostId, i64>,
    pub refclock_error: Option<i64>,
    /// Noon of that day.
    pub smeared_leap: Option<Time<Utc>>,
}

impl UtcSection {
    /// `find` gives the host of a name.
    pub fn check(
        self,
        founders: &[HostId],
        find: impl Fn(&str) -> Result<HostId>,
    ) -> Result<UtcSettings> {
        let named = |name: &String| Ok((find(name)?, name.trim().to_owned()));
        let references = self
            .references
            .map(|names| names.iter().map(named).collect::<Result<Vec<_>>>());
        let references = references.transpose().context("in `utc.references`")?;
        let ids = (references.as_ref()).map_or(founders.into(), |all| {
            Vec::from_iter(all.iter().map(|it| it.0))
        });
        ensure!(
            (1..=MAX_REFERENCES).contains(&ids.len()) && ids.iter().all_unique(),
            "`utc.references` must name from 1 to {MAX_REFERENCES} hosts, each once; leave it out for the founding candidates"
        );
        let range = Duration::from_nanos(1)..=secs(1);
        check("utc.refclock_error", self.refclock_error, range.clone())?;
        let stated = |(name, error): (&String, &Serde<Duration>)| {
            let id = find(name).context("in `utc.system_clock_error`")?;
            ensure!(
                ids.contains(&id),
                "`utc.system_clock_error` names {name:?}, which is no reference; add it to `utc.references`"
            );
            check(
                &format!("utc.system_clock_error.{name}"),
                **error,
                range.clone(),
            )?;
            Ok((id, nanos(**error)))
        };
        let system_clock_error: BTreeMap<_, _> =
            self.system_clock_error.iter().map(stated).try_collect()?;
        ensure!(
            system_clock_error.len() == self.system_clock_error.len(),
            "`utc.system_clock_error` names one host twice; keep one of the two"
        );
        Ok(UtcSettings {
            system_clock_error,
            references,
            refclock_error: self.refclock_error.map(nanos),
            smeared_leap: self.smeared_leap.as_ref().map(noon).transpose()?,
        })
    }
}

fn noon(date: &toml::Value) -> Result<Time<Utc>> {
    let text = date
        .as_str()
        .map_or(date.to_string(), |it| it.trim().into());
    let noon = humantime::parse_rfc3339(&format!("{text}T12:00:00Z")).ok();
    let noon = noon.and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let noon = noon.context("`utc.smeared_leap` must be a date, such as 2016-12-31")?;
    Ok(Time::new(nanos(noon)))
}
