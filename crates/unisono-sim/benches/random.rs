//! The promise in many random scenarios. `SCENARIOS` sets how many (default 10,000), and
//! `FIRST_SEED` the seed of the first (default 0). An argument, `assumptions`, `failures`, `turnover` or `sickness`, runs only that part.

use std::process::ExitCode;
use std::time::Duration;

use unisono_core::Node;
use unisono_core::time::{MILLISECOND, SECOND, nanos};
use unisono_sim::FaultKind::{Crash, Cut, Deaf, Partition, Reboot, Stall, Wipe};
use unisono_sim::{Fault, FaultKind, Outcome, Replacement, Scenario, Simulation, random};

/// A root that is elected without time waits this long for a host that has time or is silent.
const ROOT_WAIT: i64 = 4 * SECOND;
/// Besides the candidates, it asks at least this many hosts.
const OTHERS_ASKED: usize = 3;
/// A link that is up for this long must bring it the time: twice the second that a start takes.
const TIME_TO_SYNC: i64 = 2 * SECOND;
/// Links are examined at this interval, which is shorter than any partition or stall.
const STEP: i64 = 10 * MILLISECOND;

fn number_in_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Runs `count` scenarios, on every core.
fn sweep(count: u64, scenario: fn(u64) -> Scenario, prepare: fn(&mut Node)) -> Vec<(u64, Outcome)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let first_seed = number_in_env("FIRST_SEED", 0);
    let run = |index| {
        let seed = first_seed + index;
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

/// The faults that are in force at some true time from `from` to `to`.
fn faults_during(scenario: &Scenario, from: i64, to: i64) -> impl Iterator<Item = &Fault> {
    scenario.faults.iter().filter(move |fault| {
        let ends = fault.lasts.map_or(i64::MAX, |it| nanos(fault.at + it));
        nanos(fault.at) <= to && from < ends
    })
}

/// Whether both daemons run at `now`, and packets pass between them both ways.
fn are_linked(scenario: &Scenario, pair: [usize; 2], now: i64) -> bool {
    !faults_during(scenario, now, now).any(|fault| {
        let [one, other] = pair.map(|host| fault.hosts.contains(&host));
        match fault.kind {
            Crash | Reboot | Wipe | Stall => one || other,
            Partition | Deaf => one != other,
            Cut => one && other,
            _ => false,
        }
    })
}

/// Why the scenario's faults do not explain a new timeline, if they do not.
///
/// A host that has served time keeps it until a reboot or a wipe takes its restart state,
/// since no run is long enough for holdover to end. A root may start another only if it has no
/// time itself, and either no host that it asks has, or it has waited and reached none that has.
fn unexplained(scenario: &Scenario, new: &Replacement) -> Option<String> {
    let was_hit = |host, kinds: &[FaultKind], since| {
        let mut faults = faults_during(scenario, since, new.at_ns);
        faults.any(|fault| kinds.contains(&fault.kind) && fault.hosts.contains(&host))
    };
    let has_time = |&host: &usize| {
        new.last_served_ns[host].is_some_and(|last| !was_hit(host, &[Reboot, Wipe], last))
    };
    let root = new.root.expect("a listed host");
    let wiped = (0..scenario.nodes).filter(|&host| was_hit(host, &[Wipe], 0));
    // A cluster that is founded anew may be unable to rule out that the old one grew, and goes on.
    if new.is_refounded && wiped.count() > 1 && scenario.nodes > 4 && has_time(&root) {
        return None;
    }
    if has_time(&root) {
        return Some(format!("root {root} had time itself"));
    }

    let candidates = new.candidates.len();
    let is_asked =
        |host: &usize| new.candidates.contains(host) || scenario.nodes <= candidates + OTHERS_ASKED;
    let sources = Vec::from_iter((0..scenario.nodes).filter(is_asked).filter(has_time));
    let began = new.at_ns - ROOT_WAIT;
    // A majority with no earlier vote cannot tell a silent host from one that never ran.
    let must_wait = !sources.is_empty() && 2 * new.earlier_voters > candidates;
    if must_wait && (began < 0 || was_hit(root, &[Crash, Reboot, Wipe], began)) {
        return Some(format!("root {root} did not wait for hosts {sources:?}"));
    }
    let was_in_reach = |&&source: &&usize| {
        let instants = (began..new.at_ns).step_by(STEP as usize);
        let linked = Vec::from_iter(instants.map(|now| are_linked(scenario, [root, source], now)));
        let mut stretches = linked.split(|is_linked| !is_linked);
        stretches.any(|stretch| stretch.len() as i64 * STEP >= TIME_TO_SYNC)
    };
    let source = sources.iter().find(was_in_reach)?;
    Some(format!(
        "root {root} could reach host {source}, which had time"
    ))
}

/// Prints the timelines that were lost with no reason, and returns in how many runs that was.
fn count_needless_losses(outcomes: &[(u64, Outcome)]) -> usize {
    let losses = outcomes.iter().filter_map(|(seed, run)| {
        let scenario = random::with_failures(*seed);
        let mut replacements = run.replacements.iter();
        let (at_ns, why) =
            replacements.find_map(|new| Some((new.at_ns, unexplained(&scenario, new)?)))?;
        println!(
            "  seed {seed}: a new timeline at {:.2} s, but {why}",
            at_ns as f64 / 1e9
        );
        Some(seed)
    });
    losses.count()
}

/// Returns whether the promise held, and the judge showed that it can fail.
fn assumptions(count: u64) -> bool {
    let within = sweep(count, random::within_assumptions, |_| {});
    let (violated, alarmed) = (
        seeds(&within, |run| run.violations > 0),
        seeds(&within, |run| run.alarms > 0),
    );
    let served = seeds(&within, |run| run.bound.is_some()).len();
    let utc = seeds(&within, |run| run.utc_bound.is_some()).len();
    println!(
        "within the assumptions: {count} scenarios, {served} served time and {utc} UTC, violations in {violated:?}, alarms in {alarmed:?}"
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

/// The same for schedules of failures, which must also keep their timeline wherever they can.
/// All faults end before the run does, so no run may end without time.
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
    let needless = count_needless_losses(&failing);
    println!("  timelines lost with no reason in {needless}");
    let split = seeds(&failing, |run| run.two_roots > 0).len();
    let disordered = seeds(&failing, |run| run.violations > run.two_roots).len();
    println!("  two roots at once in {split}; reads out of order in {disordered}");
    println!(
        "  not synced 5 s after the last fault: {unsynced:?}; the slowest of the rest took {slowest:.1} s"
    );
    let is_stuck = |&&seed: &&u64| {
        let mut scenario = random::with_failures(seed);
        scenario.duration += Duration::from_secs(5);
        let outcome = Simulation::new(scenario).expect("a valid scenario").run();
        outcome.synced_from_ns.is_none()
    };
    let stuck = Vec::from_iter(unsynced.iter().filter(is_stuck));
    println!("  nor after 10 s: {stuck:?}");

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
    lied.is_empty() && needless == 0 && stuck.is_empty() && !exposed.is_empty()
}

/// The same while candidates are replaced.
fn turnover(count: u64) -> bool {
    let runs = sweep(count, random::with_turnover, |_| {});
    let (lied, unsynced) = (
        seeds(&runs, |run| run.violations > 0),
        seeds(&runs, |run| run.synced_from_ns.is_none()),
    );
    let renewed = seeds(&runs, |run| run.timelines > 1).len();
    println!(
        "with turnover: {} schedules, {renewed} had a second timeline, violations in {lied:?}; not synced at the end: {unsynced:?}",
        runs.len()
    );
    lied.is_empty() && unsynced.is_empty()
}

/// The same for schedules of sick hosts, which must fail no healthy host's read.
fn sickness(count: u64) -> bool {
    let sick = sweep(count, random::with_sick_hosts, |_| {});
    let (lied, failed, renewed, unsynced) = (
        seeds(&sick, |run| run.violations + run.alarms > 0),
        seeds(&sick, |run| run.needless_failures > 0),
        seeds(&sick, |run| run.lost_timelines() > 0),
        seeds(&sick, |run| run.synced_from_ns.is_none()),
    );
    let moved = seeds(&sick, |run| run.root != Some(0)).len();
    let excused = seeds(&sick, |run| run.failed_reads > 0).len();
    println!(
        "with sick hosts: {count} schedules, {moved} ended on another root, a sick host's reads failed in {excused}"
    );
    println!("  violations or alarms in {lied:?}; a healthy host's reads failed in {failed:?}");
    println!("  a timeline lost in {renewed:?}; not synced at the end: {unsynced:?}");
    [lied, failed, renewed, unsynced].iter().all(Vec::is_empty)
}

fn main() -> ExitCode {
    let count = number_in_env("SCENARIOS", 10_000);
    let only = std::env::args().skip(1).find(|word| word != "--bench");
    let sound = match only.as_deref() {
        None => assumptions(count) & failures(count) & turnover(count) & sickness(count),
        Some("assumptions") => assumptions(count),
        Some("failures") => failures(count),
        Some("turnover") => turnover(count),
        Some("sickness") => sickness(count),
        Some(other) => {
            panic!("there is no part {other:?}; give assumptions, failures, turnover or sickness")
        }
    };
    ExitCode::from(u8::from(!sound))
}
