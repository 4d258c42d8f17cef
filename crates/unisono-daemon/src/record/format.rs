//! The lines of a record, each one JSON object.
#![expect(missing_docs, reason = "the user docs define every key")]

use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use unisono_core::estimator::{Constraint, Fit, Side};
use unisono_core::map::ClockMap;
use unisono_core::settings::Settings;
use unisono_core::time::{Local, Remote, Time};

pub(super) const FORMAT: &str = "unisono-record";
pub(super) const VERSION: u32 = 1;

/// The first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub format: String,
    pub version: u32,
    pub release: String,
    pub host: String,
    /// By the system clock, in RFC 3339.
    pub started: String,
    pub settings: Value,
}

impl Header {
    pub(super) fn new(host: &str, settings: &Settings) -> Result<Self> {
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            release: env!("CARGO_PKG_VERSION").into(),
            host: host.into(),
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            settings: serde_json::to_value(settings)?,
        })
    }

    /// The recorded settings, and the names of those that this release lacks.
    pub fn settings(&self) -> Result<(Settings, Vec<String>)> {
        let (mut recorded, mut unknown) = (self.settings.clone(), Vec::new());
        let known = serde_json::to_value(Settings::default())?;
        keep_known(&mut recorded, &known, "", &mut unknown);
        let settings: Settings = serde_json::from_value(recorded)?;
        settings.validate()?;
        Ok((settings, unknown))
    }
}

fn keep_known(value: &mut Value, known: &Value, prefix: &str, unknown: &mut Vec<String>) {
    let (Value::Object(table), Value::Object(known)) = (value, known) else {
        return;
    };
    table.retain(|key, value| {
        match known.get(key) {
            Some(known) => keep_known(value, known, &format!("{prefix}{key}."), unknown),
            None => unknown.push(format!("{prefix}{key}")),
        }
        known.contains_key(key)
    });
}

/// Every later line. One with neither key is of a kind that a later release added.
#[derive(Deserialize)]
pub(super) struct Line {
    pub step: Option<Step>,
    pub end: Option<End>,
}

/// A [`Line`] as it is written, with one key.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum NewLine {
    Step(Step),
    End(End),
}

/// One fit of one edge, with the probes that came since the fit before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// Tells apart the edges of a record. A peer gets a new one whenever its estimator begins anew.
    pub edge: u64,
    /// Counts the edge's steps from 0, so that a skipped number marks a gap.
    pub number: u64,
    pub peer: String,
    pub transport: Option<String>,
    pub stamps: Option<String>,
    /// Since recording began.
    pub elapsed_ns: u64,
    pub probes: Vec<Probe>,
    pub fit: Option<Outcome>,
}

/// The last line of a record that was closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// `stopped` or `limit`.
    pub cause: String,
    pub lost_steps: u64,
}

/// Which way a probe went. This host is A, and the peer is B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ab,
    Ba,
}

/// Its direction, this host's stamp, the peer's stamp and their slack.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Probe(pub Direction, pub i64, pub i64, pub u32);

impl From<Constraint<Local, Remote>> for Probe {
    fn from(probe: Constraint<Local, Remote>) -> Self {
        let direction = match probe.side {
            Side::Upper => Direction::Ab,
            Side::Lower => Direction::Ba,
        };
        let (here, there) = (probe.here.nanos(), probe.there.nanos());
        Self(direction, here, there, probe.slack)
    }
}

impl From<Probe> for Constraint<Local, Remote> {
    fn from(Probe(direction, here, there, slack): Probe) -> Self {
        let side = match direction {
            Direction::Ab => Side::Upper,
            Direction::Ba => Side::Lower,
        };
        Self {
            side,
            here: Time::new(here),
            there: Time::new(there),
            slack,
        }
    }
}

/// A [`Fit`], in a shape that stays fixed when the core's changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Empty,
    Warming(Map),
    Ready(Map),
    Crossed { by_ns: i64 },
}

impl Outcome {
    /// Whether it is the same kind of outcome, with limits that lie within those of `other`.
    pub fn is_within(self, other: Self) -> bool {
        match (self, other) {
            (Self::Warming(own), Self::Warming(other)) | (Self::Ready(own), Self::Ready(other)) => {
                (own.at_ns, own.ramp) == (other.at_ns, other.ramp)
                    && (other.earliest_ns <= own.earliest_ns && own.latest_ns <= other.latest_ns)
                    && (other.slowest <= own.slowest && own.fastest <= other.fastest)
            }
            _ => self == other,
        }
    }
}

impl From<Fit<Local, Remote>> for Outcome {
    fn from(fit: Fit<Local, Remote>) -> Self {
        match fit {
            Fit::Empty => Self::Empty,
            Fit::Warming(map) => Self::Warming(map.into()),
            Fit::Ready(map) => Self::Ready(map.into()),
            Fit::Crossed { by_ns } => Self::Crossed { by_ns },
        }
    }
}

/// A [`ClockMap`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map {
    pub at_ns: i64,
    pub earliest_ns: i64,
    pub latest_ns: i64,
    pub slowest: i64,
    pub fastest: i64,
    pub ramp: i64,
    pub estimate_ns: i64,
    pub fraction: f64,
    pub rate: f64,
}

impl From<ClockMap<Local, Remote>> for Map {
    fn from(map: ClockMap<Local, Remote>) -> Self {
        Self {
            at_ns: map.at.nanos(),
            earliest_ns: map.bound.earliest.nanos(),
            latest_ns: map.bound.latest.nanos(),
            slowest: map.slowest.0,
            fastest: map.fastest.0,
            ramp: map.ramp.0,
            estimate_ns: map.estimate.whole.nanos(),
            fraction: map.estimate.fraction,
            rate: map.rate,
        }
    }
}
