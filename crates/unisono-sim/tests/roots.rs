//! One root at a time, whatever candidates forget, and a root whose counter pauses.

use std::sync::Arc;

use unisono_core::Key;
use unisono_core::roster::Roster;
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{Event, SelectionEvent, State};
use unisono_sim::{Outcome, Scenario, Simulation, random};

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!(
        "duration = '20s'\nstamps.kind = 'kernel'\n\
         settings.probes = {{ rate = 100, kernel_rate = 100, kernel_burst = 4 }}\n{scenario}\nfaults = [{faults}]"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

fn advance(simulation: &mut Simulation, until_ms: i64) {
    simulation.advance(until_ms * MILLISECOND, |_, _| {});
}

fn roots(simulation: &mut Simulation) -> Vec<usize> {
    let hosts = 0..simulation.roster().members().len();
    Vec::from_iter(hosts.filter(|&host| simulation.node(host).iter().any(|node| node.is_root())))
}

#[track_caller]
fn assert_one_root(mut simulation: Simulation, case: &str) -> Outcome {
    let outcome = simulation.run();
    assert_eq!(
        (
            outcome.violations,
            outcome.timelines,
            roots(&mut simulation).len()
        ),
        (0, 1, 1),
        "{case}: {outcome:?}"
    );
    assert!(outcome.synced_from_ns.is_some(), "{case}: {outcome:?}");
    outcome
}

/// Host 0 misses the election of host 1, and is back at `at_ms`, when host 1 is cut off for 0.4 s.
/// The two do not reach each other until 12 s.
fn missed_election(absence: &str, at_ms: i64) -> String {
    format!(
        "{{ kind = '{absence}', hosts = [0], at = '3s', lasts = '{}ms' }}, \
         {{ kind = 'partition', hosts = [1], at = '{at_ms}ms', lasts = '400ms' }}, \
         {{ kind = 'cut', hosts = [0, 1], at = '3s', lasts = '9s' }}",
        at_ms - 3000
    )
}

/// The times span one election timeout, so in some host 0 asks for votes at the worst moment.
fn cases() -> impl Iterator<Item = (String, i64)> {
    let case = |absence| move |at| (missed_election(absence, at), at);
    let times = || (7000..8200).step_by(200);
    (times().map(case("crash"))).chain(times().map(case("partition")))
}

#[test]
fn a_wiped_candidate_makes_no_second_root() {
    for (faults, at) in cases() {
        let wipe = format!("{{ kind = 'wipe', hosts = [2], at = '{at}ms', lasts = '10ms' }}");
        let faults = format!("{faults}, {wipe}");
        assert_one_root(simulation("nodes = 3", &faults), &faults);
    }
}

#[test]
fn a_candidate_that_is_reloaded_out_and_back_makes_no_second_root() {
    for (faults, at) in cases() {
        let mut simulation = simulation("nodes = 4", &faults);
        advance(&mut simulation, at);
        let settings = simulation.roster().settings().clone();
        let mut members = simulation.roster().members().to_vec();
        let now = simulation.counter(2);
        for _ in 0..2 {
            members.swap(2, 3);
            let key = Key::new("simulation", &[0; 32]);
            let roster = Roster::new(members.clone(), settings.clone(), key).unwrap();
            let node = simulation.node(2).as_mut().unwrap();
            node.set_roster(Arc::new(roster), now);
        }
        assert_one_root(simulation, &faults);
    }
}

#[test]
fn a_successor_allows_for_a_root_that_everybody_has_forgotten() {
    // Host 1 moves cluster time across a lopsided link. Then it and its only voter forget that,
    // so that host 0 is elected for what looks like the very next term.
    let scenario = "nodes = 3\nfabric = { delay_ns = 100000, pair_asymmetry_ns = 200000 }\n\
                    settings.failover = { allowance_ppm = 50, allowance_ppb_per_s = 100000 }";
    let faults = "{ kind = 'crash', hosts = [0], at = '3s', lasts = '12s' }, \
                  { kind = 'wipe', hosts = [1, 2], at = '15s', lasts = '10ms' }";
    for seed in 1..=4 {
        let case = format!("{scenario}\nseed = {seed}");
        assert_one_root(simulation(&case, faults), &case);
    }
}

#[test]
fn diskless_candidates_recover_unaided() {
    for hosts in ["[0]", "[1, 2]", "[0, 1]", "[0, 1, 2]"] {
        let fault =
            |kind| format!("{{ kind = '{kind}', hosts = {hosts}, at = '5s', lasts = '1s' }}");
        let faults = format!("{}, {}", fault("wipe"), fault("reboot"));
        let outcome = assert_one_root(simulation("nodes = 5", &faults), hosts);
        assert!(outcome.synced_from_ns < Some(12 * SECOND), "{hosts}");
    }
}

#[test]
fn a_first_start_takes_no_longer_than_the_warm_up_and_a_few_fits() {
    for nodes in [2, 3, 8] {
        for seed in 1..=5 {
            let mut simulation = simulation(&format!("nodes = {nodes}\nseed = {seed}"), "");
            advance(&mut simulation, 1600);
            let synced = simulation.outcome().synced_from_ns;
            assert!(synced.is_some(), "{nodes} hosts, seed {seed}");
        }
    }
}

#[test]
fn a_root_that_comes_back_from_a_partition_with_no_successor_stays_narrow() {
    let faults = "{ kind = 'partition', hosts = [0], at = '4s', lasts = '12s' }, \
                  { kind = 'partition', hosts = [1], at = '4s', lasts = '12s' }";
    let mut simulation = simulation("nodes = 3", faults);
    advance(&mut simulation, 20_000);
    let (root, holdover) = (roots(&mut simulation)[0], 14.0);
    let now = simulation.counter(root);
    let view = simulation.node(root).as_ref().unwrap().view().unwrap();
    let allowance = 2000.0 * holdover + 750.0 * holdover * holdover;
    let half_width = view.cpu.bound_at(now).unwrap().half_width();
    assert!((half_width as f64) < allowance / 2.0, "{half_width} ns");
}

/// As in a paused virtual machine, the daemon of `host` stands still with its counter.
fn pause(host: usize, seconds: i64) -> String {
    format!(
        "{{ kind = 'stall', hosts = [{host}], at = '4s', lasts = '{seconds}s' }}, \
         {{ kind = 'cpu_step', hosts = [{host}], at = '{}s', amount = -{seconds}e9 }}",
        4 + seconds
    )
}

#[test]
fn a_paused_root_is_told_by_its_followers_and_withdraws_its_time() {
    let fixed = "nodes = 5\nsettings.failover.candidates = 1";
    for (scenario, seconds) in [("nodes = 2", 1), ("nodes = 2", 6), (fixed, 3)] {
        let mut simulation = simulation(scenario, &pause(0, seconds));
        let mut told = false;
        simulation.advance((4 + seconds) * SECOND + 750 * MILLISECOND, |host, event| {
            told |= host == 0
                && matches!(
                    event,
                    Event::Selection(SelectionEvent::CounterJumped { .. })
                );
        });
        let now = simulation.counter(0);
        let state = simulation.node(0).as_ref().unwrap().state(now);
        assert_eq!((told, state), (true, State::Stale), "{scenario}");

        let until_told = simulation.outcome().violations;
        let outcome = simulation.run();
        assert_eq!((outcome.violations, outcome.timelines), (until_told, 2));
        assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
    }
}

#[test]
fn a_paused_root_is_told_even_if_a_daemon_restarted_meanwhile() {
    for host in [0, 1] {
        let restart = format!("{{ kind = 'crash', hosts = [{host}], at = '6s', lasts = '1s' }}");
        let mut simulation = simulation("nodes = 2", &format!("{}, {restart}", pause(0, 3)));
        let mut told = false;
        simulation.advance(9 * SECOND, |host, event| {
            told |= host == 0
                && matches!(
                    event,
                    Event::Selection(SelectionEvent::CounterJumped { .. })
                );
        });
        let outcome = simulation.run();
        assert_eq!((told, outcome.timelines), (true, 2), "host {host}");
        assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
    }
}

#[test]
fn a_follower_whose_counter_breaks_does_not_unseat_the_root() {
    let jump = "{ kind = 'cpu_step', hosts = [1], at = '5s', amount = 1e9 }";
    let fixed = "nodes = 3\nsettings.failover.candidates = 1";
    for (scenario, faults) in [
        ("nodes = 2", &*pause(1, 2)),
        (fixed, jump),
        ("nodes = 3", jump),
    ] {
        let mut simulation = simulation(scenario, faults);
        simulation.advance(i64::MAX, |host, event| {
            assert!(
                host != 0
                    || !matches!(
                        event,
                        Event::Selection(SelectionEvent::CounterJumped { .. })
                    )
            );
        });
        let outcome = simulation.outcome();
        assert_eq!((outcome.timelines, outcome.root), (1, Some(0)));
        assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
    }
}

/// In these schedules the only host with time falls silent just as a root without time is elected.
/// In the second it comes back during the wait, and its first probes carry no time.
#[test]
fn a_new_root_waits_for_a_host_that_had_time_when_it_fell_silent() {
    for seed in [474, 1944] {
        let outcome = Simulation::new(random::with_failures(seed)).unwrap().run();
        assert_eq!((outcome.timelines, outcome.violations), (1, 0), "{seed}");
    }
}
