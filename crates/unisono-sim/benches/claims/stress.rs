//! Elections under stress, and a thousand hosts that join at once.

use unisono_core::time::SECOND;
use unisono_sim::{Scenario, Simulation};

use crate::targets::Targets;

fn simulation(scenario: &str, faults: &str) -> Simulation {
    let text = format!("stamps.kind = 'kernel'\n{scenario}\nfaults = [{faults}]");
    Simulation::new(Scenario::parse(&text).expect("a scenario")).expect("a valid scenario")
}

/// The first three hosts are killed in turn, one every 4 s, and each is down for a second.
fn kills(minutes: usize) -> String {
    let kill = |count| {
        let (host, at) = (count % 3, 8 + 4 * count);
        format!("{{ kind = 'crash', hosts = [{host}], at = '{at}s', lasts = '1s' }}")
    };
    Vec::from_iter((0..15 * minutes).map(kill)).join(", ")
}

pub fn stress(targets: &mut Targets) {
    let crash = "{ kind = 'crash', hosts = [0], at = '25s', lasts = '20s' }";
    let long = "nodes = 5\nduration = '100s'\nfabric = { delay_ns = 10e6, jitter_ns = 5e5 }";
    for (name, scenario, faults) in [
        (
            "60% loss",
            "nodes = 5\nduration = '400s'\nfabric.loss = 0.6",
            "",
        ),
        ("a failover on a long path", long, crash),
        (
            "six minutes of kills",
            "nodes = 6\nduration = '372s'",
            &kills(6),
        ),
        (
            "an hour of kills",
            "nodes = 6\nduration = '3600s'",
            &kills(59),
        ),
    ] {
        let outcome = simulation(&format!("warm_up = '20s'\n{scenario}"), faults).run();
        let bound = outcome.bound.unwrap_or_default();
        println!(
            "{name}: bound median {:.0} ns, widest {:.0} ns",
            bound.median, bound.max
        );
        let faults = outcome.failed_reads + outcome.violations;
        targets.at_most("failed reads and violations", faults as f64, 0.0);
        targets.at_most("timelines", outcome.timelines as f64, 1.0);
    }
}

pub fn joining(targets: &mut Targets) {
    const START: i64 = 3;
    const END: i64 = 30;
    let late = Vec::from_iter(3..1003);
    let late = format!("{{ kind = 'crash', hosts = {late:?}, at = '0s', lasts = '{START}s' }}");
    let mut simulation = simulation(
        &format!("nodes = 1003\nlisted = 3\nduration = '{END}s'"),
        &late,
    );
    let totals = Vec::from_iter((START..=END).map(|second| {
        simulation.advance(second * SECOND, |_, _| {});
        simulation.packets(0)
    }));
    let rates = Vec::from_iter(totals.windows(2).map(|pair| (pair[1] - pair[0]) as f64));
    let (highest, usual) = (
        rates.iter().copied().fold(0.0, f64::max),
        rates[rates.len() - 1],
    );
    println!(
        "1,000 hosts join: the root handles at most {highest} packets a second, and {usual} afterward"
    );
    let outcome = simulation.outcome();
    let synced = outcome
        .synced_from_ns
        .map_or(f64::INFINITY, |it| it as f64 / 1e9);
    targets.at_most("seconds until all are synced", synced - START as f64, 60.0);
    targets.at_most(
        "the root's highest rate against its usual",
        highest / usual,
        2.0,
    );
    targets.at_most("violations", outcome.violations as f64, 0.0);
}
