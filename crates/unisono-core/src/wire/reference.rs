//! What references say of UTC, and what candidates say of their system clocks.

use zerocopy::little_endian::{F32, I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::base::host::HostId;
use crate::base::reference::{Reading, Refusal};
use crate::base::time::{Cluster, Interval, System, Time};

/// The most reports of references in one probe.
pub const UTC_REPORTS: usize = 3;
/// By their codes, which follow the two of a reading.
const REFUSALS: [Refusal; 7] = {
    use Refusal::*;
    [
        NoChronyd,
        Denied,
        Unsynchronized,
        Local,
        Loop,
        Refclock,
        Outdated,
    ]
};

/// One reference's word, which hosts pass on unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UtcReport {
    /// The reference.
    pub host: HostId,
    /// The timeline of its instant.
    pub timeline: u64,
    /// A reading, or when and why it had none.
    pub reading: Result<Reading<Cluster>, (Time<Cluster>, Refusal)>,
}

impl UtcReport {
    pub(crate) fn at(&self) -> Time<Cluster> {
        self.reading.map_or_else(|(at, _)| at, |it| it.at)
    }
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawUtcReport {
    host: U64,
    timeline: U64,
    at: I64,
    utc: [I64; 2],
    code: u8,
}

impl RawUtcReport {
    pub fn encode(report: &UtcReport) -> Self {
        let (utc, code) = match report.reading {
            Ok(it) => ([it.utc.earliest, it.utc.latest], it.may_leap.into()),
            Err((_, refusal)) => (Default::default(), 2 + refusal as u8),
        };
        Self {
            host: report.host.0.into(),
            timeline: report.timeline.into(),
            at: report.at().nanos().into(),
            utc: utc.map(|it| it.nanos().into()),
            code,
        }
    }

    pub fn decode(&self) -> Option<UtcReport> {
        let [earliest, latest] = self.utc.map(|it| Time::new(it.get()));
        let at = Time::new(self.at.get());
        let reading = match usize::from(self.code).checked_sub(2) {
            None if earliest > latest => return None,
            None => Ok(Reading {
                at,
                utc: Interval { earliest, latest },
                may_leap: self.code == 1,
            }),
            Some(place) => Err((at, *REFUSALS.get(place).unwrap_or(&Refusal::Unsynchronized))),
        };
        Some(UtcReport {
            host: HostId(self.host.get()),
            timeline: self.timeline.get(),
            reading,
        })
    }
}

/// A candidate's system clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SystemReport {
    /// What it read just before the probe left.
    pub system: Time<System>,
    /// Whether the sender's own reading of UTC bears that out.
    pub is_vouched_for: bool,
    /// The timeline of the next two, or 0 if the clock must not steer cluster time.
    pub timeline: u64,
    /// How far it is ahead of cluster time.
    pub ahead_ns: i64,
    /// How much faster it runs, as a ratio.
    pub rate: f32,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawSystemReport {
    system: I64,
    timeline: U64,
    ahead_ns: I64,
    rate: F32,
    is_vouched_for: u8,
}

impl RawSystemReport {
    pub fn encode(report: &SystemReport) -> Self {
        Self {
            system: report.system.nanos().into(),
            timeline: report.timeline.into(),
            ahead_ns: report.ahead_ns.into(),
            rate: report.rate.into(),
            is_vouched_for: report.is_vouched_for.into(),
        }
    }

    pub fn decode(&self) -> Option<SystemReport> {
        Some(SystemReport {
            system: Time::new(self.system.get()),
            is_vouched_for: self.is_vouched_for != 0,
            timeline: self.timeline.get(),
            ahead_ns: self.ahead_ns.get(),
            rate: Some(self.rate.get()).filter(|it| it.abs() < 1.0)?,
        })
    }
}
