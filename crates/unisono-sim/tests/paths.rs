//! The search for the shortest path, and what it tells of the fabric.

use unisono_core::telemetry::Delay;
use unisono_core::time::SECOND;
use unisono_sim::{Scenario, Simulation};

const STAMPS: [&str; 2] = ["hardware", "kernel"];

/// Each host has a rack of its own, and the cables to the spines differ by microseconds.
fn simulation(nodes: usize, stamps: &str, seed: u64, rest: &str) -> Simulation {
    let text = format!(
        "nodes = {nodes}\nseed = {seed}\nstamps.kind = '{stamps}'\n{rest}
        [fabric]\nrack_size = 1\ncable_spread_ns = 4000\njitter_ns = 50"
    );
    Simulation::new(Scenario::parse(&text).unwrap()).unwrap()
}

fn run_to(simulation: &mut Simulation, seconds: i64) {
    simulation.advance(seconds * SECOND, |_, _| {});
}

fn delay(simulation: &mut Simulation, from: usize, to: usize) -> Delay {
    let ends = [from, to].map(|host| format!("host{host}"));
    let mut links = simulation.telemetry().unwrap().links.into_iter();
    let link = links.find(|link| link.from == ends[0] && link.to == ends[1]);
    link.unwrap().delay
}

/// The spines by their true least delays from host 0 to host 1, with those delays, the shortest first.
fn true_order(stamps: &str, seed: u64) -> Vec<(f64, usize)> {
    let mut simulation = simulation(2, stamps, seed, "duration = '30s'");
    simulation.take_passages();
    simulation.run();
    let passages = simulation.take_passages();
    let least = |spine| {
        let own = (passages.iter()).filter(|it| it.from == 0 && it.spine == Some(spine));
        own.filter_map(|it| it.delay_ns).fold(f64::MAX, f64::min)
    };
    let mut order = Vec::from_iter((0..8).map(|spine| (least(spine), spine)));
    order.sort_by(|one, other| one.0.total_cmp(&other.0));
    order
}

#[test]
fn both_directions_find_the_shortest_path_and_find_it_again_after_a_rehash() {
    let rehash = "duration = '45s'\nwarm_up = '40s'\nfaults = [{ kind = 'rehash', at = '20s' }]";
    let one_flow = "faults = [{ kind = 'firewall', at = '0s' }]";
    for stamps in STAMPS {
        let error = |rest: &str| {
            let outcomes = (1..=4).map(|seed| simulation(2, stamps, seed, rest).run());
            let outcomes = outcomes.inspect(|it| assert_eq!(it.violations + it.failed_reads, 0));
            outcomes.fold(0.0, |worst, it| it.error.unwrap().p99.max(worst))
        };
        assert!(error("duration = '20s'\nwarm_up = '15s'") < 30.0);
        assert!(error(rehash) < 30.0);
        assert!(error(one_flow) > 300.0);
    }
}

#[test]
fn the_spread_is_that_of_the_true_paths() {
    for stamps in STAMPS {
        let order = true_order(stamps, 1);
        let mut simulation = simulation(2, stamps, 1, "duration = '60s'");
        simulation.run();
        for (from, to) in [(0, 1), (1, 0)] {
            let delay = delay(&mut simulation, from, to);
            let miss = delay.path_spread_ns.unwrap() as f64 - (order[7].0 - order[0].0);
            assert!(delay.paths == 128 && miss.abs() < 100.0, "{delay:?}");
            assert_eq!(delay.worst_path_loss, Some(0.0));
        }
    }
}

#[test]
fn a_lossy_spine_that_the_clock_does_not_use_shows_in_its_direction_until_it_is_mended() {
    for (stamps, seed) in STAMPS.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        let (_, longest) = true_order(stamps, seed)[7];
        for (from, to) in [(0, 1), (1, 0)] {
            let rest = format!(
                "duration = '200s'\nfaults = [{{ kind = 'spine_loss', spine = {longest}, hosts = [{from}], \
                 amount = 0.3, at = '10s', lasts = '60s' }}]"
            );
            let simulation = &mut simulation(2, stamps, seed, &rest);
            run_to(simulation, 69);
            let (sick, sound) = (delay(simulation, from, to), delay(simulation, to, from));
            assert!(
                (0.2..0.45).contains(&sick.worst_path_loss.unwrap()),
                "{sick:?}"
            );
            assert!(sick.loss.unwrap() < 0.05, "{sick:?}");
            assert_eq!(sound.worst_path_loss, Some(0.0));
            run_to(simulation, 160);
            assert!(delay(simulation, from, to).worst_path_loss.unwrap() < 0.02);
        }
    }
}

