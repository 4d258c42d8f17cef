//! Single faults, each with the outcome that users need.

use unisono_core::link::LinkEvent;
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{ClockEvent, Event, Node, SelectionEvent};
use unisono_sim::{Outcome, Scenario, Simulation};

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!(
        "duration = '16s'\nsettings.probes.rate = 250\nsettings.probes.kernel_rate = 250\n\
         settings.probes.kernel_burst = 4\n{scenario}\nfaults = [{faults}]"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

/// The outcome, and each host's events.
fn run(scenario: &str, faults: &str) -> (Outcome, Vec<(usize, Event)>) {
    let (mut simulation, mut events) = (simulation(scenario, faults), Vec::new());
    simulation.advance(i64::MAX, |host, event| events.push((host, event)));
    (simulation.outcome(), events)
}

#[track_caller]
fn assert_unbroken(outcome: &Outcome) {
    assert_eq!(
        (outcome.violations, outcome.failed_reads, outcome.timelines),
        (0, 0, 1),
        "{outcome:?}"
    );
    assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
}

#[test]
fn a_successor_continues_the_timeline_and_the_old_root_follows_it() {
    for stamps in ["hardware", "kernel"] {
        for kind in ["crash", "stall", "partition", "deaf"] {
            let fault = format!("{{ kind = '{kind}', hosts = [0], at = '5s', lasts = '5s' }}");
            let mut simulation =
                simulation(&format!("nodes = 5\nstamps.kind = '{stamps}'"), &fault);
            simulation.advance(8 * SECOND, |_, _| {});
            assert_eq!(simulation.outcome().root, Some(1), "{kind}");
            let outcome = simulation.run();
            assert_unbroken(&outcome);
            assert_eq!((outcome.root, outcome.alarms), (Some(1), 0), "{kind}");
        }
    }
}

#[test]
fn five_candidates_outlast_two_roots() {
    let faults =
        "{ kind = 'crash', hosts = [0], at = '4s' }, { kind = 'crash', hosts = [1], at = '8s' }";
    let (outcome, _) = run("nodes = 7\nsettings.failover.candidates = 5", faults);
    assert_unbroken(&outcome);
    assert_eq!(outcome.root, Some(2));
}

#[test]
fn a_host_that_loses_parent_and_backup_finds_another() {
    let tree = "nodes = 13\nsettings.layout.shape = 'tree'";
    let (outcome, _) = run(tree, "{ kind = 'crash', hosts = [1], at = '5s' }");
    assert_unbroken(&outcome);
    assert!(
        outcome.synced_from_ns < Some(4 * SECOND),
        "no host may even reach holdover"
    );
    let (outcome, _) = run(tree, "{ kind = 'crash', hosts = [2, 3], at = '5s' }");
    assert_unbroken(&outcome);
}

#[test]
fn a_timeline_survives_on_any_host_and_ends_only_when_it_has_expired() {
    let reboot = "{ kind = 'reboot', hosts = [0, 1, 2], at = '5s', lasts = '3s' }";
    let (outcome, _) = run("nodes = 5", reboot);
    assert_eq!(
        (
            outcome.violations,
            outcome.timelines,
            outcome.synced_from_ns.is_some()
        ),
        (0, 1, true)
    );
    let (outcome, _) = run("nodes = 5\nsettings.holdover.max_age = '2s'", reboot);
    assert_eq!(
        (
            outcome.violations,
            outcome.timelines,
            outcome.synced_from_ns.is_some()
        ),
        (0, 2, true)
    );
}

#[test]
fn a_root_without_time_finds_the_few_hosts_that_still_have_it() {
    let reboot =
        "{ kind = 'reboot', hosts = [0, 1, 2, 3, 4, 5, 6, 7], at = '5s', lasts = '500ms' }";
    let while_the_rest_stall = "{ kind = 'reboot', hosts = [0, 1, 2], at = '5s', lasts = '500ms' }, \
        { kind = 'stall', hosts = [3, 4, 5, 6, 7, 8, 9], at = '5s', lasts = '2s' }";
    for seed in 1..=8 {
        let faults = if seed % 4 == 0 {
            while_the_rest_stall
        } else {
            reboot
        };
        let (outcome, _) = run(
            &format!("nodes = 10\nstamps.kind = 'kernel'\nseed = {seed}"),
            faults,
        );
        assert_eq!(
            (
                outcome.violations,
                outcome.timelines,
                outcome.synced_from_ns.is_some()
            ),
            (0, 1, true),
            "seed {seed}"
        );
    }
}

#[test]
fn time_that_survived_only_in_run_directories_is_relayed_over_rdma() {
    let faults = "{ kind = 'reboot', hosts = [0], at = '5s', lasts = '1s' }, \
        { kind = 'crash', hosts = [1, 2], at = '5s', lasts = '1s' }";
    let (outcome, _) = run("nodes = 3", faults);
    assert_eq!(
        (
            outcome.violations,
            outcome.timelines,
            outcome.synced_from_ns.is_some()
        ),
        (0, 1, true)
    );
}

#[test]
fn a_fixed_root_keeps_its_timeline_across_a_restart() {
    assert_unbroken(
        &run(
            "nodes = 2",
            "{ kind = 'crash', hosts = [0], at = '5s', lasts = '1s' }",
        )
        .0,
    );
}

#[test]
fn the_judge_catches_a_root_that_does_not_wait_for_the_old_lease() {
    let scenario = "nodes = 3\nstamps.kind = 'kernel'\nfabric = { delay_ns = 20000, pair_asymmetry_ns = 40000 }\n\
                    settings.failover = { lease = '4s', allowance_ppm = 50, allowance_ppb_per_s = 50000 }";
    let violations = |prepare: fn(&mut Node)| {
        let mut simulation = simulation(scenario, "{ kind = 'partition', hosts = [0], at = '7s' }");
        simulation.on_start(prepare);
        simulation.run().violations
    };
    assert_eq!(violations(|_| {}), 0);
    assert!(violations(Node::skip_wait_for_old_lease) > 0);
}

#[test]
fn stamps_that_come_late_out_of_order_or_never_leave_the_bound_true() {
    let (outcome, _) = run("nodes = 3\nstamps = { late = '500ms', loss = 0.1 }", "");
    assert_unbroken(&outcome);
    assert!(outcome.error.unwrap().p99 < 100.0);
}

#[test]
fn five_seconds_without_stamps_are_held_over() {
    let (outcome, _) = run(
        "nodes = 4",
        "{ kind = 'no_stamps', hosts = [3], at = '5s', lasts = '5s' }",
    );
    assert_unbroken(&outcome);
    assert!((10 * SECOND..10_500 * MILLISECOND).contains(&outcome.synced_from_ns.unwrap()));
}

#[test]
fn a_changed_path_is_reported_and_the_truth_stays_inside() {
    let (outcome, events) = run(
        "nodes = 2\nfabric.delay_ns = 5000",
        "{ kind = 'delay', hosts = [1], at = '6s', amount = 10000 }",
    );
    assert_unbroken(&outcome);
    let changes = Vec::from_iter(events.iter().filter_map(|(_, event)| match event {
        Event::Link(_, LinkEvent::PathChanged { from_ns, to_ns }) => {
            // The line leans while it follows the step, which shortens the round trip around it.
            Some(((from_ns + 500) / 1000, (to_ns + 900) / 1000))
        }
        _ => None,
    }));
    assert_eq!((changes, outcome.alarms), (vec![(10, 20)], 0));
}

#[test]
fn a_stepped_adapter_does_not_step_cluster_time_even_on_the_root() {
    for host in [0, 3] {
        let (outcome, events) = run(
            "nodes = 4",
            &format!("{{ kind = 'adapter_step', hosts = [{host}], at = '6s', amount = 1040e9 }}"),
        );
        assert!(events.iter().any(|(at, event)| *at == host
            && matches!(event, Event::Clock(ClockEvent::AdapterJumped { .. }))));
        assert_eq!(
            (outcome.timelines, outcome.synced_from_ns.is_some()),
            (1, true),
            "{outcome:?}"
        );
        assert!(outcome.cpu_error.unwrap().median < 100.0);
    }
}

#[test]
fn steps_of_the_candidates_system_clocks_never_reach_cluster_time() {
    let [ahead, behind, less_behind] = [3600e9_f64, -3600e9, -1e9].map(|amount| {
        let mut simulation = simulation(
            "nodes = 3",
            &format!(
                "{{ kind = 'system_step', hosts = [0, 1, 2], at = '5s', amount = {amount:e} }}"
            ),
        );
        let mut cluster_time = |second| {
            simulation.advance(second * SECOND, |_, _| {});
            let now = simulation.stamp_clock(0).whole.nanos();
            simulation
                .node(0)
                .as_ref()
                .unwrap()
                .on_adapter(0)
                .unwrap()
                .map
                .estimate_at(unisono_core::time::Time::new(now))
        };
        let before = cluster_time(4);
        let gained = cluster_time(15).since(before) - 11e9;
        assert_unbroken(&simulation.run());
        assert!(gained.abs() < 2000.0, "{gained} ns");
        gained
    });
    // Ten seconds of turning toward the system clock at 10 ppb a second gain half a microsecond each way.
    for apart in [ahead - behind, ahead - less_behind] {
        assert!((500.0..1500.0).contains(&apart), "{apart} ns");
    }
}

#[test]
fn a_root_whose_counter_pauses_does_not_take_the_timeline_back_with_it() {
    let (outcome, events) = run(
        "nodes = 5\nstamps.kind = 'kernel'",
        "{ kind = 'cpu_step', hosts = [0], at = '6s', amount = -3e8 }",
    );
    assert!(events.iter().any(|(host, event)| *host == 0
        && matches!(
            event,
            Event::Selection(SelectionEvent::CounterJumped { .. })
        )));
    // Until it notices, its own page is wrong: for the pause and a slice or two, at 100 checks a second.
    assert!(
        outcome.violations < 70 && outcome.synced_from_ns.is_some(),
        "{outcome:?}"
    );
}

#[test]
fn a_step_smaller_than_the_round_trip_is_reported() {
    let (_, events) = run(
        "nodes = 2\nstamps.kind = 'kernel'\nfabric.delay_ns = 20000",
        "{ kind = 'cpu_step', hosts = [1], at = '8s', amount = 5000 }",
    );
    assert!(
        events.iter().any(|(host, event)| *host == 1
            && matches!(event, Event::Link(_, LinkEvent::Shifted { .. })))
    );
}
