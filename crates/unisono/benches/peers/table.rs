//! The figures and the targets, as Markdown.

use itertools::Itertools;

use crate::figures::{Case, Figure, Program, Results, median};

struct Target {
    name: &'static str,
    figure: Figure,
    /// unisono is compared with the best of these.
    rivals: &'static [Program],
    at_most: f64,
    cases: &'static [Case],
}

const fn target(
    name: &'static str,
    figure: Figure,
    rivals: &'static [Program],
    at_most: f64,
    cases: &'static [Case],
) -> Target {
    Target {
        name,
        figure,
        rivals,
        at_most,
        cases,
    }
}

const BEST: &[Program] = &Program::CHRONY;
const CLIENT: &[Program] = &[Program::Chrony128];
/// Congestion in one direction makes the path asymmetric. No method can see that, so it has no
/// target for the error.
const SYMMETRIC: &[Case] = &[Case::Closnet, Case::Idle, Case::Busy, Case::BothWays];
const IDLE: &[Case] = &[Case::Idle];
const TOGETHER: &[Case] = &[
    Case::Closnet,
    Case::Idle,
    Case::Busy,
    Case::OneWay,
    Case::BothWays,
];
const TARGETS: [Target; 6] = [
    target("Median error", |it| it.median_error, BEST, 0.1, SYMMETRIC),
    target("p99 error", |it| it.p99_error, BEST, 0.2, SYMMETRIC),
    target("Median bound", |it| it.median_bound, BEST, 0.6, TOGETHER),
    target("Median bound, idle", |it| it.median_bound, BEST, 0.4, IDLE),
    target("CPU", |it| it.cpu_percent, CLIENT, 1.0, TOGETHER),
    target("CPU, idle", |it| it.cpu_percent, CLIENT, 0.45, IDLE),
];

pub fn time(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|&(size, _)| nanos >= size) {
        Some((size, unit)) if nanos < 10.0 * size => format!("{:.1} {unit}", nanos / size),
        Some((size, unit)) => format!("{:.0} {unit}", nanos / size),
        None => format!("{nanos:.0} ns"),
    }
}

pub fn print_figures(results: &Results) {
    println!(
        "| Case | Program | Median error | p99 | Maximum | Median bound | Lock | CPU | Memory |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
    for (case, programs) in &results.0 {
        for (row, (program, runs)) in programs.iter().enumerate() {
            let typical = |figure: Figure| median(runs.iter().filter_map(figure));
            let worst = runs.iter().filter_map(|run| run.max_error).reduce(f64::max);
            let cells = [
                (row == 0).then(|| case.to_string()),
                Some(program.to_string()),
                typical(|run| run.median_error).map(time),
                typical(|run| run.p99_error).map(time),
                worst.map(time),
                typical(|run| run.median_bound).map(time),
                typical(|run| run.lock).map(time),
                typical(|run| run.cpu_percent).map(|cpu| format!("{cpu:.2}%")),
                typical(|run| run.resident_bytes).map(|bytes| format!("{:.1} MB", bytes / 1e6)),
            ];
            println!("| {} |", cells.map(Option::unwrap_or_default).join(" | "));
        }
    }
}

/// Prints each run's ratio to chrony, and counts the targets that the median run misses.
pub fn print_targets(results: &Results) -> usize {
    let cases = results.0.keys();
    println!("\n| Ratio to chrony | At most | {} |", cases.format(" | "));
    println!("|---|--:|{}", "--:|".repeat(results.0.len()));
    let mut misses = 0;
    for target in TARGETS {
        let cells = results.0.iter().map(|(case, programs)| {
            let of = |program, run: usize| (target.figure)(&programs.get(program)?[run]);
            let compared = target
                .rivals
                .iter()
                .any(|rival| programs.contains_key(rival));
            let own_runs = programs.get(&Program::Unisono).filter(|_| compared);
            let ratios = Vec::from_iter((0..own_runs.map_or(0, Vec::len)).map(|run| {
                let rivals = target.rivals.iter().filter_map(|rival| of(rival, run));
                // A run in which either side gave no figure shows nothing, and so is a miss.
                let both = of(&Program::Unisono, run).zip(rivals.reduce(f64::min));
                both.map_or(f64::INFINITY, |(own, best)| own / best)
            }));
            let over = median(ratios.clone()).is_some_and(|ratio| ratio > target.at_most);
            let missed = over && target.cases.contains(case);
            misses += usize::from(missed);
            let verdict = if missed { " (missed)" } else { "" };
            format!("{:.2}{verdict}", ratios.iter().format(", "))
        });
        let (name, at_most) = (target.name, target.at_most);
        println!("| {name} | {at_most} | {} |", cells.format(" | "));
    }
    let runs = results.0.values().flat_map(|programs| programs.values());
    let faults: usize = runs.flatten().map(|run| run.faults).sum();
    println!("\nFailed reads and broken promises: {faults}");
    misses + faults
}
