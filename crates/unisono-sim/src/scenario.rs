//! What to simulate, and what must come of it.

use std::time::Duration;

use unisono_core::roster::MAX_HOSTS;
use unisono_core::route::Stamps;
use unisono_core::section;
use unisono_core::settings::{SettingError, Settings, check};

use crate::Fault;

/// The version of the scenario format.
pub const VERSION: u32 = 1;

macro_rules! built_in {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),+] };
}

/// The built-in scenarios: each one's name and text.
pub const BUILT_IN: &[(&str, &str)] = &built_in![
    "datacenter",
    "wandering",
    "loaded",
    "asymmetric",
    "thermal",
    "kernel"
];

/// Why a scenario makes no sense.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScenarioError {
    /// It is not TOML, or has an unknown key or a wrong type.
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    /// A value is out of range.
    #[error(transparent)]
    Value(#[from] SettingError),
}

section! {
    /// Every oscillator. Each draws its own values within these.
    pub struct Oscillators {
        /// The largest drift, either way.
        drift_ppm: f64 = 30.0,
        /// The random walk of the rate, per square root of a second.
        walk_ppb: f64 = 1.0,
        /// The slope of a temperature ramp.
        ramp_ppb_per_s: f64 = 0.0,
        /// How long a ramp runs before it turns round.
        #[serde(with = "humantime_serde")]
        ramp_time: Duration = Duration::from_secs(30),
        /// The rate jumps back and forth by this much.
        jump_ppm: f64 = 0.0,
        /// The mean time between jumps.
        #[serde(with = "humantime_serde")]
        jump_time: Duration = Duration::from_secs(2),
    }
}

section! {
    /// How packets are stamped.
    pub struct Stamping {
        /// `hardware` stamps are on an adapter's counter; the others are on the CPU's.
        kind: Stamps = Stamps::Hardware,
        /// The standard deviation of a stamp.
        noise_ns: f64 = 2.0,
        /// The frequency of the adapter's counter.
        counter_khz: u64 = 1_000_000,
        /// Its width. Each counter starts less than the run's length before a wrap.
        counter_bits: u32 = 48,
        /// The least time that a read of it takes, each way.
        pcie_ns: f64 = 300.0,
        /// The mean of an exponential on top of that.
        pcie_jitter_ns: f64 = 30.0,
        /// The most by which a host's two ways differ.
        pcie_asymmetry_ns: f64 = 0.0,
        /// The least time between a software stamp and the wire.
        stack_ns: f64 = 0.0,
        /// The mean of an exponential on top of that.
        stack_jitter_ns: f64 = 0.0,
        /// The longest that a transmit stamp takes to reach the daemon.
        #[serde(with = "humantime_serde")]
        late: Duration = Duration::ZERO,
        /// The share of transmit stamps that never do.
        loss: f64 = 0.0,
    }
}

section! {
    /// A Clos fabric: racks of hosts under leaf switches, every leaf joined to every spine.
    pub struct Network {
        /// The least delay within a rack.
        delay_ns: f64 = 2000.0,
        /// The mean of an exponential on top of that, for each packet.
        jitter_ns: f64 = 500.0,
        /// Hosts under one leaf.
        rack_size: usize = 32,
        /// Whether the layout is told the racks.
        label_racks: bool = false,
        /// Spine switches. Each direction of a pair of hosts hashes to one.
        spines: usize = 8,
        /// What the way through a spine adds.
        spine_ns: f64 = 0.0,
        /// The most by which cables to spines differ in length.
        cable_spread_ns: f64 = 0.0,
        /// The rate of hosts' links.
        host_gbps: f64 = 200.0,
        /// The rate of spines' links.
        spine_gbps: f64 = 400.0,
        /// The share of time that other traffic keeps each switch port busy.
        load: f64 = 0.0,
        /// The standard deviation of the difference between each cable's two directions.
        link_asymmetry_ns: f64 = 0.0,
        /// The same for each pair of hosts, independently.
        pair_asymmetry_ns: f64 = 0.0,
        /// The share of packets lost.
        loss: f64 = 0.0,
        /// The share of packets delivered a second time, up to 50 ms later.
        duplication: f64 = 0.0,
    }
}

section! {
    /// The most that the run may show.
    pub struct Limits {
        /// Broken promises.
        violations: u64 = 0,
        /// The 99th percentile of the stamp clock's error.
        p99_error_ns: Option<f64> = None,
        /// Its root mean square.
        rms_error_ns: Option<f64> = None,
        /// The median half-width.
        median_bound_ns: Option<f64> = None,
    }
}

