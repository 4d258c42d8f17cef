//! The promise in many random scenarios. `SCENARIOS` sets how many (default 10,000).

use std::process::ExitCode;

use unisono_sim::{Outcome, Scenario, Simulation, random};

/// Runs the scenarios of seeds below `count`, on every core.
fn sweep(count: u64, scenario: impl Fn(u64) -> Scenario + Sync) -> Vec<(u64, Outcome)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |seed| {
        (
            seed,
            Simulation::new(scenario(seed))
                .expect("a valid scenario")
                .run(),
        )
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

fn main() -> ExitCode {
    let count = std::env::var("SCENARIOS").map_or(10_000, |count| count.parse().expect("a number"));

    let within = sweep(count, random::within_assumptions);
    let (violated, alarmed) = (
        seeds(&within, |run| run.violations > 0),
        seeds(&within, |run| run.alarms > 0),
    );
    let served = seeds(&within, |run| run.bound.is_some()).len();
    println!(
        "within the assumptions: {count} scenarios, {served} served time, violations in {violated:?}, alarms in {alarmed:?}"
    );

    let unguarded = sweep(count / 10, |seed| {
        random::without_allowance(random::within_assumptions(seed))
    });
    let caught = seeds(&unguarded, |run| run.violations > 0).len();
    println!(
        "with no wander allowance: violations in {caught} of {}",
        unguarded.len()
    );

    let beyond = sweep(count / 10, random::beyond_assumptions);
    let broken = seeds(&beyond, |run| run.violations > 0).len();
    let noticed = seeds(&beyond, |run| run.violations > 0 && run.alarms > 0).len();
    let alarms = seeds(&beyond, |run| run.alarms > 0).len();
    println!(
        "beyond the assumptions: {} scenarios, alarms in {alarms}; violations in {broken}, of which {noticed} raised an alarm",
        beyond.len()
    );

    ExitCode::from(u8::from(
        !violated.is_empty() || !alarmed.is_empty() || caught == 0,
    ))
}
