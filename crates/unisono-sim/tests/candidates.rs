//! Candidates that come and go, on one timeline.

use std::sync::Arc;

use unisono_core::roster::Roster;
use unisono_core::rules::Rules;
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_core::{ElectionEvent, Event, Key, Node};
use unisono_sim::{Outcome, Scenario, Simulation};

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!(
        "stamps.kind = 'kernel'\nsettings.probes = {{ kernel_rate = 64, kernel_burst = 4 }}\n{scenario}\nfaults = [{faults}]"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

fn node(simulation: &mut Simulation, host: usize) -> &mut Node {
    simulation.node(host).as_mut().unwrap()
}

/// The places of the candidates at that second, as `host` knows them.
fn candidates(simulation: &mut Simulation, second: i64, host: usize) -> Vec<usize> {
    simulation.advance(second * SECOND, |_, _| {});
    let ids = Vec::from_iter(node(simulation, host).roster().candidates());
    let mut places = Vec::from_iter(
        ids.iter()
            .filter_map(|&id| simulation.roster().position(id)),
    );
    places.sort_unstable();
    places
}

/// The hosts that meet `wanted` in the rest of the run.
fn hosts_that_meet(simulation: &mut Simulation, wanted: ElectionEvent) -> Vec<usize> {
    let mut hosts = Vec::new();
    simulation.advance(i64::MAX, |host, event| {
        hosts.extend((event == Event::Election(wanted)).then_some(host));
    });
    hosts.sort_unstable();
    hosts
}

#[track_caller]
fn assert_unbroken(outcome: &Outcome) {
    let figures = (
        outcome.violations,
        outcome.needless_failures,
        outcome.timelines,
    );
    assert_eq!(figures, (0, 0, 1), "{outcome:?}");
    assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
}

fn deaths(hosts: impl Iterator<Item = usize>, every: usize) -> String {
    let death = |(turn, host)| {
        format!(
            "{{ kind = 'crash', hosts = [{host}], at = '{}s' }},",
            15 + turn * every
        )
    };
    hosts.enumerate().map(death).collect()
}

#[test]
fn the_candidates_grow_by_two_as_far_as_hosts_and_the_setting_allow() {
    for (scenario, count) in [
        ("nodes = 2", 1),
        ("nodes = 4", 3),
        ("nodes = 5", 5),
        ("nodes = 9", 5),
        ("nodes = 9\nlisted = 1", 1),
        ("nodes = 3\nlisted = 2", 3),
        ("nodes = 5\nlisted = 3", 5),
        ("nodes = 9\nsettings.failover.candidates = 3", 3),
    ] {
        let mut simulation = simulation(&format!("{scenario}\nduration = '16s'"), "");
        assert_eq!(
            candidates(&mut simulation, 15, 1),
            Vec::from_iter(0..count),
            "{scenario}"
        );
        assert_unbroken(&simulation.run());
    }
}

#[test]
fn each_dead_candidate_is_replaced_within_45_s_until_none_of_the_first_is_left() {
    let mut simulation = simulation("nodes = 10\nduration = '310s'", &deaths(0..5, 60));
    for dead in 0..5 {
        let left = candidates(&mut simulation, 60 + 60 * dead as i64, 9);
        assert_eq!(left, Vec::from_iter(dead + 1..dead + 6));
    }
    assert_unbroken(&simulation.run());
}

#[test]
fn a_cluster_that_shrinks_to_three_hosts_still_bears_a_failure() {
    let mut simulation = simulation(
        "nodes = 5\nduration = '120s'",
        &deaths([4, 3, 0].into_iter(), 45),
    );
    assert_eq!(candidates(&mut simulation, 104, 1), [0, 1, 2]);
    assert_unbroken(&simulation.run());
}

#[test]
fn two_founders_may_take_longer_to_reboot_than_holdover_lasts() {
    let faults = "{ kind = 'reboot', hosts = [1, 2], at = '10s', lasts = '65s' }";
    let outcome = simulation("nodes = 8\nduration = '90s'", faults).run();
    assert_unbroken(&outcome);
    assert!(outcome.bound.unwrap().max < 20e3, "{outcome:?}");
}

#[test]
fn a_wiped_candidate_is_a_new_voter_and_gets_its_place_back() {
    let faults = "{ kind = 'wipe', hosts = [2], at = '5s', lasts = '10ms' }, { kind = 'crash', hosts = [0], at = '10s' }";
    let mut simulation = simulation("nodes = 3\nduration = '20s'", faults);
    let [before, after] = [4, 9].map(|second| {
        assert_eq!(candidates(&mut simulation, second, 1), [0, 1, 2]);
        node(&mut simulation, 1).vote().membership.unwrap()
    });
    assert!(before.cluster == after.cluster && before.voters != after.voters);
    assert_unbroken(&simulation.run());
}

#[test]
fn the_root_is_handed_to_the_host_that_is_named() {
    let mut simulation = simulation("nodes = 3\nduration = '10s'", "");
    simulation.advance(5 * SECOND, |_, _| {});
    let (now, wanted) = (simulation.counter(0), simulation.roster().members()[2].id);
    node(&mut simulation, 0).hand_over(Some(wanted), now);
    let outcome = simulation.run();
    assert_unbroken(&outcome);
    assert_eq!(outcome.root, Some(2));
}

#[test]
fn a_root_that_retires_is_replaced_and_stays_out() {
    for (nodes, left) in [(4, 1..4), (5, 1..5), (7, 1..6)] {
        let mut simulation = simulation(&format!("nodes = {nodes}\nduration = '70s'"), "");
        simulation.advance(15 * SECOND, |_, _| {});
        node(&mut simulation, 0).retire();
        for second in [45, 69] {
            assert_eq!(
                candidates(&mut simulation, second, 0),
                Vec::from_iter(left.clone())
            );
        }
        assert_unbroken(&simulation.run());
    }
}

#[test]
fn wiped_founders_in_a_partition_found_another_timeline_and_rejoin_the_older() {
    let faults = "{ kind = 'wipe', hosts = [1, 2], at = '15s', lasts = '1s' }, \
                  { kind = 'reboot', hosts = [1, 2], at = '15s', lasts = '1s' }, \
                  { kind = 'partition', hosts = [1, 2], at = '14s', lasts = '16s' }";
    let mut simulation = simulation("nodes = 5\nduration = '45s'", faults);
    let timeline =
        |simulation: &mut Simulation, host| node(simulation, host).view().unwrap().origin.timeline;
    simulation.advance(29 * SECOND, |_, _| {});
    let older = timeline(&mut simulation, 0);
    assert_ne!(timeline(&mut simulation, 1), older);
    assert_eq!(
        hosts_that_meet(&mut simulation, ElectionEvent::Yielded),
        [1, 2]
    );
    assert!((0..5).all(|host| timeline(&mut simulation, host) == older));
    let outcome = simulation.outcome();
    assert!(
        outcome.violations == 0 && outcome.synced_from_ns.is_some(),
        "{outcome:?}"
    );
}

/// The wiped founders still hold over on the timeline, which goes on without them.
#[test]
fn wiped_founders_in_a_partition_do_not_continue_a_timeline_that_lives_on() {
    for hosts in ["[1, 2]", "[0, 1]"] {
        let faults = format!(
            "{{ kind = 'wipe', hosts = {hosts}, at = '15s', lasts = '10ms' }}, {{ kind = 'partition', hosts = {hosts}, at = '15s', lasts = '15s' }}"
        );
        let outcome = simulation("nodes = 5\nduration = '45s'", &faults).run();
        assert!(
            outcome.violations == 0 && outcome.synced_from_ns.is_some(),
            "{outcome:?}"
        );
    }
}

#[test]
fn only_a_higher_generation_replaces_a_majority_that_is_silent() {
    let faults = "{ kind = 'crash', hosts = [0, 1, 2], at = '15s', lasts = '75s' }";
    let mut simulation = simulation("nodes = 6\nduration = '110s'", faults);
    assert_eq!(candidates(&mut simulation, 80, 5), [0, 1, 2, 3, 4]);
    assert!((3..6).all(|host| !node(&mut simulation, host).is_root()));
    let mut members = simulation.roster().members().to_vec();
    members.rotate_left(3);
    let (settings, key) = (
        simulation.roster().settings().clone(),
        Key::new("simulation", &[0; 32]),
    );
    let roster = Arc::new(
        Roster::new(members, settings, key)
            .unwrap()
            .with_generation(1),
    );
    for host in 3..6 {
        let now = simulation.counter(host);
        node(&mut simulation, host).set_roster(roster.clone(), now);
    }
    // The old majority comes back at 90 s, with the old file.
    let roots = [89_000, 109_000].map(|at| {
        simulation.advance(at * MILLISECOND, |_, _| {});
        node(&mut simulation, 5).view().map(|it| it.origin.root)
    });
    let root = node(&mut simulation, 0).root();
    assert!(roots == [Some(root); 2] && roster.position(root) < Some(3));
    let outcome = simulation.run();
    assert_eq!((outcome.violations, outcome.timelines), (0, 2));
}

/// Hosts 3 to 7 join one after another, and the founders die for good.
fn without_founders(more_faults: &str, seconds: i64) -> Simulation {
    let late = |it| format!("{{ kind = 'crash', hosts = [{it}], at = '0s', lasts = '{it}s' }},");
    let faults = String::from_iter((3..9).map(late)) + &deaths(0..3, 45) + more_faults;
    let scenario = format!("nodes = 9\nlisted = 3\nwarm_up = '13s'\nduration = '{seconds}s'");
    let mut simulation = simulation(&scenario, &faults);
    assert_eq!(candidates(&mut simulation, 149, 8), [3, 4, 5, 6, 7]);
    simulation
}

#[test]
fn hosts_that_joined_outlive_the_founders_and_find_each_other_after_restarts() {
    for fault in [
        "{ kind = 'crash', hosts = [3, 4, 5, 6, 7, 8], at = '150s', lasts = '2s' }",
        "{ kind = 'wipe', hosts = [5], at = '150s', lasts = '2s' }",
        "{ kind = 'wipe', hosts = [3, 4, 5, 6, 7], at = '150s', lasts = '1s' }",
    ] {
        let mut simulation = without_founders(fault, 175);
        assert_unbroken(&simulation.run());
        assert!((3..9).all(|host| node(&mut simulation, host).status().voters().count() == 5));
    }
}

#[test]
fn founders_that_come_back_with_empty_disks_join_the_cluster_and_get_their_places_back() {
    let away = |it| {
        let (at, lasts) = (15 + 45 * it, 135 - 45 * it);
        format!("{{ kind = 'wipe', hosts = [{it}], at = '{at}s', lasts = '{lasts}s' }},")
    };
    let scenario = "nodes = 8\nlisted = 3\nwarm_up = '8s'\nduration = '230s'";
    let mut simulation = simulation(scenario, &String::from_iter((0..3).map(away)));
    assert_eq!(candidates(&mut simulation, 149, 7), [3, 4, 5, 6, 7]);
    assert_eq!(candidates(&mut simulation, 229, 7)[..3], [0, 1, 2]);
    assert_unbroken(&simulation.run());
}

#[test]
fn the_founders_of_an_open_cluster_lose_their_disks_and_pages_and_continue_its_timeline() {
    let faults = "{ kind = 'wipe', hosts = [0, 1, 2], at = '15s', lasts = '1s' }, \
                  { kind = 'reboot', hosts = [0, 1, 2], at = '15s', lasts = '1s' }";
    assert_unbroken(&simulation("nodes = 7\nlisted = 3\nduration = '35s'", faults).run());
}

fn rolling_restart(kind: &str) -> String {
    let restart = |it| {
        format!(
            "{{ {kind}, hosts = [{it}], at = '{}s', lasts = '1s' }},",
            10 + 5 * it
        )
    };
    String::from_iter((0..3).map(restart))
}

#[test]
fn failover_settings_change_on_one_timeline_and_count_for_more_only_after_the_old_max_age() {
    for (amount, is_looser) in [(3.0, true), (0.5, false)] {
        let faults = rolling_restart(&format!("kind = 'reconfigure', amount = {amount}"))
            + "{ kind = 'partition', hosts = [0], at = '75s', lasts = '3s' }, \
               { kind = 'partition', hosts = [1], at = '82s', lasts = '3s' }";
        let scenario = "nodes = 3\nduration = '95s'\nsettings.holdover.max_age = '30s'";
        let mut simulation = simulation(scenario, &faults);
        let [old, soon, late] = [9, 50, 74].map(|second| {
            simulation.advance(second * SECOND, |_, _| {});
            node(&mut simulation, 0).vote().membership.unwrap().rules
        });
        let new = Rules::of(node(&mut simulation, 0).roster().settings());
        assert!(old != new && late == new, "{amount}");
        assert_eq!(soon, if is_looser { new } else { old }, "{amount}");
        assert_unbroken(&simulation.run());
    }
}

#[test]
fn a_fixed_root_is_set_and_unset_on_one_timeline() {
    let faults = "{ kind = 'crash', hosts = [0], at = '5s', lasts = '3s' }";
    let scenario = "nodes = 3\nduration = '70s'";
    let mut simulation = simulation(scenario, faults);
    for (second, most, expected) in [(10, Some(1), 0..1), (50, None, 0..3)] {
        simulation.advance(second * SECOND, |_, _| {});
        let scenario = Scenario::parse(scenario).unwrap();
        let mut settings = simulation.roster().settings().clone();
        settings.failover.candidates = most;
        let roster = scenario.configuration(settings).unwrap();
        for host in 0..3 {
            let now = simulation.counter(host);
            node(&mut simulation, host).set_roster(roster.clone(), now);
        }
        let left = candidates(&mut simulation, second + 39, 2);
        assert_eq!(left, Vec::from_iter(expected));
    }
    assert_unbroken(&simulation.run());
}

#[test]
fn a_leader_outlasts_a_long_lease_of_the_last_one_on_links_with_few_probes() {
    let scenario = "nodes = 3\nduration = '30s'\nwarm_up = '10s'\nsettings.failover.lease = '4s'";
    let mut scenario = Scenario::parse(scenario).unwrap();
    let faults = "faults = [{ kind = 'crash', hosts = [0], at = '10s' }]";
    scenario.faults = Scenario::parse(faults).unwrap().faults;
    (
        scenario.settings.probes.rate,
        scenario.settings.probes.backup_rate,
    ) = (16, 16);
    let mut simulation = Simulation::new(scenario).unwrap();
    assert_unbroken(&simulation.run());
    assert_eq!(node(&mut simulation, 1).vote().term, 3);
}

#[test]
fn new_candidates_come_from_where_most_hosts_are() {
    let faults = "{ kind = 'delay', hosts = [3, 4], at = '0s', amount = 2e7 }";
    let mut simulation = simulation("nodes = 8\nduration = '10s'", faults);
    assert_eq!(candidates(&mut simulation, 9, 1), [0, 1, 2, 5, 6]);
}
