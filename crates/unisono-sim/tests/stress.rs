//! Sick hosts and slow networks. No healthy host's read may fail, and no bound may leap.

use unisono_core::link::LinkEvent;
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{Event, State};
use unisono_sim::{Outcome, Scenario, Simulation, random};

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!("stamps.kind = 'kernel'\n{scenario}\nfaults = [{faults}]");
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

#[track_caller]
fn assert_unbroken(outcome: &Outcome) {
    let figures = (outcome.violations, outcome.failed_reads, outcome.timelines);
    assert_eq!((figures, outcome.alarms), ((0, 0, 1), 0), "{outcome:?}");
}

fn half_width(simulation: &mut Simulation, host: usize) -> i64 {
    let now = simulation.counter(host);
    let view = simulation.node(host).as_ref().unwrap().view().unwrap();
    view.cpu.bound_at(now).unwrap().half_width()
}

/// The place of the host's parent, and its root's term.
fn source(simulation: &mut Simulation, host: usize) -> (Option<usize>, u64) {
    let view = simulation.node(host).as_ref().unwrap().view().unwrap();
    let parent = view.parent.and_then(|it| simulation.roster().position(it));
    (parent, view.origin.term)
}

/// Runs to the end, and holds each of the host's promises against the one before, carried forward.
#[track_caller]
fn run_without_leaps(simulation: &mut Simulation, host: usize) -> Outcome {
    let (mut last, mut time) = (None, 3 * SECOND);
    while simulation.advance(time, |_, _| {}) {
        let now = simulation.counter(host);
        let new = simulation.node(host).as_ref().unwrap().view().unwrap().cpu;
        let old = last.replace(new).unwrap_or(new);
        let [old, new] = [old, new].map(|it| it.bound_at(now).unwrap().half_width());
        // A new root's promise may grow faster, until the next refresh sees that.
        assert!(
            new <= old + old / 20 + 100,
            "from {old} to {new} ns at {time} ns"
        );
        time += 50 * MILLISECOND;
    }
    simulation.outcome()
}

const QUEUE: &str = "kind = 'delay', at = '5s', amount = 2e8";

#[test]
fn a_bound_grows_slowly_behind_a_standing_queue() {
    for hosts in ["[0]", "[1]", "[0, 1]"] {
        let queue = format!("{{ {QUEUE}, hosts = {hosts} }}");
        let mut simulation = simulation("nodes = 2\nduration = '90s'", &queue);
        let outcome = run_without_leaps(&mut simulation, 1);
        assert_unbroken(&outcome);
        let (bound, error) = (outcome.bound.unwrap(), outcome.error.unwrap());
        assert!(
            bound.max < 400e3 && error.max < 10e3,
            "{hosts}: {outcome:?}"
        );
    }
}

#[test]
fn a_root_that_serves_badly_loses_its_place() {
    for nodes in ["nodes = 5", "nodes = 7\nsettings.failover.candidates = 5"] {
        for fault in [
            QUEUE,
            "kind = 'no_stamps', at = '5s'",
            "kind = 'throttle', at = '5s', amount = 0.1, period = '1200ms'",
            "kind = 'throttle', at = '5s', amount = 0.1, period = '800ms'",
        ] {
            let scenario = format!("{nodes}\nduration = '40s'");
            let mut simulation = simulation(&scenario, &format!("{{ {fault}, hosts = [0] }}"));
            let outcome = run_without_leaps(&mut simulation, 4);
            assert_unbroken(&outcome);
            let source = source(&mut simulation, 4);
            assert!(matches!(source, (Some(1..), 3)), "{fault}: {source:?}");
            assert!(half_width(&mut simulation, 4) < 5000, "{fault}");
        }
    }
}

