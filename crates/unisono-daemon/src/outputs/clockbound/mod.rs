//! Writes the files that AWS's ClockBound clients read.
//!
//! Clients keep a record until they see a newer one, and the daemon may die at any time. So each
//! record holds by itself until it is void, and says "synchronized" for as long as a bound holds.
//! They read the real counter and the real system clock, so no skew applies here.

mod ceiling;
mod directory;
mod gate;
mod layout;
mod linear_bound;
mod served;
mod shared_file;
mod steps;
mod system;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_getres};
use unisono_client::counter::Counter;
use unisono_client::{Time, time_namespace};
use unisono_core::NoUtc;
use unisono_core::time::SECOND;
use unisono_net::clock::{Bracket, HostClock, kernel_ns};

use self::ceiling::CeilingStore;
pub use self::directory::Directory;
use self::gate::TimelineGate;
use self::layout::{Record, Segment, Version};
use self::linear_bound::LinearBound;
pub use self::steps::StepAlarm;
use self::system::{Assumptions, SystemReads, Tolerance};
use crate::fit::PUBLICATION_LEAD;
use crate::host::ThisHost;
use crate::options::ClockBoundTime;
use crate::serving::{Decision, Served};
use crate::warnings::Warnings;

const TOPIC: &str = "clockbound";
const UTC_TOPIC: &str = "clockbound utc";
const STEP_TOPIC: &str = "clockbound step";

#[derive(Debug)]
pub struct ClockBound {
    segments: [Segment; 3],
    time: ClockBoundTime,
    gate: TimelineGate,
    /// Until then the last daemon's records stand, so that clients read across a restart.
    has_written: bool,
    /// Whether the daemon keeps time on the counter that clients of version 3 read.
    has_cpu_counter: bool,
    namespace_offset_ns: i64,
    /// Without it, versions 1 and 2 stay unknown.
    system: Option<SystemVersions>,
}

#[derive(Debug)]
struct SystemVersions {
    assumptions: Assumptions,
    alarm: StepAlarm,
    previous_read: Bracket<i64>,
    /// What the present records rest on.
    tolerance: Option<Tolerance>,
}

impl ClockBound {
    /// `ceiling` is a file that outlasts a reboot.
    pub fn open(
        mut directory: Directory,
        ceiling: PathBuf,
        counter: Counter,
        (time, slew_ppm): (ClockBoundTime, Option<u32>),
    ) -> Result<Self> {
        for segment in &mut directory.segments {
            if slew_ppm.is_none() && segment.version != Version::V3 {
                segment.write(&Record::UNKNOWN);
            }
        }
        let ceiling = CeilingStore::open(ceiling, directory.was_reset)?;
        let this = Self {
            segments: directory.segments,
            time,
            gate: TimelineGate::new(directory.served, ceiling),
            has_written: false,
            has_cpu_counter: counter != Counter::MONOTONIC_RAW,
            namespace_offset_ns: time_namespace::offset_ns().unwrap_or(0),
            system: (slew_ppm.map(|ppm| SystemVersions::new(counter, ppm))).transpose()?,
        };
        if this.system.is_none() {
            tracing::warn!(
                "clients of ClockBound 1 and 2 get no time, because their time is the system clock; to serve them, state how fast that may be slewed with --clockbound-slew-ppm"
            );
        }
        if !this.has_cpu_counter {
            tracing::warn!(
                "clients of ClockBound 3 get no time, because the kernel does not keep time with the CPU counter that they read; use versions 1 or 2, or the clocksource tsc"
            );
        }
        Ok(this)
    }

    pub fn step_alarm(&self) -> Option<&StepAlarm> {
        self.system.as_ref().map(|system| &system.alarm)
    }

