//! A timeline's start, its steering, and the bound to UTC.

use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{NoUtc, ReferenceState};
use unisono_sim::{Scenario, Simulation, random};

/// UTC at the start of a run.
const EPOCH: i64 = 1_780_000_000 * SECOND;

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!(
        "stamps.kind = 'kernel'\nsettings.probes = {{ kernel_rate = 64, kernel_burst = 4 }}\n{scenario}\nfaults = [{faults}]"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

fn step(hosts: &str, at_ms: i64, amount: f64) -> String {
    format!("{{ kind = 'system_step', hosts = {hosts}, at = '{at_ms}ms', amount = {amount:e} }},")
}

/// How far cluster time is ahead of UTC at that second, on `host`.
fn ahead(simulation: &mut Simulation, host: usize, second: i64) -> i64 {
    simulation.advance(second * SECOND, |_, _| {});
    let now = simulation.counter(host);
    let view = simulation.node(host).as_ref().unwrap().view().unwrap();
    view.cpu.map.estimate_at(now).whole.nanos() - EPOCH - second * SECOND
}

#[test]
fn a_preferred_root_that_is_ten_minutes_wrong_is_outvoted_even_if_a_candidate_is_late() {
    for late in ["1ms", "2500ms"] {
        let faults = step("[0]", 0, 600e9)
            + &format!("{{ kind = 'crash', hosts = [2], at = '0s', lasts = '{late}' }}");
        let mut simulation = simulation("nodes = 6\noscillators.system_spread_ns = 1e3", &faults);
        assert!(ahead(&mut simulation, 5, 7).abs() < 100_000, "{late}");
        let wrong = simulation.telemetry().unwrap().hosts.into_iter();
        let wrong = Vec::from_iter(wrong.filter(|it| it.wrong_clock_ns().is_some()));
        assert!(wrong.len() == 1 && wrong[0].name == "host0", "{wrong:?}");
        assert_eq!(simulation.run().root, Some(0));
    }
}

#[test]
fn of_two_candidates_that_disagree_the_roots_clock_is_taken_and_both_know_of_it() {
    let faults = step("[0]", 0, 600e9) + "{ kind = 'crash', hosts = [2], at = '0s' }";
    let mut simulation = simulation("nodes = 3\noscillators.system_spread_ns = 0", &faults);
    assert!((ahead(&mut simulation, 1, 7) - 600 * SECOND).abs() < MILLISECOND);
    assert!((0..2).all(|it| {
        simulation
            .node(it)
            .as_ref()
            .unwrap()
            .status()
            .system_clocks_disagree()
    }));
}

#[test]
fn of_two_candidates_that_disagree_one_that_a_reference_vouches_for_wins() {
    let faults = step("[0]", 0, 600e9) + "{ kind = 'crash', hosts = [2], at = '0s' }";
    let scenario = "nodes = 3\noscillators.system_spread_ns = 0\nutc.error_ns = 1e6";
    assert!(ahead(&mut simulation(scenario, &faults), 1, 7).abs() < MILLISECOND);
}

#[test]
fn a_correction_at_the_founding_is_not_taken_for_a_rate() {
    for (drift, hosts) in [(0, "[0]"), (30, "[0, 1, 2]")] {
        let scenario = format!(
            "nodes = 3\nduration = '600s'\noscillators = {{ drift_ppm = {drift}, walk_ppb = 0, system_spread_ns = 1e5 }}"
        );
        let outcome = simulation(&scenario, &step(hosts, 600, 200e3)).run();
        assert!(
            outcome.max_system_distance_ns.unwrap() < MILLISECOND,
            "{outcome:?}"
        );
    }
}

#[test]
fn cluster_time_steers_to_utc_or_else_to_the_median_of_the_clocks_that_do_not_follow_it() {
    let steps = step("[0]", 5000, -1e9) + &step("[1]", 5000, 50e3) + &step("[2]", 5000, 1e9);
    let all = step("[0, 1, 2]", 0, 50e3) + &steps;
    let scenario = "nodes = 3\nduration = '700s'\noscillators.system_spread_ns = 0";
    let distance = |more: &str, faults: &str, followers: &[usize]| {
        let mut simulation = simulation(&format!("{scenario}\n{more}"), faults);
        simulation.advance(4 * SECOND, |_, _| {});
        for &host in followers {
            simulation
                .node(host)
                .as_mut()
                .unwrap()
                .set_follows_cluster(true);
        }
        ahead(&mut simulation, 1, 699)
    };
    let median = distance("", &steps, &[]);
    assert!((45_000..55_000).contains(&median), "{median}");
    let utc = distance("utc.error_ns = 1000", &all, &[]);
    assert!(utc.abs() < 5000, "{utc}");
    let unled = distance("", &steps, &[1, 2]);
    assert!(unled < -MILLISECOND, "{unled}");
}

#[test]
fn every_host_of_a_tree_has_utc_through_a_failover_and_loses_it_with_the_majority() {
    let scenario =
        "nodes = 13\nduration = '95s'\nsettings.layout.shape = 'tree'\nutc.error_ns = 1e4";
    let faults =
        "{ kind = 'crash', hosts = [0], at = '10s' }, { kind = 'crash', hosts = [1], at = '30s' }";
    let mut simulation = simulation(scenario, faults);
    for at in (4000..30_000).step_by(100) {
        simulation.advance(at * MILLISECOND, |_, _| {});
        for host in 1..13 {
            let now = simulation.counter(host);
            let utc = simulation.node(host).as_ref().unwrap().utc().unwrap();
            assert!(
                utc.bound_at(now).unwrap().half_width() < 100_000,
                "{host} at {at} ms"
            );
        }
    }
    assert_eq!(simulation.run().violations, 0);
    let now = simulation.counter(12);
    let leaf = simulation.node(12).as_ref().unwrap();
    assert!(leaf.view().is_some() && leaf.utc() == Err(NoUtc::TooFew));
    let silent = leaf
        .status()
        .references(now)
        .filter(|it| it.1 == ReferenceState::Silent);
    assert_eq!(silent.count(), 2);
}

#[test]
fn the_judge_finds_utc_false_only_where_a_majority_lies() {
    let runs = |share| {
        let scenarios = (0..60).map(random::within_assumptions);
        let runs = scenarios
            .filter(|it| it.utc.error_ns.is_some())
            .map(|mut it| {
                it.utc.lying_share = share;
                Simulation::new(it).unwrap().run()
            });
        runs.fold((0, 0), |(served, false_), it| {
            (
                served + usize::from(it.utc_bound.is_some()),
                false_ + usize::from(it.violations > 0),
            )
        })
    };
    let [(served, violated), (_, exposed)] = [0.49, 1.0].map(runs);
    assert!(
        served >= 20 && violated == 0 && exposed >= 10,
        "{served} {violated} {exposed}"
    );
}
