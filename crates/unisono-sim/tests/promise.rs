//! A seeded sample of the random scenarios. `cargo bench --bench random` runs 10,000.

use unisono_sim::{Outcome, Scenario, Simulation, random};

fn run(scenario: Scenario) -> Outcome {
    Simulation::new(scenario).unwrap().run()
}

#[test]
fn the_promise_holds_within_the_assumptions_and_no_false_alarm_is_raised() {
    let mut served = 0;
    for seed in 0..150 {
        let outcome = run(random::within_assumptions(seed));
        assert_eq!((outcome.violations, outcome.alarms), (0, 0), "seed {seed}");
        served += usize::from(outcome.bound.is_some());
    }
    assert!(served > 135, "only {served} scenarios served any time");
}

#[test]
fn without_the_wander_allowance_the_judge_finds_violations() {
    let broken = (0..20).filter(|&seed| {
        run(random::without_allowance(random::within_assumptions(seed))).violations > 0
    });
    assert!(broken.count() >= 5);
}

#[test]
fn most_broken_promises_raise_an_alarm() {
    let broken = Vec::from_iter(
        (0..40)
            .map(|seed| run(random::beyond_assumptions(seed)))
            .filter(|run| run.violations > 0),
    );
    let noticed = broken.iter().filter(|run| run.alarms > 0).count();
    assert!(
        broken.len() >= 10 && noticed * 10 >= broken.len() * 8,
        "{noticed} of {}",
        broken.len()
    );
}

#[test]
fn one_seed_gives_one_run() {
    let with_seed = |seed| {
        let mut scenario = random::within_assumptions(3);
        scenario.seed = seed;
        run(scenario)
    };
    assert_eq!(with_seed(1), with_seed(1));
    assert_ne!(with_seed(1), with_seed(2));
}

#[test]
fn no_schedule_of_failures_breaks_the_promise_and_all_are_synced_five_seconds_after() {
    // In the last two, a candidate that votes twice makes two roots unless that is guarded against.
    let seeds = (0..100).chain([256, 489]);
    let outcomes = Vec::from_iter(seeds.clone().map(|seed| run(random::with_failures(seed))));
    for (seed, outcome) in seeds.zip(&outcomes) {
        assert_eq!(
            (outcome.violations, outcome.synced_from_ns.is_some()),
            (0, true),
            "seed {seed}"
        );
    }
    assert!(
        outcomes
            .iter()
            .filter(|outcome| outcome.root != Some(0))
            .count()
            > 20
    );
}

#[test]
fn no_schedule_breaks_the_promise_while_candidates_and_settings_change() {
    for seed in 0..30 {
        let outcome = run(random::with_turnover(seed));
        let figures = (outcome.violations, outcome.synced_from_ns.is_some());
        assert_eq!(figures, (0, true), "seed {seed}");
    }
}