#[test]
fn a_slow_spine_shows_as_spread_and_not_as_loss() {
    for stamps in STAMPS {
        let rest = "duration = '60s'\nfaults = [{ kind = 'spine_delay', spine = 3, amount = 2e8, at = '0s' }]";
        let simulation = &mut simulation(2, stamps, 1, rest);
        for second in 40..60 {
            run_to(simulation, second);
            let delay = delay(simulation, 0, 1);
            assert!(
                delay.path_spread_ns.unwrap().abs_diff(200_000_000) < 20_000,
                "{delay:?}"
            );
            assert!(
                delay.loss < Some(0.01) && delay.worst_path_loss < Some(0.08),
                "{delay:?}"
            );
        }
    }
}

#[test]
fn the_death_of_the_spine_in_use_costs_no_root_and_no_read() {
    for (stamps, seed) in STAMPS
        .into_iter()
        .flat_map(|it| [1, 2, 3].map(|seed| (it, seed)))
    {
        let (_, spine) = true_order(stamps, seed)[0];
        for kind in ["'spine_loss', amount = 1", "'spine_down'"] {
            let rest = format!(
                "duration = '32s'\nwarm_up = '3s'\nfaults = [{{ kind = {kind}, spine = {spine}, at = '15s' }}]"
            );
            let mut simulation = simulation(3, stamps, seed, &rest);
            let outcome = simulation.run();
            let faults = outcome.violations + outcome.failed_reads + outcome.alarms;
            assert_eq!(
                (faults, outcome.root),
                (0, Some(0)),
                "{stamps} {seed} {kind}"
            );
            assert!(outcome.synced_from_ns < Some(2 * SECOND), "{outcome:?}");
            let worst = delay(&mut simulation, 0, 1).worst_path_loss.unwrap();
            assert_eq!(worst > 0.8, kind.contains("loss"), "{worst}");
        }
    }
}

#[test]
fn a_cluster_starts_and_answers_whichever_spine_is_dead() {
    for spine in 0..8 {
        let rest =
            format!("faults = [{{ kind = 'spine_loss', spine = {spine}, amount = 1, at = '0s' }}]");
        let mut simulation = simulation(2, "kernel", 1, &rest);
        run_to(&mut simulation, 5);
        let table = (0..100).find_map(|step| {
            simulation.advance(5 * SECOND + step * SECOND / 50, |_, _| {});
            let now = simulation.counter(1);
            simulation.node(1).as_mut().unwrap().poll_telemetry(now)
        });
        assert!(table.unwrap().telemetry().complete, "spine {spine}");
        assert_eq!(simulation.run().failed_reads, 0, "spine {spine}");
    }
}

#[test]
fn a_firewall_takes_few_probes_and_counts_as_no_loss_even_if_it_comes_later() {
    for (stamps, at) in STAMPS.into_iter().flat_map(|it| [(it, 0), (it, 10)]) {
        let rest = format!(
            "duration = '60s'\nfaults = [{{ kind = 'firewall', at = '{at}s', lasts = '30s' }}]"
        );
        let simulation = &mut simulation(2, stamps, 1, &rest);
        run_to(simulation, at + 20);
        simulation.take_passages();
        run_to(simulation, at + 29);
        let passages = simulation.take_passages();
        let lost = passages.iter().filter(|it| it.delay_ns.is_none()).count();
        assert!(lost * 80 < passages.len(), "{lost} of {}", passages.len());
        for (from, to) in [(0, 1), (1, 0)] {
            let delay = delay(simulation, from, to);
            assert_eq!(
                (delay.paths, delay.worst_path_loss),
                (1, Some(0.0)),
                "{stamps} {at}"
            );
        }
        let outcome = simulation.run();
        assert_eq!(outcome.violations + outcome.failed_reads, 0);
        assert!(delay(simulation, 0, 1).paths > 8);
    }
}
