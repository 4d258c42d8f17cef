//! What to simulate, and what must come of it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use unisono_core::layout::Member;
use unisono_core::roster::{MAX_HOSTS, Roster, RosterError};
use unisono_core::route::{PortId, Stamps};
use unisono_core::section::SettingError;
use unisono_core::settings::Settings;
use unisono_core::time::{ms, secs};
use unisono_core::{Key, section};

use crate::draw::exponential;
use crate::{Fault, FaultKind};

/// The version of the scenario format.
pub const VERSION: u32 = 1;

const NANOS: RangeInclusive<f64> = 0.0..=1e7;
const SHARE: RangeInclusive<f64> = 0.0..=1.0;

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
    "late-stamps",
    "kernel"
];

section! {
    /// Every oscillator. Each draws its own values within these.
    pub struct Oscillators {
        /// The largest drift, either way.
        drift_ppm: f64 = 30.0 => 0.0..=2000.0,
        /// How far each system clock starts from the truth, either way.
        system_spread_ns: f64 = 1e9 => 0.0..=1e15,
        /// The random walk of the rate, per square root of a second.
        walk_ppb: f64 = 1.0 => 0.0..=10_000.0,
        /// The slope of a temperature ramp.
        ramp_ppb_per_s: f64 = 0.0 => 0.0..=10_000.0,
        /// How long a ramp runs before it turns round.
        #[serde(with = "humantime_serde")]
        ramp_time: Duration = secs(30) => ms(100)..=secs(600),
        /// The rate jumps back and forth by this much.
        jump_ppm: f64 = 0.0 => 0.0..=2000.0,
        /// The mean time between jumps.
        #[serde(with = "humantime_serde")]
        jump_time: Duration = secs(2) => ms(20)..=secs(3600),
    }
}

section! {
    /// How packets are stamped.
    pub struct Stamping {
        /// `hardware` stamps are on an adapter's counter; the others are on the CPU's.
        kind: Stamps = Stamps::Hardware,
        /// The standard deviation of a stamp.
        noise_ns: f64 = 2.0 => NANOS,
        /// The frequency of the adapter's counter.
        counter_khz: u64 = 1_000_000 => 1000..=10_000_000,
        /// Its width. Each counter starts less than the run's length before a wrap. A stamp must be
        /// read within half a wrap, so a whole one must take four seconds at least.
        counter_bits: u32 = 48 => (counter_khz * 4000).ilog2() + 1..=64,
        /// The least time that a read of it takes, each way.
        pcie_ns: f64 = 300.0 => NANOS,
        /// The mean of an exponential on top of that.
        pcie_jitter_ns: f64 = 30.0 => NANOS,
        /// The most by which a host's two ways differ.
        pcie_asymmetry_ns: f64 = 0.0 => 0.0..=pcie_ns,
        /// The least time between a software stamp and the wire.
        stack_ns: f64 = 0.0 => NANOS,
        /// The mean of an exponential on top of that.
        stack_jitter_ns: f64 = 0.0 => NANOS,
        /// The share of send stamps that are late, although their packets are not.
        send_stall_share: f64 = 0.0 => SHARE,
        /// The most by which they are.
        send_stall_ns: f64 = 0.0 => NANOS,
        /// The longest that a transmit stamp takes to reach the daemon.
        #[serde(with = "humantime_serde")]
        late: Duration = Duration::ZERO => ms(0)..=secs(1),
        /// The share of transmit stamps that never do.
        loss: f64 = 0.0 => SHARE,
    }
}

impl Stamping {
    /// The true times at which a packet that left at `left` was posted, and is stamped.
    pub(crate) fn of_send(&self, left: f64, port: PortId, rng: &mut Rng) -> (f64, f64) {
        // Beside an adapter's stamps, UDP has those of the kernel, which are never late.
        if self.kind == Stamps::Hardware && port == PortId::Udp {
            return (left, left);
        }
        let is_late = self.send_stall_share > 0.0 && rng.f64() < self.send_stall_share;
        let stall = if is_late {
            rng.f64() * self.send_stall_ns
        } else {
            0.0
        };
        // The doorbell crosses PCIe, and the adapter takes about as long again.
        let lag = match port {
            PortId::Udp => 0.0,
            PortId::Rdma(_) => 2.0 * self.pcie_ns + exponential(rng, self.pcie_jitter_ns),
        };
        (left - lag, left + stall)
    }
}

