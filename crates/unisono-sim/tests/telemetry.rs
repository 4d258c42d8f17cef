//! What telemetry reports, against what truly befell the probes.

use std::collections::{BTreeSet, HashMap};

use unisono_core::HostId;
use unisono_core::telemetry::{Delay, HostState, Telemetry};
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_sim::{Passage, Scenario, Simulation};

/// Half a histogram's bucket: a share of the value, and nanoseconds for the smallest.
const RESOLUTION: (f64, f64) = (1.0 / 32.0, 4.0);

fn simulation(text: &str) -> Simulation {
    let mut simulation = Simulation::new(Scenario::parse(text).unwrap()).unwrap();
    simulation.take_passages();
    simulation
}

fn advance(simulation: &mut Simulation, until: i64) {
    simulation.advance(until, |_, _| {});
}

/// Has `host` fetch a table over the simulated network, from true time `now` on.
fn ask(simulation: &mut Simulation, host: usize, now: &mut i64) -> Telemetry {
    for _ in 0..5000 {
        advance(simulation, *now);
        let counter = simulation.counter(host);
        let node = simulation.node(host).as_mut().unwrap();
        if let Some(table) = node.poll_telemetry(counter) {
            return table.telemetry();
        }
        *now += MILLISECOND;
    }
    panic!("the fetch never ended");
}

fn place(name: &str) -> usize {
    name.trim_start_matches("host").parse().unwrap()
}

fn link(table: &Telemetry, from: usize, to: usize) -> Delay {
    let mut links = table.links.iter();
    let found = links.find(|link| (place(&link.from), place(&link.to)) == (from, to));
    found.unwrap_or_else(|| panic!("{from} to {to}")).delay
}

fn silent(table: &Telemetry) -> Vec<usize> {
    let hosts = table.hosts.iter();
    Vec::from_iter((hosts.filter(|host| host.state == HostState::Silent)).map(|it| place(&it.name)))
}

/// Holds every link against the probes of its ten seconds. Returns the worst miss of a percentile.
fn assert_true(table: &Telemetry, passages: &[Passage], now: i64) -> f64 {
    let mut by_link = HashMap::<_, Vec<_>>::new();
    for passage in passages {
        let probes = by_link.entry((passage.from, passage.to)).or_default();
        probes.push(passage);
    }
    let mut worst = 0f64;
    // A link that lived for a moment has too few probes for a percentile or a loss.
    for link in table.links.iter().filter(|it| it.delay.count >= 20) {
        let (delay, end) = (link.delay, now - link.delay.age_ns);
        let probes = by_link[&(place(&link.from), place(&link.to))].iter();
        let probes =
            Vec::from_iter(probes.filter(|it| (end - 10 * SECOND..end).contains(&it.left_ns)));
        let mut truth = Vec::from_iter(probes.iter().filter_map(|probe| probe.delay_ns));
        truth.sort_by(f64::total_cmp);
        let loss = 1.0 - truth.len() as f64 / probes.len() as f64;
        assert!((delay.loss.unwrap() - loss).abs() < 0.01, "{link:?} {loss}");

        // Probes at the window's ends, and those whose stamps were lost, may shift a rank.
        let shift = 2 + truth
            .len()
            .abs_diff(delay.count as usize)
            .min(truth.len() / 100);
        for (figure, share) in [(delay.p50_ns, 0.5), (delay.p99_ns, 0.99)] {
            let rank = (share * truth.len() as f64) as usize;
            let (low, high) = (
                truth[rank - shift],
                truth[(rank + shift).min(truth.len() - 1)],
            );
            let figure = figure.unwrap() as f64;
            let allowed = delay.bound_ns.unwrap() as f64 + figure * RESOLUTION.0 + RESOLUTION.1;
            let miss = (low - figure).max(figure - high);
            assert!(miss <= allowed, "{link:?} against {low} to {high}");
            worst = worst.max(miss / figure);
        }
    }
    worst
}

#[test]
fn percentiles_match_the_truth_on_a_quiet_fabric_and_a_loaded_one() {
    for fabric in [
        "",
        "stamps.kind = 'kernel'\nfabric = { load = 0.9, host_gbps = 10 }",
    ] {
        let mut simulation = simulation(&format!(
            "nodes = 7\nduration = '15s'\nsettings.layout.shape = 'tree'\n{fabric}"
        ));
        let mut now = 14 * SECOND;
        let table = ask(&mut simulation, 6, &mut now);
        assert!(table.complete && table.links.len() >= 2 * 9, "{table:?}");
        let worst = assert_true(&table, &simulation.take_passages(), now);
        // With no asymmetry the figures must be far better than their bounds.
        assert!(!fabric.is_empty() || worst < 0.04, "{worst}");
    }
}