section! {
    /// A whole scenario. The defaults are those of `datacenter`.
    pub struct Scenario {
        /// The version of the format.
        version: u32 = VERSION,
        /// Hosts.
        nodes: usize = 100,
        /// Decides every random draw.
        seed: u64 = 1,
        /// The simulated time.
        #[serde(with = "humantime_serde")]
        duration: Duration = Duration::from_secs(8),
        /// Errors and bounds count after this. The promise is checked from the start.
        #[serde(with = "humantime_serde")]
        warm_up: Duration = Duration::from_secs(4),
        /// The oscillators.
        oscillators: Oscillators = Oscillators::default(),
        /// The stamps.
        stamps: Stamping = Stamping::default(),
        /// The fabric.
        fabric: Network = Network::default(),
        /// What goes wrong, and when.
        faults: Vec<Fault> = Vec::new(),
        /// What must come of it.
        limits: Limits = Limits::default(),
        /// The daemons' settings, as in their configuration file.
        settings: Settings = Settings::default(),
    }
}

impl Scenario {
    /// Reads a scenario file. [`validate`](Self::validate) comes after any overrides.
    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        Ok(toml::from_str(text)?)
    }

    /// The built-in scenario of this name.
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Self::parse(text).ok()
    }

    /// Names the first key whose value makes no sense.
    pub fn validate(&self) -> Result<(), SettingError> {
        let (ms, secs) = (Duration::from_millis, Duration::from_secs);
        let Self {
            oscillators,
            stamps,
            fabric,
            limits,
            ..
        } = self;
        check("version", self.version, VERSION..=VERSION)?;
        check("nodes", self.nodes, 2..=MAX_HOSTS)?;
        check("duration", self.duration, secs(1)..=secs(3600))?;
        check("warm_up", self.warm_up, ms(0)..=self.duration - ms(100))?;

        check("oscillators.drift_ppm", oscillators.drift_ppm, 0.0..=2000.0)?;
        check("oscillators.walk_ppb", oscillators.walk_ppb, 0.0..=10_000.0)?;
        check(
            "oscillators.ramp_ppb_per_s",
            oscillators.ramp_ppb_per_s,
            0.0..=10_000.0,
        )?;
        check(
            "oscillators.ramp_time",
            oscillators.ramp_time,
            ms(100)..=secs(600),
        )?;
        check("oscillators.jump_ppm", oscillators.jump_ppm, 0.0..=2000.0)?;
        check(
            "oscillators.jump_time",
            oscillators.jump_time,
            ms(20)..=secs(3600),
        )?;

        check("stamps.counter_khz", stamps.counter_khz, 1000..=10_000_000)?;
        // A stamp must be read within half a wrap: leave four seconds for the whole of one.
        check(
            "stamps.counter_bits",
            stamps.counter_bits,
            (stamps.counter_khz * 4000).ilog2() + 1..=64,
        )?;
        check("stamps.late", stamps.late, ms(0)..=secs(1))?;
        check(
            "stamps.pcie_asymmetry_ns",
            stamps.pcie_asymmetry_ns,
            0.0..=stamps.pcie_ns.max(0.0),
        )?;

        check("fabric.rack_size", fabric.rack_size, 1..=MAX_HOSTS)?;
        check("fabric.spines", fabric.spines, 1..=1024)?;
        check("fabric.host_gbps", fabric.host_gbps, 0.1..=10_000.0)?;
        check("fabric.spine_gbps", fabric.spine_gbps, 0.1..=10_000.0)?;
        check("fabric.load", fabric.load, 0.0..=0.99)?;
        for (key, share) in [
            ("stamps.loss", stamps.loss),
            ("fabric.loss", fabric.loss),
            ("fabric.duplication", fabric.duplication),
        ] {
            check(key, share, 0.0..=1.0)?;
        }
        for (key, nanos) in [
            ("stamps.noise_ns", stamps.noise_ns),
            ("stamps.pcie_ns", stamps.pcie_ns),
            ("stamps.pcie_jitter_ns", stamps.pcie_jitter_ns),
            ("stamps.stack_ns", stamps.stack_ns),
            ("stamps.stack_jitter_ns", stamps.stack_jitter_ns),
            ("fabric.delay_ns", fabric.delay_ns),
            ("fabric.jitter_ns", fabric.jitter_ns),
            ("fabric.spine_ns", fabric.spine_ns),
            ("fabric.cable_spread_ns", fabric.cable_spread_ns),
            ("fabric.link_asymmetry_ns", fabric.link_asymmetry_ns),
            ("fabric.pair_asymmetry_ns", fabric.pair_asymmetry_ns),
            ("limits.p99_error_ns", limits.p99_error_ns.unwrap_or(0.0)),
            ("limits.rms_error_ns", limits.rms_error_ns.unwrap_or(0.0)),
            (
                "limits.median_bound_ns",
                limits.median_bound_ns.unwrap_or(0.0),
            ),
        ] {
            check(key, nanos, 0.0..=1e7)?;
        }

        let within = |table: String| {
            move |error: SettingError| SettingError {
                key: format!("{table}.{}", error.key),
                ..error
            }
        };
        for (index, fault) in self.faults.iter().enumerate() {
            fault
                .validate(self.nodes, self.duration)
                .map_err(within(format!("faults[{index}]")))?;
        }
        self.settings.validate().map_err(within("settings".into()))
    }
}