#[test]
fn a_root_that_is_slow_from_the_start_fails_no_healthy_read() {
    // With a late third candidate, the slow host does found the timeline.
    let late = ", { kind = 'crash', hosts = [2], at = '0s', lasts = '5s' }";
    for (amount, late, root) in [(6e7, "", 1..3), (2e8, "", 1..3), (6e7, late, 0..1)] {
        let faults =
            format!("{{ kind = 'delay', hosts = [0], at = '0s', amount = {amount} }}{late}");
        let outcome = simulation("nodes = 5\nduration = '80s'\nwarm_up = '12s'", &faults).run();
        let figures = (
            outcome.violations,
            outcome.needless_failures,
            outcome.timelines,
        );
        assert_eq!(figures, (0, 0, 1), "{faults}: {outcome:?}");
        assert!(outcome.root.is_none_or(|it| root.contains(&it)), "{faults}");
    }
}

#[test]
fn the_root_moves_to_the_site_that_has_most_candidates() {
    // Hosts 0 and 1 are at one site, and restart in turn. Host 2 is 10 ms away each way.
    let sites = "nodes = 3\nduration = '130s'\nfabric = { rack_size = 2, spine_ns = 1e7 }";
    let faults = "{ kind = 'crash', hosts = [0], at = '5s', lasts = '3s' }, \
                  { kind = 'crash', hosts = [1], at = '15s', lasts = '3s' }";
    let mut simulation = simulation(sites, faults);
    assert_unbroken(&simulation.run());
    assert!(
        [0, 1]
            .map(|host| half_width(&mut simulation, host))
            .iter()
            .all(|&it| it < 5000)
    );
}

#[test]
fn a_stalled_host_is_no_change_of_the_path() {
    let throttle = "{ kind = 'throttle', hosts = [1], at = '4s', lasts = '12s', amount = 0.1, period = '500ms' }";
    simulation("nodes = 2\nduration = '24s'", throttle).advance(i64::MAX, |_, event| {
        assert!(!matches!(
            event,
            Event::Link(_, LinkEvent::PathChanged { .. })
        ));
    });
}

#[test]
fn a_slow_relay_loses_its_children_until_it_recovers() {
    let tree = "nodes = 13\nduration = '30s'\nsettings.layout.shape = 'tree'";
    // With the second, the child's backup is slow too.
    for hosts in ["[2]", "[2, 3]"] {
        let queue = format!("{{ {QUEUE}, hosts = {hosts}, lasts = '20s' }}");
        let mut simulation = simulation(tree, &queue);
        simulation.advance(4 * SECOND, |_, _| {});
        assert_eq!(source(&mut simulation, 7), (Some(2), 2));
        simulation.advance(24 * SECOND, |_, _| {});
        let other = source(&mut simulation, 7);
        assert!(matches!(other, (Some(0 | 1 | 3), 2)), "{hosts}: {other:?}");
        assert!(half_width(&mut simulation, 7) < 8000, "{hosts}");
        assert_unbroken(&simulation.run());
        assert_eq!(source(&mut simulation, 7), (Some(2), 2));
    }
}

#[test]
fn a_network_that_is_slow_everywhere_deposes_nobody() {
    let everywhere = "{ kind = 'delay', hosts = [0, 1, 2, 3, 4], at = '5s', amount = 1e8 }";
    let long = "fabric = { delay_ns = 1e7, jitter_ns = 3e6 }";
    // Of four live candidates, two are at each site. Neither pair could elect a better root.
    let sites = "settings.failover.candidates = 5\nfabric = { rack_size = 2, spine_ns = 1e7 }";
    let dead = "{ kind = 'partition', hosts = [4], at = '5s' }";
    for (scenario, faults) in [("", everywhere), (long, ""), (sites, dead)] {
        let mut simulation =
            simulation(&format!("nodes = 5\nduration = '40s'\n{scenario}"), faults);
        assert_unbroken(&simulation.run());
        assert_eq!(source(&mut simulation, 1), (Some(0), 2), "{scenario}");
    }
}

