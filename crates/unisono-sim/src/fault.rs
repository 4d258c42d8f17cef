//! Things that go wrong at a set time.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use unisono_core::section::{SettingError, check};
use unisono_core::settings::Settings;
use unisono_core::time::{SECOND, ms, nanos, secs};
use unisono_core::{Flow, named_enum};

/// A host counts as healthy again this long after its fault.
const RECOVERY: i64 = 5 * SECOND;

named_enum! {
    /// What befalls the hosts of a fault.
    pub enum FaultKind {
        /// Their daemons die, and start again afterwards. Their pages stay readable.
        Crash = "crash",
        /// The same, but their pages are lost. Their disks are not.
        Reboot = "reboot",
        /// Their daemons die, and start again with nothing that they had stored. Their pages stay readable.
        Wipe = "wipe",
        /// Their daemons die, and start again with `amount` times the scenario's lease and
        /// `holdover.max_age`, and its allowance divided by that.
        Reconfigure = "reconfigure",
        /// Their daemons get no CPU time.
        Stall = "stall",
        /// Their daemons run only for the first `amount` of each `period`, as under a CPU quota.
        Throttle = "throttle",
        /// Nothing passes between them and the other hosts.
        Partition = "partition",
        /// Nothing passes between any two of them. They still reach the other hosts.
        Cut = "cut",
        /// Nothing from the other hosts reaches them.
        Deaf = "deaf",
        /// Nothing from them reaches the other hosts.
        Mute = "mute",
        /// `amount` of the packets to and from them are lost.
        Loss = "loss",
        /// Packets to them take `amount` nanoseconds longer.
        Delay = "delay",
        /// They get no transmit stamps.
        NoStamps = "no_stamps",
        /// Their CPU counters jump by `amount` nanoseconds, which breaks an assumption.
        CpuStep = "cpu_step",
        /// Their adapters' counters do.
        AdapterStep = "adapter_step",
        /// Their system clocks do.
        SystemStep = "system_step",
        /// The flows that they send are hashed anew, so that any may move to another spine.
        Rehash = "rehash",
        /// `spine` silently loses `amount` of the packets that they send through it.
        SpineLoss = "spine_loss",
        /// The packets that they send through `spine` take `amount` nanoseconds longer.
        SpineDelay = "spine_delay",
        /// `spine` fails, and the switches move its flows to the others. It takes no hosts.
        SpineDown = "spine_down",
        /// A firewall drops what they send on any flow but the first.
        Firewall = "firewall",
    }
}

/// One fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// What happens.
    pub kind: FaultKind,
    /// To whom, counting from 0, the preferred root. A fault of the fabric may name none, which means all.
    #[serde(default)]
    pub hosts: Vec<usize>,
    /// Which spine, counting from 0, for the kinds that say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spine: Option<usize>,
    /// The period of a throttle.
    #[serde(
        default,
        with = "humantime_serde",
        skip_serializing_if = "Option::is_none"
    )]
    pub period: Option<Duration>,
    /// When it begins.
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    /// How long it lasts. Without this, to the end.
    #[serde(default, with = "humantime_serde")]
    pub lasts: Option<Duration>,
    /// How much, for the kinds that say so.
    #[serde(default)]
    pub amount: f64,
}

impl Fault {
    pub(crate) fn validate(
        &self,
        nodes: usize,
        (spines, rack_size): (usize, usize),
        duration: Duration,
    ) -> Result<(), SettingError> {
        use FaultKind::*;
        let kind = self.kind;
        let wrong = |key: &str, value: String, expected: String| {
            let key = key.into();
            Err(SettingError {
                key,
                value,
                expected,
            })
        };
        let unused = |key, value| wrong(key, value, format!("left out of a {kind}"));
        match kind {
            SpineDown if !self.hosts.is_empty() => unused("hosts", format!("{:?}", self.hosts)),
            Rehash | SpineLoss | SpineDelay | SpineDown if nodes <= rack_size => {
                let expected = "another, unless `nodes` is over `fabric.rack_size`: within a rack no packet crosses a spine";
                wrong("kind", kind.to_string(), expected.into())
            }
            Rehash | SpineLoss | SpineDelay | SpineDown | Firewall => Ok(()),
            _ => check("hosts.length", self.hosts.len(), 1..=nodes),
        }?;
        match (kind, self.spine) {
            (SpineLoss | SpineDelay | SpineDown, None) => {
                wrong("spine", "missing".into(), format!("given for a {kind}"))
            }
            (SpineLoss | SpineDelay | SpineDown, spine) => check("spine", spine, 0..=spines - 1),
            (_, spine) => spine.map_or(Ok(()), |spine| unused("spine", spine.to_string())),
        }?;
        match (kind, self.period) {
            (Throttle, None) => wrong("period", "missing".into(), format!("given for a {kind}")),
            (Throttle, period) => check("period", period, ms(1)..=secs(60)),
            (_, period) => period.map_or(Ok(()), |period| unused("period", format!("{period:?}"))),
        }?;
        self.hosts
            .iter()
            .try_for_each(|&host| check("hosts", host, 0..=nodes - 1))?;
        check("at", self.at, Duration::ZERO..=duration)?;
        let range = match kind {
            Loss | SpineLoss | Throttle => 0.001..=1.0,
            Reconfigure => 0.1..=10.0,
            Delay | SpineDelay => 1.0..=1e9,
            CpuStep | AdapterStep | SystemStep => -1e13..=1e13,
            _ if self.amount == 0.0 => return Ok(()),
            _ => return unused("amount", self.amount.to_string()),
        };
        check("amount", self.amount, range)
    }

