//! The restart state on disk: a line of JSON, a line with the key's tag for it, and spaces.

use std::io::{Cursor, Write};

use serde::{Deserialize, Serialize};
use unisono_core::map::ClockMap;
use unisono_core::settings::Allowance;
use unisono_core::time::{Cpu, FineTime, Interval, Rate, Time};
use unisono_core::{HostId, Key, Origin, Promise, Relay};
use unisono_net::clock::Calibration;
use unisono_net::watch::Checkpoint;

pub const VERSION: u32 = 2;
/// Every file is as long, so that one write in place replaces all of it.
const LENGTH: usize = 2048;

#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    pub version: u32,
    pub identity: Identity,
    pub calibration: Calibration,
    /// When the counter was last found sound.
    pub checkpoint: Checkpoint,
    pub time: StoredTime,
}

/// Whose time it is, and on which counter. It means nothing on any other.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub host: u64,
    pub boot: String,
    pub counter: String,
    pub skew: (i64, i64),
}

/// The last promise, on the CPU counter. Times are in nanoseconds, and rates in units of 2^-40.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredTime {
    pub timeline: u64,
    pub root: u64,
    pub term: u64,
    pub election: u64,
    pub depth: u16,
    pub confirmed: i64,
    pub lease_end: i64,
    pub expires: i64,
    pub at: i64,
    pub bound: [i64; 2],
    /// The slowest rate, the fastest, and the ramp.
    pub rates: [i64; 3],
    /// Past the bound's lower end.
    pub estimate: f64,
    pub estimated_rate: f64,
    /// Its rate and its ramp. They are unsigned, since a negative one would narrow the bound.
    pub allowance: [u32; 2],
    /// The root's virtual clock, or 0 if it is unknown.
    #[serde(default)]
    pub clock: u32,
    #[serde(default)]
    pub in_doubt: bool,
    #[serde(default)]
    pub in_handover: bool,
    #[serde(default)]
    pub gives_notice: bool,
}

impl Contents {
    pub fn encode(&self, key: &Key) -> Option<[u8; LENGTH]> {
        let mut out = Cursor::new([b' '; LENGTH]);
        serde_json::to_writer(&mut out, self).ok()?;
        let tag = key.sign(&out.get_ref()[..out.position() as usize]);
        writeln!(out, "\n{:032x}", u128::from_be_bytes(tag)).ok()?;
        Some(out.into_inner())
    }

    /// Nothing, unless the file is whole, of this version, and signed with `key`.
    pub fn decode(bytes: &[u8], key: &Key) -> Option<Self> {
        let (json, tag) = str::from_utf8(bytes).ok()?.split_once('\n')?;
        let tag = u128::from_str_radix(tag.trim_end(), 16).ok()?;
        let is_signed = key.verifies(json.as_bytes(), &tag.to_be_bytes());
        let contents: Self = serde_json::from_str(json).ok().filter(|_| is_signed)?;
        (contents.version == VERSION).then_some(contents)
    }
}

impl StoredTime {
    pub fn new(relay: &Relay<Cpu>) -> Self {
        let (origin, promise, map) = (relay.origin, relay.promise, relay.promise.map);
        Self {
            timeline: origin.timeline,
            root: origin.root.0,
            term: origin.term,
            election: origin.election,
            depth: relay.depth,
            confirmed: promise.confirmed.nanos(),
            lease_end: promise.lease_end.nanos(),
            expires: promise.expires.nanos(),
            at: map.at.nanos(),
            bound: [map.bound.earliest, map.bound.latest].map(Time::nanos),
            rates: [map.slowest.0, map.fastest.0, map.ramp.0],
            estimate: map.estimate.since(map.bound.earliest),
            estimated_rate: map.rate,
            allowance: [promise.allowance.rate, promise.allowance.ramp].map(|it| it.0 as u32),
            clock: relay.clock,
            in_doubt: relay.is_in_doubt,
            in_handover: relay.is_in_handover,
            gives_notice: relay.gives_notice,
        }
    }

    /// Nothing, unless its map is well formed.
    pub fn relay(&self) -> Option<Relay<Cpu>> {
        let ([earliest, latest], [slowest, fastest, ramp]) =
            (self.bound.map(Time::new), self.rates.map(Rate));
        let map = ClockMap {
            at: Time::new(self.at),
            bound: Interval { earliest, latest },
            slowest,
            fastest,
            ramp,
            estimate: FineTime::from(earliest).plus(self.estimate),
            rate: self.estimated_rate,
        };
        let [rate, ramp] = self.allowance.map(|it| Rate(it.into()));
        let promise = Promise {
            map: map.checked()?,
            confirmed: Time::new(self.confirmed),
            lease_end: Time::new(self.lease_end),
            expires: Time::new(self.expires),
            allowance: Allowance { rate, ramp },
        };
        let origin = Origin {
            timeline: self.timeline,
            root: HostId(self.root),
            term: self.term,
            election: self.election,
        };
        Some(Relay {
            clock: self.clock,
            is_in_doubt: self.in_doubt,
            is_in_handover: self.in_handover,
            gives_notice: self.gives_notice,
            ..Relay::new(origin, self.depth, promise)
        })
    }
}
