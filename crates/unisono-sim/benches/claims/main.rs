//! The simulated figures of docs/reference/performance.md, each against its target.
//!
//! Name sections to run only those: `scenarios`, `paths`, `scale`, `wander`, `mesh`, `svm`, `stress`, `joining`.

mod stress;
mod svm;
mod targets;

use std::alloc::System;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use unisono_core::settings::Shape;
use unisono_sim::scenario::BUILT_IN;
use unisono_sim::{Outcome, Scenario, Simulation, Spread};

use targets::Targets;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn simulation(scenario: &Scenario) -> Simulation {
    Simulation::new(scenario.clone()).expect("a valid scenario")
}

fn error(outcome: &Outcome) -> Spread {
    outcome.error.expect("hosts that serve time")
}

fn describe(name: &str, outcome: &Outcome) {
    let (error, cpu, bound) = (
        error(outcome),
        outcome.cpu_error.unwrap_or_default(),
        outcome.bound.unwrap_or_default(),
    );
    println!(
        "{name}: error median {:.1} p99 {:.1} max {:.1} rms {:.2}, CPU p99 {:.1}, bound {:.0} ns, {} violations",
        error.median, error.p99, error.max, error.rms, cpu.p99, bound.median, outcome.violations
    );
}

fn scenarios(targets: &mut Targets) {
    for (name, text) in BUILT_IN {
        let scenario = Scenario::parse(text).expect("a valid scenario");
        let outcome = simulation(&scenario).run();
        describe(name, &outcome);
        targets.at_most(
            "limits exceeded",
            outcome.misses(&scenario.limits).len() as f64,
            0.0,
        );
    }
}

/// Spine cables that differ by up to 40 m, and a coarse counter.
const UNEQUAL_CABLES: &str = "
nodes = 256
duration = '24s'
warm_up = '20s'
stamps.counter_khz = 156250
fabric = { spine_ns = 1000, cable_spread_ns = 200, link_asymmetry_ns = 4, load = 0.4 }";

fn datacenter() -> Scenario {
    Scenario::built_in("datacenter").expect("a built-in scenario")
}

fn paths(targets: &mut Targets) {
    let eight = Scenario::parse(UNEQUAL_CABLES).expect("a valid scenario");
    let (mut twelve, mut large) = (eight.clone(), datacenter());
    (twelve.fabric.spines, large.nodes) = (12, 1024);
    for (name, mut scenario) in [
        ("8 spines", eight),
        ("12 spines", twelve),
        ("datacenter", large),
    ] {
        for seed in 1..=5 {
            scenario.seed = seed;
            let outcome = simulation(&scenario).run();
            describe(
                &format!("{name}, {} hosts, seed {seed}", scenario.nodes),
                &outcome,
            );
            targets.at_most("p99 error, ns", error(&outcome).p99, 25.0);
            targets.at_most("violations", outcome.violations as f64, 0.0);
        }
    }
}

/// A daemon's own memory is what dropping it frees.
fn heap_of(simulation: &mut Simulation, host: usize) -> usize {
    let region = Region::new(ALLOCATOR);
    *simulation.node(host) = None;
    region.change().bytes_deallocated
}

fn scale(targets: &mut Targets) {
    for (nodes, seconds) in [(100, 8), (1024, 8), (10_000, 5)] {
        let mut scenario = Scenario::default();
        (scenario.nodes, scenario.duration) = (nodes, Duration::from_secs(seconds));
        let (began, mut simulation) = (Instant::now(), simulation(&scenario));
        let outcome = simulation.run();
        let wall = began.elapsed().as_secs_f64();
        describe(
            &format!("{nodes} hosts for {seconds} s, in {wall:.1} s"),
            &outcome,
        );
        let busiest = heap_of(&mut simulation, outcome.busiest_host) / 1024;
        let leaf = heap_of(&mut simulation, nodes - 1) / 1024;
        println!(
            "  busiest host: {:.0} packets a second, {busiest} KiB; a leaf: {leaf} KiB",
            outcome.busiest_packet_rate
        );
        targets.at_most("violations", outcome.violations as f64, 0.0);
        if nodes <= 1024 {
            targets.at_most("p99 error, ns", error(&outcome).p99, 10.0);
            targets.at_most("wall time, s", wall, 60.0);
        }
    }
}

fn wander(targets: &mut Targets) {
    for (walk_ppb, limit) in [(1.0, 2.0), (10.0, 5.0)] {
        let mut scenario = Scenario::default();
        (scenario.nodes, scenario.duration) = (9, Duration::from_secs(120));
        (
            scenario.oscillators.walk_ppb,
            scenario.oscillators.drift_ppm,
        ) = (walk_ppb, 10.0);
        let outcome = simulation(&scenario).run();
        describe(&format!("one hop, walk of {walk_ppb} ppb"), &outcome);
        targets.at_most("RMS error, ns", error(&outcome).rms, limit);
    }
}

fn mesh(targets: &mut Targets) {
    for per_pair in [true, false] {
        let rms = |shape| {
            let squares = (1..=4).map(|seed| {
                let mut scenario = Scenario::default();
                (scenario.seed, scenario.settings.layout.shape) = (seed, shape);
                (scenario.duration, scenario.warm_up) =
                    (Duration::from_secs(9), Duration::from_secs(7));
                let fabric = &mut scenario.fabric;
                *(if per_pair {
                    &mut fabric.pair_asymmetry_ns
                } else {
                    &mut fabric.link_asymmetry_ns
                }) = 50.0;
                error(&simulation(&scenario).run()).rms.powi(2)
            });
            (squares.sum::<f64>() / 4.0).sqrt()
        };
        let (tree, mesh) = (rms(Shape::Tree), rms(Shape::Mesh));
        println!(
            "50 ns of asymmetry per {}: RMS error {tree:.1} ns in a tree, {mesh:.1} ns in a mesh",
            if per_pair { "edge" } else { "cable" }
        );
        if per_pair {
            targets.at_most("mesh against tree", mesh / tree, 0.6);
        }
    }
}

fn svm(targets: &mut Targets) {
    let mut scenario = Scenario::default();
    let default_layout = error(&simulation(&scenario).run());
    scenario.settings.layout.shape = Shape::Tree;
    let comparison = svm::compare(&scenario);
    let (ours, theirs) = (error(&comparison.outcome), comparison.error);
    println!(
        "tree of degree 3, RMS / p99 in ns: SVM with C = {} {:.1} / {:.1}; unisono {:.1} / {:.1}; unisono's default layout {:.1} / {:.1}",
        comparison.cost,
        theirs.rms,
        theirs.p99,
        ours.rms,
        ours.p99,
        default_layout.rms,
        default_layout.p99
    );
    println!(
        "a fit of one epoch's points: SVM {:?}, hulls {:?}",
        comparison.svm_time, comparison.hull_time
    );
    targets.at_most(
        "error against the SVM's, same tree",
        ours.rms / theirs.rms,
        1.0 / 3.0,
    );
    targets.at_most(
        "time against the SVM's",
        comparison.hull_time.div_duration_f64(comparison.svm_time),
        0.01,
    );
}

fn main() -> ExitCode {
    let wanted = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|argument| !argument.starts_with('-')),
    );
    let sections = [
        ("scenarios", scenarios as fn(&mut Targets)),
        ("paths", paths),
        ("scale", scale),
        ("wander", wander),
        ("mesh", mesh),
        ("svm", svm),
        ("stress", stress::stress),
        ("joining", stress::joining),
    ];
    let mut targets = Targets::default();
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            section(&mut targets);
        }
    }
    ExitCode::from(u8::from(targets.missed))
}