#[test]
fn asymmetry_stays_within_the_bound_and_shows_off_the_layout() {
    let mut simulation = simulation(
        "nodes = 5\nduration = '14s'\nfabric.pair_asymmetry_ns = 1000\nstamps.kind = 'kernel'",
    );
    advance(&mut simulation, 14 * SECOND);
    let table = simulation.telemetry().unwrap();
    assert!(assert_true(&table, &simulation.take_passages(), 14 * SECOND) > 0.1);
    let lean = |one, other| {
        let [there, back] = [link(&table, one, other), link(&table, other, one)];
        (there.min_ns.unwrap() - back.min_ns.unwrap()).abs()
    };
    assert!((1..5).all(|host| lean(0, host) < 100));
    assert!((2..5).any(|host| lean(1, host) > 500));
}

#[test]
fn lost_stamps_are_no_loss_and_lost_probes_are() {
    let mut simulation = simulation(
        "nodes = 4\nduration = '20s'\nstamps = { kind = 'kernel', loss = 0.3 }\nfabric.duplication = 0.1\n\
         settings.probes = { kernel_rate = 480, kernel_burst = 8 }\n\
         faults = [{ kind = 'loss', hosts = [3], at = '0s', amount = 0.2 }]",
    );
    let mut now = 14 * SECOND;
    let table = ask(&mut simulation, 3, &mut now);
    assert_true(&table, &simulation.take_passages(), now);
    let loss = |from, to| link(&table, from, to).loss.unwrap();
    assert_eq!((loss(0, 2), loss(2, 0)), (0.0, 0.0));
    assert!((loss(0, 3) - 0.2).abs() < 0.02 && (loss(3, 0) - 0.2).abs() < 0.02);
}

#[test]
fn a_long_delay_one_way_is_measured_and_reported_as_a_path_change() {
    let mut simulation = simulation(
        "nodes = 4\nduration = '18s'\nstamps.kind = 'kernel'\n\
         faults = [{ kind = 'delay', hosts = [3], at = '11s', amount = 4e7 }]",
    );
    let mut now = 17 * SECOND;
    let table = ask(&mut simulation, 2, &mut now);
    assert_true(&table, &simulation.take_passages(), now);
    let (into, out) = (link(&table, 0, 3), link(&table, 3, 0));
    assert!(into.p99_ns.unwrap() > 38 * MILLISECOND && out.p99_ns.unwrap() < MILLISECOND);
    let change = into.path_change.unwrap();
    assert!(
        change.from_ns < 5000 && change.to_ns > 39 * MILLISECOND,
        "{change:?}"
    );
    assert!(change.age_ns < 6 * SECOND && link(&table, 0, 2).path_change.is_none());
}

#[test]
fn any_host_answers_for_many_through_loss_and_across_a_failover() {
    let mut simulation = simulation(
        "nodes = 70\nduration = '30s'\nstamps.kind = 'kernel'\nfabric.loss = 0.1\n\
         settings.probes = { kernel_rate = 100, kernel_burst = 4, backup_rate = 32 }\n\
         faults = [{ kind = 'crash', hosts = [0, 50], at = '10s' }]",
    );
    let mut now = 8 * SECOND;
    let before = ask(&mut simulation, 69, &mut now);
    let lagging = before.hosts.iter().find(|it| it.state != HostState::Synced);
    assert_eq!(lagging, None);
    assert_eq!(
        before.links.len(),
        simulation.telemetry().unwrap().links.len()
    );

    // Asked while there is no root, it goes on to the next one or says that it knows only a part.
    now = 10 * SECOND + 100 * MILLISECOND;
    let during = ask(&mut simulation, 69, &mut now);
    assert!(during.source != "host0" && during.complete == (during.source != "host69"));

    // With so few probes, summaries are slow, and the new root waits long to call a host silent.
    now = 22 * SECOND;
    let after = ask(&mut simulation, 69, &mut now);
    assert_eq!((after.complete, silent(&after)), (true, vec![0, 50]));
    for (host, own) in after.hosts.iter().zip(simulation.host_rows()) {
        assert_eq!((host.state, &host.root), (own.state, &own.root));
        assert!(host.root.as_ref().is_none_or(|root| *root == after.source));
    }
    assert!(link(&after, 0, place(&after.source)).loss.unwrap() > 0.3);
}