#[test]
fn a_starved_host_gets_time_and_is_probed_less() {
    for period in ["120ms", "1200ms"] {
        let throttle = format!(
            "{{ kind = 'throttle', hosts = [4], at = '0s', amount = 0.1, period = '{period}' }}"
        );
        let mut simulation = simulation("nodes = 5\nduration = '30s'\nwarm_up = '15s'", &throttle);
        assert_unbroken(&simulation.run());
        let starvation = |node: &unisono_core::Node| node.status().starvation();
        let starved = [3, 4].map(|host| simulation.node(host).as_ref().and_then(starvation));
        assert!(matches!(starved, [None, Some(0.6..)]), "{starved:?}");
        assert!(half_width(&mut simulation, 4) < 1_000_000);
    }
    let throttle = "{ kind = 'throttle', hosts = [1], at = '0s', amount = 0.2, period = '100ms', lasts = '12s' }";
    let mut simulation = simulation("nodes = 2\nduration = '60s'", throttle);
    let mut probes_from = |second| {
        simulation.advance(second * SECOND, |_, _| {});
        simulation.take_passages();
        simulation.advance((second + 2) * SECOND, |_, _| {});
        let passages = simulation.take_passages();
        passages.iter().filter(|it| it.from == 0).count() / 2
    };
    let rates = [probes_from(10), probes_from(55)];
    assert!(matches!(rates, [20..60, 120..300]), "{rates:?}");
}

#[test]
fn heavy_loss_keeps_one_timeline() {
    let scenario = "nodes = 5\nduration = '400s'\nwarm_up = '20s'\nfabric.loss = 0.6";
    let outcome = simulation(scenario, "").run();
    assert_unbroken(&outcome);
    assert!(outcome.bound.unwrap().p99 < 25e3, "{outcome:?}");
}

const LONG_PATH: &str = "nodes = 5\nwarm_up = '20s'\nfabric = { delay_ns = 10e6, jitter_ns = 5e5 }";

#[test]
fn a_failover_on_a_long_path_keeps_one_timeline() {
    for seed in 1..=3 {
        let crash = "{ kind = 'crash', hosts = [0], at = '25s', lasts = '20s' }";
        let scenario = format!("{LONG_PATH}\nduration = '100s'\nseed = {seed}");
        assert_unbroken(&simulation(&scenario, crash).run());
    }
}

#[test]
fn a_long_path_learns_its_rate_from_old_evidence() {
    let scenario = format!("{LONG_PATH}\nduration = '420s'").replace("nodes = 5", "nodes = 2");
    let mut simulation = simulation(&scenario, "");
    assert_unbroken(&simulation.run());
    let map = simulation.node(1).as_ref().unwrap().view().unwrap().cpu.map;
    let ppm = (map.fastest - map.slowest).ratio() * 1e6 / 2.0;
    assert!(ppm < 65.0, "±{ppm} ppm");
}

#[test]
fn a_round_trip_of_300_ms_needs_only_a_wider_limit() {
    let delay = "{ kind = 'delay', hosts = [0, 1, 2, 3], at = '0s', amount = 1.5e8 }";
    let crash = format!("{delay}, {{ kind = 'crash', hosts = [0], at = '20s', lasts = '10s' }}");
    let scenario =
        "nodes = 4\nduration = '40s'\nwarm_up = '15s'\nsettings.holdover.max_bound = '1s'";
    let outcome = simulation(scenario, &crash).run();
    assert_unbroken(&outcome);
    assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
}

#[test]
fn a_counter_beyond_the_drift_limit_raises_an_alarm_and_a_short_link_stays_right() {
    let mut simulation = simulation("nodes = 6\noscillators.drift_ppm = 2000", "");
    let mut alarms = 0;
    simulation.advance(i64::MAX, |_, event| {
        alarms += u64::from(matches!(event, Event::Link(_, LinkEvent::DriftExceeded)));
    });
    let outcome = simulation.outcome();
    assert!(alarms > 0 && outcome.alarms == alarms, "{outcome:?}");
    assert_eq!((outcome.violations, outcome.failed_reads), (0, 0));
}

