//! The promise in many random scenarios. `SCENARIOS` sets how many (default 10,000).
//! An argument, `assumptions` or `failures`, runs only that part.

use std::process::ExitCode;

use unisono_core::Node;
use unisono_sim::{Outcome, Scenario, Simulation, random};

/// Runs the scenarios of seeds below `count`, on every core.
fn sweep(count: u64, scenario: fn(u64) -> Scenario, prepare: fn(&mut Node)) -> Vec<(u64, Outcome)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |seed| {
        let mut simulation = Simulation::new(scenario(seed)).expect("a valid scenario");
        simulation.on_start(prepare);
        (seed, simulation.run())
    };
    std::thread::scope(|scope| {
        let share =
            |first| scope.spawn(move || Vec::from_iter((first..count).step_by(threads).map(run)));
        let shares = Vec::from_iter((0..threads as u64).map(share));
        shares
            .into_iter()
            .flat_map(|share| share.join().expect("no panic"))
            .collect()
    })
}

fn seeds(outcomes: &[(u64, Outcome)], pick: impl Fn(&Outcome) -> bool) -> Vec<u64> {
    outcomes
        .iter()
        .filter(|(_, outcome)| pick(outcome))
        .map(|&(seed, _)| seed)
        .collect()
}

/// Returns whether the promise held, and the judge showed that it can fail.
fn assumptions(count: u64) -> bool {
    let within = sweep(count, random::within_assumptions, |_| {});
    let (violated, alarmed) = (
        seeds(&within, |run| run.violations > 0),
        seeds(&within, |run| run.alarms > 0),
    );
    let served = seeds(&within, |run| run.bound.is_some()).len();
    println!(
        "within the assumptions: {count} scenarios, {served} served time, violations in {violated:?}, alarms in {alarmed:?}"
    );

    let unguarded = sweep(
        count / 10,
        |seed| random::without_allowance(random::within_assumptions(seed)),
        |_| {},
    );
    let caught = seeds(&unguarded, |run| run.violations > 0).len();
    println!(
        "with no wander allowance: violations in {caught} of {}",
        unguarded.len()
    );

    let beyond = sweep(count / 10, random::beyond_assumptions, |_| {});
    let broken = seeds(&beyond, |run| run.violations > 0).len();
    let noticed = seeds(&beyond, |run| run.violations > 0 && run.alarms > 0).len();
    let alarms = seeds(&beyond, |run| run.alarms > 0).len();
    println!(
        "beyond the assumptions: {} scenarios, alarms in {alarms}; violations in {broken}, of which {noticed} raised an alarm",
        beyond.len()
    );
    violated.is_empty() && alarmed.is_empty() && caught > 0
}

/// The same for schedules of failures.
fn failures(count: u64) -> bool {
    let failing = sweep(count, random::with_failures, |_| {});
    let (lied, unsynced) = (
        seeds(&failing, |run| run.violations > 0),
        seeds(&failing, |run| run.synced_from_ns.is_none()),
    );
    let slowest = failing
        .iter()
        .filter_map(|(_, run)| run.synced_from_ns)
        .max()
        .unwrap_or(0) as f64
        / 1e9
        - random::CALM_FROM.as_secs_f64();
    let moved = seeds(&failing, |run| run.root != Some(0)).len();
    let renewed = seeds(&failing, |run| run.timelines > 1).len();
    println!(
        "with failures: {count} schedules, {moved} ended on another root, {renewed} on a new timeline, violations in {}: {lied:?}",
        lied.len()
    );
    let split = seeds(&failing, |run| run.two_roots > 0).len();
    let disordered = seeds(&failing, |run| run.violations > run.two_roots).len();
    println!("  two roots at once in {split}; reads out of order in {disordered}");
    println!(
        "  not synced 5 s after the last fault: {unsynced:?}; the slowest of the rest took {slowest:.1} s"
    );

    let hasty = sweep(
        count / 10,
        random::with_failures,
        Node::skip_wait_for_old_lease,
    );
    let exposed = seeds(&hasty, |run| run.violations > 0);
    println!(
        "when a new root skips its wait: violations in {} of {}, first {:?}",
        exposed.len(),
        hasty.len(),
        exposed.first()
    );
    lied.is_empty() && unsynced.is_empty() && !exposed.is_empty()
}

fn main() -> ExitCode {
    let count = std::env::var("SCENARIOS").map_or(10_000, |count| count.parse().expect("a number"));
    let only = std::env::args().skip(1).find(|word| word != "--bench");
    let sound = match only.as_deref() {
        None => assumptions(count) & failures(count),
        Some("assumptions") => assumptions(count),
        Some("failures") => failures(count),
        Some(other) => panic!("there is no part {other:?}; give assumptions or failures"),
    };
    ExitCode::from(u8::from(!sound))
}
