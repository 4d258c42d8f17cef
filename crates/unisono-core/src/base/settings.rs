//! Every tunable of the clock, with its default and its limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::pace::{Pace, Role};

use super::route::Stamps;
use super::section::{SettingError, check};
use super::time::{Rate, ms, nanos, secs};
use crate::{named_enum, section};

/// A host fits and publishes once a slice, which is this part of an epoch.
pub const SLICES_PER_EPOCH: i64 = 4;
/// The most probes in one burst.
pub const MAX_BURST: u32 = 16;
/// The most probes a second on one link.
pub(crate) const MAX_RATE: u32 = 20_000;
/// The default of `probes.kernel_rate`, and the same while a link is steady.
const KERNEL_RATE: u32 = 260;
const STEADY_KERNEL_RATE: u32 = 150;
/// Probes a second to a host that an operator pings.
const ON_DEMAND_RATE: u32 = 200;

named_enum! {
    /// Named assumptions about oscillators.
    pub enum Profile {
        /// Temperature-compensated oscillators, or a steady room and load.
        Stable = "stable",
        /// Ordinary crystals in ordinary servers.
        Server = "server",
        /// Crystals beside parts whose temperature swings quickly.
        Harsh = "harsh",
    }
}

section! {
    /// What is assumed of the oscillators, and how the root steers.
    pub struct ClockSettings {
        /// Gives the next two their values, unless they are set.
        profile: Profile = Profile::Server,
        /// How far one clock's rate may change at once.
        wander_ppm: Option<f64> = None => 0.0..=500.0,
        /// How much further it may change per second.
        ramp_ppb_per_s: Option<f64> = None => 0.0..=10_000.0,
        /// How far one counter may be from its nominal rate. Only UTC and links with a long round trip rely on it.
        max_drift_ppm: f64 = 200.0 => 1.0..=2000.0,
        /// How fast the root may change the rate of cluster time.
        steer_ppb_per_s: f64 = 10.0 => 0.0..=1000.0,
        /// How much faster or slower than its goal cluster time may run.
        max_steer_ppm: f64 = 20.0 => 0.0..=500.0,
    }
}

/// The assumption about two clocks: their relative rate changes by at most `step + ramp × Δt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wander {
    /// The change allowed at once.
    pub step: Rate,
    /// The further change allowed per second.
    pub ramp: Rate,
}

impl ClockSettings {
    /// The wander of one clock, in ppm, and its ramp, in ppb per second.
    pub fn assumed(&self) -> (f64, f64) {
        let (wander, ramp) = match self.profile {
            Profile::Stable => (0.2, 2.0),
            Profile::Server => (1.0, 10.0),
            Profile::Harsh => (5.0, 200.0),
        };
        (
            self.wander_ppm.unwrap_or(wander),
            self.ramp_ppb_per_s.unwrap_or(ramp),
        )
    }

    /// How fast the root may change its rate, per second.
    pub fn steering_ramp(&self) -> Rate {
        Rate::from_ppm(self.steer_ppb_per_s / 1e3)
    }

    /// How far the rates of two counters may differ. Either may be the one that measures the other.
    pub(crate) fn drift_between_two(&self) -> Rate {
        Rate::from_ppm(2.0 * self.max_drift_ppm / (1.0 - self.max_drift_ppm * 1e-6))
    }

    /// The assumption for a pair of clocks, which may wander in opposite directions.
    pub fn wander_between_two(&self) -> Wander {
        let (wander, ramp) = self.assumed();
        Wander {
            step: Rate::from_ppm(2.0 * wander),
            ramp: Rate::from_ppm(2.0 * ramp / 1e3),
        }
    }
}

named_enum! {
    /// How an RDMA link with hardware stamps is probed.
    pub enum Mode {
        /// Datagrams in both directions.
        TwoWay = "two-way",
        /// The child sends datagrams and reliable probes. The parent only reports their arrival.
        OneSided = "one-sided",
        /// Two-way, with reliable probes beside it to measure `rc_compensation_ns`.
        Calibrate = "calibrate",
    }
}

section! {
    /// How often links are probed, and how far stamps are trusted.
    pub struct ProbeSettings {
        /// Probes a second, each way, to the parent.
        rate: u32 = 1000,
        /// The same to the backup parent.
        backup_rate: u32 = 64,
        /// The same to one other host after another, to measure all pairs. 0 turns the sweep off.
        sweep_rate: u32 = 0,
        /// Probes sent back to back.
        burst: u32 = 4 => 1..=MAX_BURST,
        /// `rate` with kernel stamps. The default is 260, and 150 while the fit is steady, or two bursts an epoch if that is more.
        kernel_rate: Option<u32> = None,
        /// The burst at that rate. The default is 5, or less if that rate cannot fill two such bursts an epoch.
        kernel_burst: Option<u32> = None => 1..=MAX_BURST,
        /// How RDMA links are probed.
        mode: Mode = Mode::TwoWay,
        /// How much longer an acknowledgement takes than a datagram. It moves only the estimate.
        rc_compensation_ns: i32 = 0 => -100_000..=100_000,
        /// How far a hardware stamp may be on the wrong side of its event.
        hardware_slack_ns: u32 = 50 => 0..=10_000_000,
        /// The same for a kernel stamp.
        kernel_slack_ns: u32 = 50 => 0..=10_000_000,
        /// The same for a clock read by the daemon.
        user_slack_ns: u32 = 0 => 0..=10_000_000,
    }
}

