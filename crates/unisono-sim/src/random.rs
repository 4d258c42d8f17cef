//! Random scenarios, each decided by its seed, that push the assumptions as far as they go.

use std::time::Duration;

use fastrand::Rng;
use unisono_core::route::Stamps;
use unisono_core::settings::{FailoverSettings, Shape};

use crate::{Fault, FaultKind, Scenario};

/// Spread evenly over the decades from `low` to `high`.
fn decades(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

/// Zero half of the time.
fn maybe(rng: &mut Rng, low: f64, high: f64) -> f64 {
    if rng.bool() {
        0.0
    } else {
        decades(rng, low, high)
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn fault(
    rng: &mut Rng,
    kinds: &[FaultKind],
    nodes: usize,
    latest_start: Duration,
    longest: f64,
) -> Fault {
    let kind = pick(rng, kinds);
    let amount = match kind {
        FaultKind::Loss => decades(rng, 0.1, 0.9),
        FaultKind::Delay => decades(rng, 100.0, 1e6),
        FaultKind::SpineDelay => decades(rng, 100.0, 1e9),
        FaultKind::CpuStep | FaultKind::AdapterStep | FaultKind::SystemStep => {
            decades(rng, 1e3, 1e12) * pick(rng, &[-1.0, 1.0])
        }
        _ => 0.0,
    };
    let mut hosts = Vec::from_iter(0..nodes);
    rng.shuffle(&mut hosts);
    hosts.truncate(if rng.bool() { 1 } else { rng.usize(1..=nodes) });
    let lasts = Some(Duration::from_secs_f64(decades(rng, 0.05, longest)));
    Fault {
        kind,
        hosts,
        spine: None,
        period: None,
        at: latest_start.mul_f64(rng.f64()),
        lasts,
        amount,
    }
}

fn fabric_fault(rng: &mut Rng, scenario: &Scenario) -> Fault {
    use FaultKind::*;
    let kinds = [Rehash, SpineLoss, SpineDelay, SpineDown, Firewall];
    let mut fault = fault(rng, &kinds, scenario.nodes, scenario.duration, 10.0);
    if matches!(fault.kind, SpineLoss | SpineDelay | SpineDown) {
        fault.spine = Some(rng.usize(..scenario.fabric.spines));
    }
    if fault.kind == SpineLoss {
        fault.amount = pick(rng, &[0.3, 1.0]);
    }
    if fault.kind == SpineDown || rng.bool() {
        fault.hosts.clear();
    }
    fault
}

/// A small cluster whose oscillators use up nearly all the wander that its settings allow, on a
/// network that may be as fast, lopsided and lossy as it likes. Half have references for UTC, of which a minority lies.
pub fn within_assumptions(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    let mut scenario = Scenario {
        seed,
        nodes: rng.usize(2..=6),
        duration: Duration::from_secs(7),
        ..Scenario::default()
    };
    let Scenario {
        oscillators,
        stamps,
        fabric,
        settings,
        ..
    } = &mut scenario;

    let (wander, ramp) = (decades(rng, 0.1, 20.0), maybe(rng, 1.0, 500.0));
    (settings.clock.wander_ppm, settings.clock.ramp_ppb_per_s) = (Some(wander), Some(ramp));
    settings.clock.steer_ppb_per_s = maybe(rng, 1.0, 1000.0);
    settings.layout.shape = pick(rng, &[Shape::Star, Shape::Tree, Shape::Tree, Shape::Mesh]);
    (settings.layout.degree, settings.layout.mesh_edges) = (Some(rng.u32(1..=3)), 2);
    let probes = &mut settings.probes;
    (probes.burst, probes.rate) = (rng.u32(1..=4), decades(rng, 64.0, 400.0) as u32);
    (probes.kernel_burst, probes.kernel_rate) = (Some(probes.burst), Some(probes.rate));
    (probes.hardware_slack_ns, probes.kernel_slack_ns) = (12, 12);
    settings.adapter.read_interval = Duration::from_millis(5);

    // The walk, and the steps in which a ramp is modeled, share the last eighth of the allowance.
    (oscillators.jump_ppm, oscillators.ramp_ppb_per_s) = (wander * 0.875, ramp);
    oscillators.walk_ppb = rng.f64() * wander;
    oscillators.drift_ppm = decades(rng, 1.0, 500.0);
    settings.clock.max_drift_ppm = oscillators.drift_ppm + 1.5 * wander + ramp / 50.0 + 1.0;
    oscillators.jump_time = Duration::from_secs_f64(decades(rng, 0.1, 10.0));
    oscillators.ramp_time = Duration::from_secs_f64(decades(rng, 0.5, 20.0));

    stamps.kind = pick(rng, &[Stamps::Hardware, Stamps::Kernel]);
    (stamps.counter_khz, stamps.counter_bits) = (
        pick(rng, &[156_250, 427_000, 1_000_000]),
        pick(rng, &[36, 48, 63]),
    );
    stamps.pcie_ns = decades(rng, 5.0, 1000.0);
    stamps.pcie_asymmetry_ns = rng.f64() * stamps.pcie_ns;
    (stamps.late, stamps.loss) = (
        Duration::from_secs_f64(maybe(rng, 0.001, 0.5)),
        maybe(rng, 0.01, 0.3),
    );

    // With next to no delay in one direction, the truth lies at the very edge of the bound.
    (fabric.delay_ns, fabric.jitter_ns) =
        (decades(rng, 5.0, 50_000.0), decades(rng, 1.0, 20_000.0));
    fabric.pair_asymmetry_ns = maybe(rng, 0.1, 4.0) * fabric.delay_ns;
    (fabric.rack_size, fabric.cable_spread_ns) = (rng.usize(1..=6), maybe(rng, 10.0, 1000.0));
    (fabric.load, fabric.loss, fabric.duplication) = (
        maybe(rng, 0.3, 0.95),
        maybe(rng, 0.01, 0.4),
        maybe(rng, 0.01, 0.3),
    );

    use FaultKind::*;
    let kinds = [
        Crash, Stall, Partition, Deaf, Loss, Delay, NoStamps, SystemStep,
    ];
    scenario.faults = (0..rng.usize(..=3))
        .map(|_| fault(rng, &kinds, scenario.nodes, scenario.duration, 4.0))
        .collect();
    scenario.fabric.spines = rng.usize(1..=4);
    let has_spines = scenario.nodes > scenario.fabric.rack_size;
    for _ in 0..rng.usize(..=3) * usize::from(has_spines) {
        scenario.faults.push(fabric_fault(rng, &scenario));
    }
    if scenario.stamps.kind == Stamps::Hardware {
        // Drawn apart, so that the rest of a seed's scenario does not depend on it.
        let rng = &mut Rng::with_seed(seed.rotate_left(40));
        scenario.stamps.send_stall_share = maybe(rng, 0.001, 1.0);
        scenario.stamps.send_stall_ns = decades(rng, 10.0, 1e6);
    }
    if rng.bool() {
        // The worst lies are those that still meet the true readings.
        let (utc, error) = (&mut scenario.utc, decades(rng, 10.0, 1e7));
        (utc.error_ns, utc.lying_share) = (Some(error), 0.49);
        utc.lie_ns = error * pick(rng, &[1.0, 2.0, 4.0, 1e5]);
    }
    scenario
}

/// When the last fault of [`with_failures`] is over.
pub const CALM_FROM: Duration = Duration::from_secs(13);

/// Such a cluster, with root candidates, through a schedule of crashes, reboots, stalls, partitions
/// and at least one wipe. Its network is lossless between faults, and it ends with five calm seconds.
pub fn with_failures(seed: u64) -> Scenario {
    use FaultKind::*;
    let (rng, mut scenario) = (
        &mut Rng::with_seed(seed.rotate_left(32)),
        within_assumptions(seed),
    );
    (scenario.nodes, scenario.duration) = (rng.usize(3..=7), CALM_FROM + Duration::from_secs(5));
    scenario.fabric.loss = 0.0;
    let probes = &mut scenario.settings.probes;
    (probes.rate, probes.kernel_rate) = (64, Some(64));
    scenario.stamps.late /= 4;
    let failover = &mut scenario.settings.failover;
    failover.candidates = pick(rng, &[Some(3), Some(5), None, None]);
    (failover.allowance_ppm, failover.allowance_ppb_per_s) =
        (decades(rng, 1.0, 100.0), decades(rng, 500.0, 50_000.0));
    // A lease longer than the election timeout leaves only the successor's wait to keep roots apart.
    failover.lease = Some(Duration::from_millis(rng.u64(500..=2000)));

    scenario.faults.clear();
    for _ in 0..rng.usize(1..=6) {
        let mut fault = fault(
            rng,
            &[Crash, Reboot, Stall, Partition, Cut, Deaf],
            scenario.nodes,
            Duration::from_secs(10),
            10.0,
        );
        fault.at += Duration::from_secs(2);
        fault.lasts =
            Some(Duration::from_secs_f64(decades(rng, 0.3, 8.0)).min(CALM_FROM - fault.at));
        if rng.bool() {
            // The likeliest roots, one at a time.
            fault.hosts = vec![rng.usize(..2)];
        }
        scenario.faults.push(fault);
    }
    for _ in 0..rng.usize(1..=2) {
        let faults = wipe(rng, scenario.nodes);
        scenario.faults.extend(faults);
    }
    scenario
}

/// A wipe, mostly of one candidate. A lost vote matters most when a host that has missed an election
/// comes back while one that remembers it is out of reach, so half of them come with such partitions.
fn wipe(rng: &mut Rng, nodes: usize) -> Vec<Fault> {
    let at = Duration::from_secs_f64(2.0 + 10.0 * rng.f64());
    let fault = |kind, hosts: &[usize], at: Duration, seconds| Fault {
        kind,
        hosts: hosts.into(),
        spine: None,
        period: None,
        at,
        lasts: Some(Duration::from_secs_f64(seconds).min(CALM_FROM - at)),
        amount: 0.0,
    };
    let mut hosts = Vec::from_iter(0..nodes);
    // The last of the three is often the preferred root.
    hosts.swap(0, 2);
    let shuffled = pick(rng, &[2, 3]);
    rng.shuffle(&mut hosts[..shuffled]);
    let count = pick(rng, &[1, 1, 1, 1, 1, 2, 3, nodes]);
    let (wiped, down) = (&hosts[..count], decades(rng, 0.01, 1.0));
    let mut faults = vec![fault(FaultKind::Wipe, wiped, at, down)];
    if rng.bool() {
        faults.push(fault(FaultKind::Reboot, wiped, at, down));
    }
    if rng.bool() {
        let left = at.saturating_sub(Duration::from_secs_f64(decades(rng, 1.0, 4.0)));
        let (away, cut) = ((at - left).as_secs_f64(), decades(rng, 0.2, 1.0));
        let absence = pick(rng, &[FaultKind::Crash, FaultKind::Partition]);
        faults.push(fault(absence, &hosts[2..3], left, away));
        faults.push(fault(FaultKind::Partition, &hosts[1..2], at, cut));
        faults.push(fault(
            FaultKind::Cut,
            &hosts[1..3],
            at,
            decades(rng, 1.0, 8.0),
        ));
    }
    faults
}

/// Such a schedule while the cluster replaces up to two candidates, which have been dead for half a
/// minute. In half of them hosts join, and in half they restart with other failover settings.
pub fn with_turnover(seed: u64) -> Scenario {
    let (rng, mut scenario) = (
        &mut Rng::with_seed(seed.rotate_left(24)),
        with_failures(seed),
    );
    let delay = Duration::from_secs(rng.u64(24..=34));
    scenario.faults.iter_mut().for_each(|it| it.at += delay);
    (scenario.nodes, scenario.duration) = (
        scenario.nodes + 2,
        CALM_FROM + delay + Duration::from_secs(15),
    );
    // Few probes, so that many such long runs can be made.
    let probes = &mut scenario.settings.probes;
    (probes.rate, probes.kernel_rate, probes.backup_rate) = (32, Some(32), 16);
    scenario.settings.adapter.read_interval = Duration::from_millis(20);
    let restart = |rng: &mut Rng, kind, host, at, lasts| Fault {
        hosts: vec![host],
        at,
        lasts: Some(lasts),
        ..fault(rng, &[kind], 1, CALM_FROM, 1.0)
    };
    if rng.bool() {
        scenario.listed = Some(3);
        for host in scenario.nodes..scenario.nodes + rng.usize(..=2) {
            let late = (CALM_FROM + delay).mul_f64(rng.f64());
            (scenario.faults).push(restart(rng, FaultKind::Crash, host, Duration::ZERO, late));
            scenario.nodes += 1;
        }
    }
    if rng.bool() {
        // Short enough for the new settings to come into force before the faults, or among them.
        scenario.settings.holdover.max_age = Duration::from_secs(rng.u64(16..=24));
        let (amount, share) = (decades(rng, 0.5, 2.0), pick(rng, &[0.5, 1.0, 1.0]));
        let within = pick(rng, &[delay / 4, delay + CALM_FROM / 2]);
        for host in 0..scenario.nodes {
            let (at, down) = (within.mul_f64(rng.f64()), Duration::from_millis(10));
            let restart = restart(rng, FaultKind::Reconfigure, host, at, down);
            (scenario.faults).extend((rng.f64() < share).then_some(Fault { amount, ..restart }));
        }
    }
    for _ in 0..rng.usize(1..=2) {
        let at = Duration::from_secs_f64(2.0 + 6.0 * rng.f64());
        let kind = pick(rng, &[FaultKind::Crash, FaultKind::Partition]);
        let host = rng.usize(..5);
        (scenario.faults).push(restart(rng, kind, host, at, CALM_FROM + delay - at));
    }
    scenario
}

/// Such a schedule in an open cluster, with more hosts, some of which start in the middle of it.
pub fn with_joins(seed: u64) -> Scenario {
    let (rng, mut scenario) = (
        &mut Rng::with_seed(seed.rotate_left(8)),
        with_failures(seed),
    );
    scenario.listed = Some(rng.usize(1..=scenario.nodes));
    for host in scenario.nodes..scenario.nodes + rng.usize(1..=4) {
        scenario.faults.push(Fault {
            hosts: vec![host],
            at: Duration::ZERO,
            lasts: Some(CALM_FROM.mul_f64(rng.f64())),
            ..fault(rng, &[FaultKind::Crash], 1, CALM_FROM, 1.0)
        });
        scenario.nodes += 1;
    }
    // A host may have to join again, after the directory was lost.
    scenario.duration += Duration::from_secs(10);
    scenario
}

/// Such a cluster, in which a minority of the candidates and any other hosts are half alive, for
/// longer than a promise lives. After a calm it may befall others. The network may be lossy or long too.
pub fn with_sick_hosts(seed: u64) -> Scenario {
    let (rng, mut scenario) = (
        &mut Rng::with_seed(seed.rotate_left(16)),
        with_failures(seed),
    );
    scenario.faults.clear();
    let settings = &mut scenario.settings;
    settings.failover = FailoverSettings::default();
    settings.failover.candidates = pick(rng, &[Some(3), Some(5), None]);
    // Most runs shorten what the faults must outlast, so that many can be run.
    if rng.usize(..20) > 0 {
        settings.holdover.max_age = Duration::from_secs(rng.u64(12..=16));
        settings.estimator.longest_window = Duration::from_secs(pick(rng, &[4, 8]));
    }
    // A stamp must be read within half a wrap, and two throttles together can stall a daemon for long.
    scenario.stamps.counter_bits = scenario.stamps.counter_bits.max(48);
    scenario.fabric.loss = maybe(rng, 0.01, 0.5);
    if rng.usize(..8) == 0 {
        scenario.fabric.delay_ns = decades(rng, 1e5, 3e6);
    }
    let odd = scenario.nodes - usize::from(scenario.nodes.is_multiple_of(2));
    let candidates = odd.min(settings.failover.candidates.unwrap_or(3) as usize);
    let lasts = settings.holdover.max_age + Duration::from_secs(3);
    let mut at = if rng.usize(..6) == 0 {
        Duration::ZERO
    } else {
        SICK_FROM
    };
    for _ in 0..pick(rng, &[1, 1, 1, 2]) {
        let mut sick = Vec::from_iter(0..candidates);
        // Mostly the likeliest roots.
        let shuffled = pick(rng, &[1, 2, candidates]);
        rng.shuffle(&mut sick[..shuffled]);
        sick.truncate(
            rng.usize(..=candidates / 2)
                .max(usize::from(rng.usize(..4) > 0)),
        );
        sick.extend((candidates..scenario.nodes).filter(|_| rng.usize(..3) == 0));
        if settings.failover.candidates.is_none() {
            // The cluster may have made any two more hosts candidates.
            sick.truncate(2);
        }
        for host in sick {
            for _ in 0..pick(rng, &[1, 1, 2]) {
                scenario.faults.extend(sickness(rng, host, at, lasts));
            }
        }
        at += lasts + Duration::from_secs(6);
    }
    (scenario.warm_up, scenario.duration) = (SICK_FROM + Duration::from_secs(6), at);
    scenario
}

/// Hosts of [`with_sick_hosts`] fall sick once all have time, unless they are sick from the start.
const SICK_FROM: Duration = Duration::from_secs(6);

/// One way of being half alive, throughout or on and off.
fn sickness(rng: &mut Rng, host: usize, at: Duration, lasts: Duration) -> Vec<Fault> {
    use FaultKind::*;
    let kind = pick(
        rng,
        &[
            Delay, Delay, Throttle, Throttle, Loss, NoStamps, Deaf, Mute, Crash, Stall,
        ],
    );
    let whole = Fault {
        kind,
        hosts: vec![host],
        spine: None,
        period: (kind == Throttle).then(|| Duration::from_secs_f64(decades(rng, 0.05, 2.0))),
        at,
        lasts: Some(lasts),
        amount: match kind {
            Delay => decades(rng, 1e6, 1e9),
            Throttle => decades(rng, 0.02, 0.5),
            Loss => 1.0 - decades(rng, 0.02, 0.5),
            _ => 0.0,
        },
    };
    if !matches!(kind, Crash | Stall) && rng.usize(..3) > 0 {
        return vec![whole];
    }
    let period = Duration::from_secs_f64(decades(rng, 0.5, 5.0));
    let on = period.mul_f64(0.1 + 0.8 * rng.f64());
    let starts = (0..).map(|count| period * count);
    let spell = |start| Fault {
        at: at + start,
        lasts: Some(on),
        ..whole.clone()
    };
    starts
        .take_while(|&start| start + on <= lasts)
        .map(spell)
        .collect()
}

/// The same as [`within_assumptions`], but the oscillators jump by 2 to 100 times the allowance, or a counter steps.
pub fn beyond_assumptions(seed: u64) -> Scenario {
    let (rng, mut scenario) = (&mut Rng::with_seed(!seed), within_assumptions(seed));
    if rng.bool() {
        scenario.oscillators.jump_ppm *= decades(rng, 2.3, 100.0);
    } else {
        let mut step = fault(
            rng,
            &[FaultKind::CpuStep],
            scenario.nodes,
            Duration::from_secs(2),
            1.0,
        );
        step.at += Duration::from_secs(3);
        step.hosts.truncate(1);
        scenario.faults.push(step);
    }
    scenario
}

/// `scenario` with daemons that assume perfect oscillators. It shows that the judge can fail.
pub fn without_allowance(mut scenario: Scenario) -> Scenario {
    let clock = &mut scenario.settings.clock;
    (clock.wander_ppm, clock.ramp_ppb_per_s) = (Some(0.0), Some(0.0));
    scenario
}