#[test]
fn no_healthy_host_is_called_silent_during_a_failover() {
    let mut simulation = simulation(
        "nodes = 20\nduration = '20s'\nsettings = { layout.shape = 'tree', probes.rate = 100 }\n\
         faults = [{ kind = 'crash', hosts = [0], at = '6s' }]",
    );
    let (mut now, mut unknown) = (6 * SECOND, 0);
    while now < 14 * SECOND {
        let mut tables = vec![ask(&mut simulation, 19, &mut now)];
        tables.extend(simulation.telemetry());
        for table in &tables {
            assert!(silent(table).iter().all(|&host| host == 0), "{table:?}");
            let states = table.hosts[1..].iter().map(|host| host.state);
            unknown += states.filter(|&it| it == HostState::Unknown).count();
        }
        now += 50 * MILLISECOND;
    }
    assert!(unknown > 0);
    assert_eq!(silent(&ask(&mut simulation, 19, &mut now)), [0]);
}

#[test]
fn summaries_and_stamps_share_the_slowest_probes() {
    let mut simulation = simulation(
        "nodes = 8\nduration = '60s'\nwarm_up = '10s'\nstamps.kind = 'kernel'\n\
         settings.layout.shape = 'mesh'\n\
         settings.probes = { kernel_rate = 16, kernel_burst = 1, backup_rate = 16, burst = 1 }",
    );
    assert_eq!(simulation.run().failed_reads, 0);
    let table = simulation.telemetry().unwrap();
    assert!(table.hosts.iter().all(|it| it.state == HostState::Synced));
    let is_whole = |delay: Delay| delay.count > 130 && delay.loss == Some(0.0);
    assert!(table.links.iter().all(|it| is_whole(it.delay)), "{table:?}");
}

#[test]
fn the_sweep_covers_all_pairs() {
    let mut simulation = simulation(
        "nodes = 12\nduration = '25s'\nsettings.probes = { rate = 100, sweep_rate = 16 }",
    );
    let outcome = simulation.run();
    assert_eq!((outcome.violations, outcome.failed_reads), (0, 0));
    let table = simulation.telemetry().unwrap();
    let pairs = BTreeSet::from_iter(table.links.iter().map(|it| (&it.from, &it.to)));
    assert_eq!(pairs.len(), 12 * 11);
    for link in &table.links {
        let is_right = link
            .delay
            .p50_ns
            .is_some_and(|it| (1900..4000).contains(&it));
        assert!(
            is_right && link.delay.loss.is_none_or(|it| it == 0.0),
            "{link:?}"
        );
    }
}

#[test]
fn probing_on_demand_measures_any_host_and_then_ends() {
    let (mut simulation, other) = (
        simulation("nodes = 6\nduration = '20s'\nsettings.failover.candidates = 3"),
        HostId::of("host4"),
    );
    let mut at = |seconds, asks: bool| {
        advance(&mut simulation, seconds * SECOND);
        let now = simulation.counter(5);
        let node = simulation.node(5).as_mut().unwrap();
        assert!(!asks || node.probe_on_demand(other, now));
        (
            node.status().diagnosis(now).delays(other),
            node.link(other).is_some(),
        )
    };
    assert_eq!(at(4, true), (None, false));
    at(5, true);
    for delay in at(6, false).0.unwrap() {
        assert!(
            delay.count > 100 && (1950..2100).contains(&delay.min_ns.unwrap()),
            "{delay:?}"
        );
    }
    assert_eq!(at(20, false), (None, false));
}

#[test]
fn the_estimated_error_is_of_the_size_of_the_true_one() {
    for name in ["datacenter", "kernel", "loaded"] {
        let mut scenario = Scenario::built_in(name).unwrap();
        scenario.nodes = 8;
        let mut simulation = Simulation::new(scenario).unwrap();
        let truth = simulation.run().error.unwrap().rms;
        let hosts = simulation.telemetry().unwrap().hosts;
        let sum: i64 = hosts.iter().map(|it| it.estimated_error_ns.unwrap()).sum();
        let ratio = sum as f64 / 7.0 / truth;
        println!("{name}: estimated over true error {ratio:.2}");
        assert!((0.3..10.0).contains(&ratio), "{name}: {ratio}");
    }
}