impl ProbeSettings {
    /// The allowance for one stamp of this kind.
    pub fn slack(&self, stamps: Stamps) -> u32 {
        match stamps {
            Stamps::Hardware => self.hardware_slack_ns,
            Stamps::Kernel => self.kernel_slack_ns,
            Stamps::User => self.user_slack_ns,
        }
    }
}

section! {
    /// The estimator's windows.
    pub struct EstimatorSettings {
        /// The stretch of time that one hull covers.
        #[serde(with = "humantime_serde")]
        epoch: Duration = ms(500) => ms(20)..=secs(10),
        /// How long an edge is probed before it is used.
        #[serde(with = "humantime_serde")]
        warm_up: Duration = secs(1) => ms(0)..=secs(600),
        /// The longest window. It is rounded down to a power of two of epochs.
        #[serde(with = "humantime_serde")]
        longest_window: Duration = secs(16) => 2 * epoch..=1024 * epoch,
    }
}

impl EstimatorSettings {
    /// Nanoseconds between fits.
    pub fn slice(&self) -> i64 {
        nanos(self.epoch) / SLICES_PER_EPOCH
    }
}

section! {
    /// How the adapter's counter is tied to the CPU's.
    pub struct AdapterSettings {
        /// The time between reads of the adapter's counter.
        #[serde(with = "humantime_serde")]
        read_interval: Duration = ms(1),
        /// The share of reads that is dropped for taking longest.
        drop_widest: f64 = 0.2 => 0.0..=0.9,
    }
}

section! {
    /// How long and how wide a host serves time without news from the root.
    pub struct HoldoverSettings {
        /// The age of its evidence at which a host reports holdover.
        #[serde(with = "humantime_serde")]
        after: Duration = secs(2),
        /// The age at which reads fail.
        #[serde(with = "humantime_serde")]
        max_age: Duration = secs(60),
        /// The half-width at which reads fail.
        #[serde(with = "humantime_serde")]
        max_bound: Duration = ms(50) => Duration::from_nanos(100)..=secs(10),
    }
}

impl HoldoverSettings {
    /// The same for UTC, whose bound is as wide as the references make it.
    pub fn for_utc(&self) -> Self {
        Self {
            max_bound: Duration::MAX,
            ..self.clone()
        }
    }
}

section! {
    /// How another host takes over from a root that fails.
    pub struct FailoverSettings {
        /// How many hosts may become the root: 1, 3 or 5. Small clusters have fewer. The default is 5, of which 3 found the cluster.
        candidates: Option<u32> = None,
        /// How long a majority's confirmation holds. The default is an epoch and a half.
        #[serde(with = "humantime_serde")]
        lease: Option<Duration> = None,
        /// How long candidates wait for a silent root. The default is an epoch and a half.
        #[serde(with = "humantime_serde")]
        election_timeout: Option<Duration> = None,
        /// How fast a successor may move cluster time, and so how fast bounds grow past a lease.
        allowance_ppm: f64 = 2.0 => 0.01..=1000.0,
        /// How fast that rate may itself grow.
        allowance_ppb_per_s: f64 = 1500.0 => 1.0..=100_000.0,
    }
}

/// How far later roots may move cluster time: `rate × s + ramp × s² / 2`, `s` after the lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    /// The linear part.
    pub rate: Rate,
    /// The quadratic part, per second.
    pub ramp: Rate,
}

impl FailoverSettings {
    /// What every promise leaves to later roots.
    pub fn allowance(&self) -> Allowance {
        Allowance {
            rate: Rate::from_ppm(self.allowance_ppm),
            ramp: Rate::from_ppm(self.allowance_ppb_per_s / 1e3),
        }
    }
}

named_enum! {
    /// The shape of the overlay.
    pub enum Shape {
        /// A star for a small cluster, and wide tiers for a large one.
        Auto = "auto",
        /// Every host follows the root.
        Star = "star",
        /// A tree of a given degree.
        Tree = "tree",
        /// A tree with extra edges, whose loops correct the estimates.
        Mesh = "mesh",
    }
}

section! {
    /// Who follows whom.
    pub struct LayoutSettings {
        /// The shape.
        shape: Shape = Shape::Auto,
        /// Children per host. The default depends on the shape.
        degree: Option<u32> = None => 1..=1024,
        /// Extra neighbors per host in a mesh. Odd numbers are rounded up.
        mesh_edges: u32 = 4 => 1..=32,
    }
}

/// All the tunables that the core acts on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Settings {
    pub layout: LayoutSettings,
    pub clock: ClockSettings,
    pub probes: ProbeSettings,
    pub estimator: EstimatorSettings,
    pub adapter: AdapterSettings,
    pub holdover: HoldoverSettings,
    pub failover: FailoverSettings,
}

