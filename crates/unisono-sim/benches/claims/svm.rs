//! The baseline: a soft-margin linear SVM fitted to each epoch of each edge, on the very probes
//! that unisono gets. An epoch's line serves during the epoch after next, which ends 2.5 epochs
//! past its middle. The best of several costs is reported.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use libsvm_rs::{KernelType, SvmNode, SvmParameter, SvmProblem};
use unisono_core::estimator::hull::{Corridor, Line, Point};
use unisono_core::estimator::{Constraint, Side};
use unisono_core::link::{EdgeRecord, LinkEvent};
use unisono_core::time::{FineTime, Local, MILLISECOND, Remote, Time, nanos};
use unisono_core::{Event, Node};
use unisono_sim::{Outcome, Scenario, Simulation, Spread};

const EPOCH: i64 = 500 * MILLISECOND;
const COSTS: [f64; 4] = [0.01, 0.1, 1.0, 100.0];
/// Offsets go in as microseconds and times in this unit, so that the margin is near vertical.
const TIME_UNIT: f64 = 50e6;

type Probe = Constraint<Local, Remote>;

pub struct Comparison {
    pub outcome: Outcome,
    pub error: Spread,
    pub cost: f64,
    pub svm_time: Duration,
    pub hull_time: Duration,
}

fn offset(probe: &Probe) -> i64 {
    probe.there.nanos() - probe.here.nanos()
}

fn fit_hulls(probes: &[Probe]) -> Option<Line> {
    let mut corridor = Corridor::default();
    for probe in probes {
        let (x, y) = (probe.here.nanos(), offset(probe));
        match probe.side {
            Side::Upper => corridor.upper.insert(Point { x, y, slack: 0 }),
            Side::Lower => corridor.lower.insert(Point { x, y: -y, slack: 0 }),
        }
    }
    let middle = probes[probes.len() / 2];
    corridor.center(Line {
        x: middle.here.nanos(),
        y: offset(&middle),
        rest: 0.0,
        slope: corridor.best_slope()?,
    })
}

/// `trend` is taken out first, or the drift would tilt the margin.
fn problem(probes: &[Probe], trend: &Line) -> SvmProblem {
    let features = |probe: &Probe| {
        let age = (probe.here.nanos() - trend.x) as f64;
        let residual = (offset(probe) - trend.y) as f64 - trend.slope * age;
        vec![
            SvmNode {
                index: 1,
                value: age / TIME_UNIT,
            },
            SvmNode {
                index: 2,
                value: residual / 1e3,
            },
        ]
    };
    let labels = probes
        .iter()
        .map(|probe| if probe.side == Side::Upper { 1.0 } else { -1.0 })
        .collect();
    SvmProblem {
        labels,
        instances: probes.iter().map(features).collect(),
    }
}

fn fit_svm(problem: &SvmProblem, trend: &Line, cost: f64) -> Line {
    let parameters = SvmParameter {
        kernel_type: KernelType::Linear,
        c: cost,
        ..SvmParameter::default()
    };
    let model = libsvm_rs::train::svm_train(problem, &parameters);
    let weight = |feature: usize| {
        model
            .sv
            .iter()
            .zip(&model.sv_coef[0])
            .map(|(vector, share)| share * vector[feature].value)
            .sum::<f64>()
    };
    Line {
        rest: model.rho[0] / weight(1) * 1e3,
        slope: trend.slope - weight(0) / weight(1) * 1e3 / TIME_UNIT,
        ..*trend
    }
}

pub fn compare(scenario: &Scenario) -> Comparison {
    libsvm_rs::set_quiet(true);
    let mut simulation = Simulation::new(scenario.clone()).expect("a valid scenario");
    simulation.on_start(Node::start_recording);
    let roster = simulation.roster();
    let parents = Vec::from_iter(
        roster
            .seats()
            .map(|(_, seat)| roster.position(seat.parent?)),
    );
    let ids = Vec::from_iter(roster.members().iter().map(|member| member.id));

    let mut epochs: BTreeMap<(usize, i64), Vec<Probe>> = BTreeMap::new();
    let mut truths = Vec::new();
    for now in
        (nanos(scenario.warm_up)..nanos(scenario.duration)).step_by(20 * MILLISECOND as usize)
    {
        simulation.advance(now, |host, event| match event {
            Event::Link(peer, LinkEvent::Recorded(EdgeRecord::Probe(probe)))
                if parents[host].is_some_and(|parent| ids[parent] == peer) =>
            {
                epochs
                    .entry((host, probe.here.nanos().div_euclid(EPOCH)))
                    .or_default()
                    .push(probe);
            }
            _ => {}
        });
        truths.push(Vec::from_iter(
            (0..scenario.nodes).map(|host| simulation.stamp_clock(host)),
        ));
    }
    // The first and last epochs of an edge are partial, and never serve. A whole one has about 1,000 probes.
    epochs.retain(|_, probes| probes.len() > 700);

    let began = Instant::now();
    let trends = black_box(Vec::from_iter(
        epochs
            .values()
            .map(|probes| fit_hulls(probes).expect("a line")),
    ));
    let hull_time = began.elapsed() / epochs.len() as u32;
    let problems = Vec::from_iter(
        epochs
            .values()
            .zip(&trends)
            .map(|(probes, trend)| problem(probes, trend)),
    );

    let trial = |cost| {
        let began = Instant::now();
        let lines = problems
            .iter()
            .zip(&trends)
            .map(|(problem, trend)| fit_svm(problem, trend, cost));
        let lines = BTreeMap::from_iter(epochs.keys().copied().zip(lines));
        let svm_time = began.elapsed() / epochs.len() as u32;
        let at_root = |mut host: usize, mut time: FineTime<Local>| {
            while let Some(parent) = parents[host] {
                let line = lines.get(&(host, time.whole.nanos().div_euclid(EPOCH) - 2))?;
                let gained = line.rest + line.slope * time.since(Time::new(line.x));
                (host, time) = (
                    parent,
                    FineTime {
                        whole: time.whole + line.y,
                        ..time
                    }
                    .plus(gained),
                );
            }
            Some(time)
        };
        let errors = truths.iter().flat_map(|clocks| {
            (1..clocks.len())
                .filter_map(|host| Some(at_root(host, clocks[host])?.since(clocks[0]) as f32))
        });
        (
            Spread::of(&mut Vec::from_iter(errors)).expect("some errors"),
            cost,
            svm_time,
        )
    };
    let best = COSTS
        .into_iter()
        .map(trial)
        .min_by(|one, other| one.0.rms.total_cmp(&other.0.rms));
    let (error, cost, svm_time) = best.expect("some costs");
    Comparison {
        outcome: simulation.outcome(),
        error,
        cost,
        svm_time,
        hull_time,
    }
}