section! {
    /// A Clos fabric: racks of hosts under leaf switches, every leaf joined to every spine.
    pub struct Network {
        /// The least delay within a rack.
        delay_ns: f64 = 2000.0 => NANOS,
        /// The mean of an exponential on top of that, for each packet.
        jitter_ns: f64 = 500.0 => NANOS,
        /// Hosts under one leaf.
        rack_size: usize = 32 => 1..=MAX_HOSTS,
        /// Whether the layout is told the racks.
        label_racks: bool = false,
        /// Spine switches. Each direction of each flow hashes to one.
        spines: usize = 8 => 1..=1024,
        /// What the way through a spine adds.
        spine_ns: f64 = 0.0 => NANOS,
        /// The most by which cables to spines differ in length.
        cable_spread_ns: f64 = 0.0 => NANOS,
        /// The rate of hosts' links.
        host_gbps: f64 = 200.0 => 0.1..=10_000.0,
        /// The rate of spines' links.
        spine_gbps: f64 = 400.0 => 0.1..=10_000.0,
        /// The share of time that other traffic keeps each switch port busy.
        load: f64 = 0.0 => 0.0..=0.99,
        /// The standard deviation of the difference between each cable's two directions.
        link_asymmetry_ns: f64 = 0.0 => NANOS,
        /// The same for each pair of hosts, independently.
        pair_asymmetry_ns: f64 = 0.0 => NANOS,
        /// The share of packets lost.
        loss: f64 = 0.0 => SHARE,
        /// The share of packets delivered a second time, up to 50 ms later.
        duplication: f64 = 0.0 => SHARE,
    }
}

section! {
    /// The references for UTC, which are the founding candidates.
    pub struct References {
        /// The half-width of their readings. Without it they give none.
        error_ns: Option<f64> = None => 0.0..=1e9,
        /// The share of them that lie, rounded down to whole hosts.
        lying_share: f64 = 0.0 => SHARE,
        /// Each of their readings is off by up to this, either way.
        lie_ns: f64 = 0.0 => 0.0..=1e13,
    }
}

section! {
    /// The most that the run may show.
    pub struct Limits {
        /// Broken promises.
        violations: u64 = 0,
        /// The 99th percentile of the stamp clock's error.
        p99_error_ns: Option<f64> = None => NANOS,
        /// Its root mean square.
        rms_error_ns: Option<f64> = None => NANOS,
        /// The median half-width.
        median_bound_ns: Option<f64> = None => NANOS,
    }
}

section! {
    /// A whole scenario. The defaults give hardware stamps on a quiet fabric whose paths are all alike.
    pub struct Scenario {
        /// The version of the format.
        version: u32 = VERSION => VERSION..=VERSION,
        /// Hosts.
        nodes: usize = 100 => 2..=MAX_HOSTS,
        /// Makes the cluster open, and lists only so many of the first hosts. The others join.
        listed: Option<usize> = None => 1..=nodes,
        /// Decides every random draw.
        seed: u64 = 1,
        /// The simulated time.
        #[serde(with = "humantime_serde")]
        duration: Duration = secs(8) => secs(1)..=secs(3600),
        /// Errors and bounds count after this. The promise is checked from the start.
        #[serde(with = "humantime_serde")]
        warm_up: Duration = secs(4) => ms(0)..=duration - ms(100),
        /// The oscillators.
        oscillators: Oscillators = Oscillators::default(),
        /// The stamps.
        stamps: Stamping = Stamping::default(),
        /// The fabric.
        fabric: Network = Network::default(),
        /// The references.
        utc: References = References::default(),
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
    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    /// The built-in scenario of this name.
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Self::parse(text).ok()
    }

    /// The first `count` hosts.
    pub(crate) fn roster(&self, count: usize, settings: Settings) -> Result<Roster, RosterError> {
        let fabric = &self.fabric;
        let rack =
            |host: usize| (fabric.label_racks).then(|| (host / fabric.rack_size).to_string());
        let members = (0..count).map(|host| Member::new(format!("host{host}"), rack(host)));
        Roster::new(
            members.collect(),
            settings,
            Key::new("simulation", &[0; 32]),
        )
    }

    /// What a daemon's configuration holds, if it has these settings.
    pub fn configuration(&self, settings: Settings) -> Result<Arc<Roster>, RosterError> {
        let roster = self.roster(self.listed.unwrap_or(self.nodes), settings)?;
        Ok(Arc::new(roster.with_open(self.listed.is_some())))
    }

    /// Names the first key whose value makes no sense.
    pub fn validate(&self) -> Result<(), SettingError> {
        self.check_ranges()?;
        for (table, checked) in [
            ("oscillators", self.oscillators.check_ranges()),
            ("stamps", self.stamps.check_ranges()),
            ("fabric", self.fabric.check_ranges()),
            ("utc", self.utc.check_ranges()),
            ("limits", self.limits.check_ranges()),
            ("settings", self.settings.validate()),
        ] {
            checked.map_err(|error| error.within(table))?;
        }
        for (index, fault) in self.faults.iter().enumerate() {
            let fabric = (self.fabric.spines, self.fabric.rack_size);
            let checked = fault.validate(self.nodes, fabric, self.duration);
            let checked = checked.and_then(|()| match fault.kind {
                FaultKind::Reconfigure => fault.reconfigured(&self.settings).validate(),
                _ => Ok(()),
            });
            checked.map_err(|error| error.within(&format!("faults[{index}]")))?;
        }
        Ok(())
    }
}