impl Settings {
    /// The pace of a link with this role and these stamps.
    pub(crate) fn pace(&self, role: Role, stamps: Option<Stamps>) -> Pace {
        let probes = &self.probes;
        match role {
            Role::Primary if stamps == Some(Stamps::Kernel) => {
                Pace::new(self.kernel_rate(), self.kernel_burst())
            }
            Role::Primary => Pace::new(probes.rate, probes.burst),
            Role::Backup => Pace::new(probes.backup_rate, probes.burst),
            Role::OnDemand => Pace::new(ON_DEMAND_RATE.min(probes.rate), probes.burst),
            Role::Sweep => Pace::new(probes.sweep_rate, probes.burst),
        }
    }

    /// The same while the link's fit is steady. Only kernel stamps cost enough to be worth sparing.
    pub(crate) fn steady_pace(&self, role: Role, stamps: Option<Stamps>) -> Pace {
        match (role, stamps) {
            (Role::Primary, Some(Stamps::Kernel)) => {
                Pace::new(self.steady_kernel_rate(), self.kernel_burst())
            }
            _ => self.pace(role, stamps),
        }
    }

    fn kernel_rate(&self) -> u32 {
        self.kernel_rate_or(KERNEL_RATE)
    }

    pub(crate) fn steady_kernel_rate(&self) -> u32 {
        self.kernel_rate_or(STEADY_KERNEL_RATE)
    }

    fn kernel_rate_or(&self, default: u32) -> u32 {
        let least = self.least_rate(self.kernel_burst());
        self.probes.kernel_rate.unwrap_or(least.max(default))
    }

    /// With kernel stamps the first two probes of a burst meet cold caches, and are of little use.
    /// The others share most of their noise, so more than three of them gain little.
    fn kernel_burst(&self) -> u32 {
        let rate = self.probes.kernel_rate.unwrap_or(MAX_RATE);
        let longest = (2..=5).rfind(|&burst| self.least_rate(burst) <= rate);
        self.probes.kernel_burst.or(longest).unwrap_or(1)
    }

    /// A link needs two bursts in every epoch to stay confirmed.
    fn least_rate(&self, burst: u32) -> u32 {
        (2.0 * f64::from(burst) / self.estimator.epoch.as_secs_f64()).ceil() as u32
    }

    /// The lease, in nanoseconds.
    pub fn lease(&self) -> i64 {
        nanos(self.failover.lease.unwrap_or(self.estimator.epoch * 3 / 2))
    }

    /// The election timeout, in nanoseconds.
    pub fn election_timeout(&self) -> i64 {
        let default = self.estimator.epoch * 3 / 2;
        nanos(self.failover.election_timeout.unwrap_or(default))
    }

    /// The same in slices.
    pub(crate) fn election_ticks(&self) -> usize {
        (self.election_timeout() / self.estimator.slice()) as usize
    }

    /// Names the first setting that is out of range.
    pub fn validate(&self) -> Result<(), SettingError> {
        let (probes, holdover, failover) = (&self.probes, &self.holdover, &self.failover);
        for (table, checked) in [
            ("layout", self.layout.check_ranges()),
            ("clock", self.clock.check_ranges()),
            ("estimator", self.estimator.check_ranges()),
            ("probes", probes.check_ranges()),
            ("adapter", self.adapter.check_ranges()),
            ("failover", failover.check_ranges()),
            ("holdover", holdover.check_ranges()),
        ] {
            checked.map_err(|error| error.within(table))?;
        }
        if let Some(count) = failover.candidates.filter(|it| ![1, 3, 5].contains(it)) {
            return Err(SettingError {
                key: "failover.candidates".into(),
                value: count.to_string(),
                expected: "1, 3 or 5".into(),
            });
        }

        // The other ranges depend on the epoch.
        let (epoch, least) = (self.estimator.epoch, self.least_rate(probes.burst));
        check("probes.rate", probes.rate, least..=MAX_RATE)?;
        check("probes.backup_rate", probes.backup_rate, least..=MAX_RATE)?;
        let rates = self.least_rate(self.kernel_burst())..=MAX_RATE;
        check("probes.kernel_rate", probes.kernel_rate, rates)?;
        if probes.sweep_rate != 0 {
            // A turn of the sweep must hold some bursts, however long an epoch is.
            let rates = least.max(4 * probes.burst)..=MAX_RATE;
            check("probes.sweep_rate", probes.sweep_rate, rates)?;
        }
        let spans = Duration::from_micros(100)..=epoch / 8;
        check("adapter.read_interval", self.adapter.read_interval, spans)?;
        check("failover.lease", failover.lease, epoch..=secs(60))?;
        let timeout = failover.election_timeout;
        check("failover.election_timeout", timeout, epoch..=secs(60))?;
        check("holdover.after", holdover.after, epoch..=secs(3600))?;
        // Further off than this, the ramp takes the rate past what a map can express.
        let longest = secs((3e6 / self.clock.assumed().1).min(3600.0) as u64);
        check(
            "holdover.max_age",
            holdover.max_age,
            holdover.after..=longest,
        )
    }
}