    /// The settings that a `reconfigure` gives.
    pub(crate) fn reconfigured(&self, settings: &Settings) -> Settings {
        let (lease, mut new) = (
            Duration::from_nanos(settings.lease() as u64),
            settings.clone(),
        );
        new.failover.lease = Some(lease.mul_f64(self.amount).max(new.estimator.epoch));
        new.holdover.max_age = new.holdover.max_age.mul_f64(self.amount);
        new.failover.allowance_ppm /= self.amount;
        new.failover.allowance_ppb_per_s /= self.amount;
        new
    }

    pub(crate) fn begins(&self) -> i64 {
        nanos(self.at)
    }

    pub(crate) fn ends(&self) -> i64 {
        self.begins()
            .saturating_add(self.lasts.map_or(i64::MAX, nanos))
    }

    /// Whether the host suffers from it at `now`, or may not have recovered yet.
    pub(crate) fn sickens(&self, host: usize, now: i64) -> bool {
        self.hits(host) && (self.begins()..self.ends().saturating_add(RECOVERY)).contains(&now)
    }

    pub(crate) fn hits(&self, host: usize) -> bool {
        self.hosts.is_empty() || self.hosts.contains(&host)
    }
}

/// The faults in force.
#[derive(Debug, Default)]
pub(crate) struct Active(pub Vec<Fault>);

impl Active {
    pub fn any(&self, kind: FaultKind, host: usize) -> bool {
        self.0
            .iter()
            .any(|fault| fault.kind == kind && fault.hits(host))
    }

    /// For how long from `now` a throttle keeps the host's daemon from running, if one does.
    pub fn throttled_for(&self, host: usize, now: i64) -> Option<i64> {
        let throttles =
            (self.0.iter()).filter(|it| it.kind == FaultKind::Throttle && it.hits(host));
        let wait = |fault: &Fault| {
            let period = nanos(fault.period?);
            let phase = (now - fault.begins()) % period;
            (phase as f64 >= fault.amount * period as f64).then_some(period - phase)
        };
        throttles.filter_map(wait).max()
    }

    pub fn is_down(&self, spine: usize) -> bool {
        (self.0.iter())
            .any(|fault| (fault.kind, fault.spine) == (FaultKind::SpineDown, Some(spine)))
    }

    /// What the switches mix into the hash of a host's flows.
    pub fn hash_seed(&self, from: usize) -> u64 {
        let rehashes = (self.0.iter()).filter(|it| it.kind == FaultKind::Rehash && it.hits(from));
        rehashes.fold(0, |seed, it| {
            seed ^ Rng::with_seed(it.begins() as u64).u64(..)
        })
    }

    /// The share of a flow's packets that get through, and their extra delay.
    pub fn passage(&self, from: usize, to: usize, flow: Flow, spine: Option<usize>) -> (f64, f64) {
        self.0.iter().fold((1.0, 0.0), |(share, delay), fault| {
            match (fault.kind, fault.hits(from), fault.hits(to)) {
                (FaultKind::Partition | FaultKind::Mute, true, false)
                | (FaultKind::Cut, true, true)
                | (FaultKind::Partition | FaultKind::Deaf, false, true) => (0.0, delay),
                (FaultKind::Loss, true, _) | (FaultKind::Loss, _, true) => {
                    (share * (1.0 - fault.amount), delay)
                }
                (FaultKind::SpineLoss, true, _) if fault.spine == spine => {
                    (share * (1.0 - fault.amount), delay)
                }
                (FaultKind::SpineDelay, true, _) if fault.spine == spine => {
                    (share, delay + fault.amount)
                }
                (FaultKind::SpineDown, ..) if fault.spine == spine => (0.0, delay),
                (FaultKind::Firewall, true, _) if flow != Flow::FIRST => (0.0, delay),
                (FaultKind::Delay, _, true) => (share, delay + fault.amount),
                _ => (share, delay),
            }
        })
    }
}