    /// Whether the system clock has made the records false, so that they must be written at once.
    pub fn is_outdated(&self, clock: &HostClock, warnings: &Warnings) -> bool {
        let tolerance = self.system.as_ref().and_then(|system| system.tolerance);
        let has_left = tolerance.is_some_and(|tolerance| !tolerance.allows(&clock.read_system()));
        if has_left {
            let message = format_args!(
                "the system clock was stepped, or slewed faster than --clockbound-slew-ppm states; ClockBound 1 and 2 may have been wrong from then until now"
            );
            warnings.warn(STEP_TOPIC, None, message);
        }
        has_left
    }

    /// Without time, the status turns to "unknown".
    pub fn write(&mut self, decision: &Decision, host: &ThisHost) {
        let mended = self.mend();
        // At once, since a file that is truncated in between would raise SIGBUS.
        self.write_records(decision, host);
        if let Err(error) = mended {
            host.warnings.hold(TOPIC, format!("{error:#}"));
        }
    }

    fn write_records(&mut self, decision: &Decision, host: &ThisHost) {
        let warnings = &host.warnings;
        let (clock, holdover) = (host.system.host(), &host.settings().holdover);
        let scale = clock.scale_ago(PUBLICATION_LEAD);
        let linear = match (decision.served, self.time, decision.utc) {
            (Served::Time(view), ClockBoundTime::Cluster, _) => {
                LinearBound::new(&view.cpu, scale, holdover).zip(Some(view.origin.timeline))
            }
            (_, _, Ok(utc)) => {
                LinearBound::new(&utc, scale, &holdover.for_utc()).zip(Some(Time::UTC))
            }
            (Served::Time(_), _, Err(NoUtc::Waiting)) if !self.has_written => return,
            (Served::Time(_), ..) => {
                let message = "ClockBound's status is unknown, since there is no bound to UTC; see the references in `unisono status`, or pass `--clockbound-time cluster` if its clients need no UTC";
                warnings.observe(UTC_TOPIC, None, message);
                None
            }
            _ => None,
        };
        self.has_written = true;
        let linear = linear.and_then(|(linear, timeline)| {
            let monotonic_ns = kernel_ns(ClockId::MonotonicCoarse) - self.namespace_offset_ns;
            self.gate.admit(timeline, linear, monotonic_ns, warnings)
        });
        let on_counter = linear
            .filter(|_| self.has_cpu_counter)
            .map(|linear| linear.record());
        let on_system = (self.system.as_mut()).and_then(|system| system.record(linear, clock));
        for segment in &mut self.segments {
            let record = match segment.version {
                Version::V3 => &on_counter,
                Version::V2 | Version::V1 => &on_system,
            };
            segment.write(record.as_ref().unwrap_or(&Record::UNKNOWN));
        }
    }

    /// Mends every file, and reports the first that had a fault.
    fn mend(&mut self) -> Result<()> {
        let segments = self.segments.each_mut().map(Segment::mend);
        let gate = self.gate.mend();
        segments.into_iter().chain([gate]).collect()
    }
}

impl SystemVersions {
    fn new(counter: Counter, slew_ppm: u32) -> Result<Self> {
        let tick = clock_getres(ClockId::MonotonicCoarse);
        Ok(Self {
            assumptions: Assumptions {
                slew_ppb: i64::from(slew_ppm) * 1000,
                // The kernel advances that clock by whole ticks, once a tick.
                coarse_lag_ns: 2 * (tick.tv_sec * SECOND + tick.tv_nsec),
            },
            alarm: StepAlarm::new().context("cannot watch the system clock for steps")?,
            previous_read: Bracket {
                before: counter.read(),
                value: kernel_ns(ClockId::Realtime),
                after: counter.read(),
            },
            tolerance: None,
        })
    }

    fn record(&mut self, linear: Option<LinearBound>, clock: &HostClock) -> Option<Record> {
        let reads = SystemReads {
            coarse_ns: kernel_ns(ClockId::MonotonicCoarse),
            previous: self.previous_read,
            last: clock.read_system(),
        };
        self.previous_read = reads.last;
        let (record, tolerance) =
            (linear.and_then(|linear| system::record(&linear, &reads, self.assumptions))).unzip();
        self.tolerance = tolerance;
        record
    }
}