/// One of the first three of six hosts is killed every 4 s for six minutes. `choose` gets the
/// count of kills so far.
fn kill_candidates(down: &str, choose: impl Fn(usize) -> usize) -> Outcome {
    let kill = |count| {
        let (host, at) = (choose(count), 8 + 4 * count);
        format!("{{ kind = 'crash', hosts = [{host}], at = '{at}s', lasts = '{down}' }}")
    };
    let kills = Vec::from_iter((0..90).map(kill)).join(", ");
    simulation("nodes = 6\nduration = '372s'", &kills).run()
}

#[test]
fn candidates_that_keep_dying_keep_one_timeline() {
    for down in ["100ms", "2s"] {
        let outcome = kill_candidates(down, |count| count % 3);
        assert_unbroken(&outcome);
    }
    let outcome = kill_candidates("100ms", |_| 0);
    assert_unbroken(&outcome);
    assert!(outcome.bound.unwrap().max < 25e3, "{outcome:?}");
}

#[test]
fn a_root_that_is_elected_again_resumes_after_every_promise_has_expired() {
    let scenario = "nodes = 3\nduration = '30s'\nsettings.holdover.max_age = '5s'";
    let faults = "{ kind = 'cut', hosts = [0, 1, 2], at = '4s', lasts = '15s' }, \
                  { kind = 'cut', hosts = [1, 2], at = '4s', lasts = '20s' }, \
                  { kind = 'mute', hosts = [2], at = '4s', lasts = '20s' }, \
                  { kind = 'throttle', hosts = [1], at = '4s', lasts = '20s', amount = 0.1, period = '300ms' }";
    let mut simulation = simulation(scenario, faults);
    simulation.advance(18 * SECOND, |_, _| {});
    let now = simulation.counter(0);
    assert_eq!(
        simulation.node(0).as_ref().unwrap().state(now),
        State::Stale
    );
    let outcome = simulation.run();
    assert_eq!(
        (outcome.violations, outcome.timelines),
        (0, 1),
        "{outcome:?}"
    );
    assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
}

#[test]
fn each_end_of_a_blocked_direction_is_told_which_way_packets_pass() {
    for (kind, hearing, deaf) in [("deaf", 0, 4), ("mute", 4, 0)] {
        let fault = format!("{{ kind = '{kind}', hosts = [4], at = '0s' }}");
        let mut simulation = simulation("nodes = 5\nduration = '8s'", &fault);
        simulation.advance(8 * SECOND, |_, _| {});
        let is_one_way = |[host, peer]: [usize; 2]| {
            let (now, peer) = (
                simulation.counter(host),
                simulation.roster().members()[peer].id,
            );
            let link = simulation.node(host).as_ref().unwrap().link(peer);
            link.is_some_and(|link| link.is_one_way(now))
        };
        let found = [[hearing, deaf], [deaf, hearing], [0, 1]].map(is_one_way);
        assert_eq!(found, [true, false, false], "{kind}");
    }
}

/// `cargo bench --bench random` runs 10,000.
#[test]
fn no_schedule_of_sick_hosts_fails_a_healthy_hosts_read() {
    let mut excused = 0;
    // In the last few a founder is sick from the start.
    for seed in (0..60).chain([898, 1962, 3355, 3792, 9814]) {
        let outcome = Simulation::new(random::with_sick_hosts(seed))
            .unwrap()
            .run();
        let figures = (
            outcome.violations,
            outcome.needless_failures,
            outcome.lost_timelines(),
        );
        assert_eq!(figures, (0, 0, 0), "seed {seed}");
        excused += usize::from(outcome.failed_reads > 0);
    }
    assert!(excused > 5, "only {excused} schedules outlasted a promise");
}

#[test]
fn the_judge_counts_a_failed_read_that_no_fault_excuses() {
    let outcome = simulation("nodes = 3\nsettings.holdover.max_bound = '100ns'", "").run();
    assert!(outcome.needless_failures > 0);
}
