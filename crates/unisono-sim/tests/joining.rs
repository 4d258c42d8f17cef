//! Open clusters: hosts that no configuration lists come and go.

use unisono_core::time::SECOND;
use unisono_core::{HostId, Node};
use unisono_sim::{Scenario, Simulation, random};

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!(
        "stamps.kind = 'kernel'\n{scenario}\nfaults = [{faults}]\n\
         settings.probes = {{ kernel_rate = 100, kernel_burst = 4, backup_rate = 32 }}"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

/// Each host with its parent, as `host` has laid them out at this second.
fn layout(simulation: &mut Simulation, host: usize, second: i64) -> Vec<(HostId, Option<HostId>)> {
    simulation.advance(second * SECOND, |_, _| {});
    let seats = simulation.node(host).as_ref().unwrap().roster().seats();
    Vec::from_iter(seats.map(|(member, seat)| (member.id, seat.parent)))
}

/// Every running host knows the same `count` hosts, and all are synced.
#[track_caller]
fn assert_agreed(simulation: &mut Simulation, count: usize, second: i64) {
    let running = |&host: &usize| simulation.node(host).is_some();
    let hosts = 0..count;
    let running = Vec::from_iter(hosts.filter(running));
    let first = layout(simulation, running[0], second);
    assert_eq!(first.len(), count, "at {second} s");
    for host in running {
        assert!(
            layout(simulation, host, second) == first,
            "host {host} at {second} s"
        );
    }
    let outcome = simulation.outcome();
    assert!(outcome.synced_from_ns.is_some(), "{outcome:?}");
    assert_eq!((outcome.violations, outcome.timelines), (0, 1));
}

fn range(hosts: std::ops::Range<usize>) -> String {
    format!("{:?}", Vec::from_iter(hosts))
}

#[test]
fn unlisted_hosts_have_time_within_five_seconds_and_show_at_the_root() {
    for scenario in [
        "listed = 3",
        "listed = 1",
        "listed = 3\nsettings.layout.shape = 'mesh'",
    ] {
        let late = format!(
            "{{ kind = 'crash', hosts = {}, at = '0s', lasts = '4s' }}",
            range(3..12)
        );
        let scenario = format!("nodes = 12\nduration = '14s'\nwarm_up = '9s'\n{scenario}");
        let mut simulation = simulation(&scenario, &late);
        assert_eq!(simulation.run().failed_reads, 0, "{scenario}");
        assert_agreed(&mut simulation, 12, 14);
        let rows = simulation.telemetry().unwrap().hosts;
        assert_eq!(rows.iter().filter(|it| it.bound_ns.is_some()).count(), 12);
    }
}

#[test]
fn a_join_moves_no_host_and_a_death_only_one_and_the_dead_ones_children() {
    let scenario = "nodes = 31\nlisted = 3\nduration = '85s'\nsettings.layout.shape = 'tree'";
    let faults = "{ kind = 'crash', hosts = [30], at = '0s', lasts = '10s' }, \
                  { kind = 'crash', hosts = [3, 4], at = '15s' }";
    let mut simulation = simulation(scenario, faults);
    let [before, joined, kept, dropped] = [9, 14, 70, 80].map(|at| layout(&mut simulation, 29, at));
    assert!(joined[..30] == before && joined.len() == 31 && kept == joined);
    let moved = dropped.iter().filter(|it| !joined.contains(it)).count();
    assert!(dropped.len() == 29 && moved <= 2 * (1 + 3), "{moved} moved");
    assert_eq!(simulation.run().violations, 0);
    assert!(simulation.outcome().synced_from_ns.is_some());
}

#[test]
fn hosts_that_join_around_a_failover_agree_on_one_directory() {
    for at in (5000..5800).step_by(100) {
        let faults = format!(
            "{{ kind = 'crash', hosts = {}, at = '0s', lasts = '5s' }}, \
             {{ kind = 'crash', hosts = [0], at = '{at}ms', lasts = '6s' }}",
            range(8..20)
        );
        let scenario = "nodes = 20\nlisted = 3\nduration = '22s'\nfabric.loss = 0.1\nsettings.layout.shape = 'tree'";
        let mut simulation = simulation(scenario, &faults);
        simulation.run();
        assert_agreed(&mut simulation, 20, 22);
    }
}

#[test]
fn hosts_join_again_when_the_directory_is_lost_or_they_were_dropped() {
    let restart = "{ kind = 'crash', hosts = [0, 1, 2], at = '6s', lasts = '1s' }";
    let absence = "{ kind = 'partition', hosts = [3, 4], at = '6s', lasts = '70s' }";
    for (faults, end) in [(restart, 25), (absence, 90)] {
        let scenario = format!(
            "nodes = 14\nlisted = 3\nduration = '{end}s'\nwarm_up = '6s'\n\
             settings.layout.shape = 'tree'\nsettings.holdover.max_age = '100s'"
        );
        let mut simulation = simulation(&scenario, faults);
        assert_eq!(simulation.run().failed_reads, 0, "{faults}");
        assert_agreed(&mut simulation, 14, end);
    }
}

#[test]
fn at_most_a_hundred_hosts_join_in_a_second_after_the_first_hundred() {
    let late = format!(
        "{{ kind = 'crash', hosts = {}, at = '0s', lasts = '3s' }}",
        range(3..303)
    );
    let mut simulation = simulation("nodes = 303\nlisted = 3\nduration = '12s'", &late);
    let joined = layout(&mut simulation, 0, 4).len() - 3;
    assert!((100..=201).contains(&joined), "{joined}");
    simulation.run();
    assert_agreed(&mut simulation, 303, 12);
}

#[test]
fn random_failures_break_no_promise_of_an_open_cluster_and_all_have_time_afterward() {
    for seed in 0..40 {
        let mut simulation = Simulation::new(random::with_joins(seed)).unwrap();
        let outcome = simulation.run();
        let figures = (outcome.violations, outcome.synced_from_ns.is_some());
        assert_eq!(figures, (0, true), "seed {seed}");
        let count = simulation.roster().members().len();
        let known = |node: &Node| node.roster().members().len();
        assert!(
            (0..count).all(|host| simulation.node(host).as_ref().map(known) == Some(count)),
            "seed {seed}"
        );
    }
}

#[test]
fn a_host_joins_while_the_root_is_one_that_joined() {
    let late = "{ kind = 'crash', hosts = [5], at = '0s', lasts = '12s' }";
    let mut simulation = simulation("nodes = 6\nlisted = 3\nduration = '17s'", late);
    simulation.advance(9 * SECOND, |_, _| {});
    let (now, root) = (simulation.counter(0), HostId::of("host3"));
    simulation
        .node(0)
        .as_mut()
        .unwrap()
        .hand_over(Some(root), now);
    assert_eq!(simulation.run().root, Some(3));
    assert_agreed(&mut simulation, 6, 17);
}
