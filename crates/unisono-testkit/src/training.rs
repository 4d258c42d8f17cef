//! A model of a training job, which writes traces in PyTorch's form and knows who held it up.
//!
//! Ranks form tensor-parallel groups of neighbors, which block in each layer's all-reduce. Across those,
//! data-parallel groups reduce each layer's gradients while the next is computed. A collective ends a
//! transfer time after its last rank has started it.

use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::path::Path;

use fastrand::Rng;

pub const BASE_NS: i64 = 1_797_000_000_000_000_000;
pub const PHASES: [&str; 4] = [
    "enumerate(DataLoader)",
    "forward",
    "backward",
    "Optimizer.step",
];
const MS: f64 = 1e6;

/// What a trace says of its collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// NCCL's kernels, with their groups and sequence numbers.
    Identified,
    /// With their groups alone.
    Grouped,
    /// With nothing but their streams.
    Bare,
    /// gloo's, on two threads for each group.
    Gloo,
}

/// A rank that takes longer over one phase.
#[derive(Clone, Debug)]
pub struct Fault {
    pub ranks: Range<usize>,
    pub phase: usize,
    pub steps: Vec<usize>,
    pub ns: f64,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub seed: u64,
    pub ranks: usize,
    /// The size of a tensor-parallel group.
    pub width: usize,
    pub steps: usize,
    pub layers: usize,
    pub dialect: Dialect,
    /// The standard deviation of each computation's length, as a share of it.
    pub jitter: f64,
    /// Of a layer's gradients. Those of activations take a tenth.
    pub transfer_ns: f64,
    /// Traces begin at one of so many steps.
    pub first_steps: usize,
    /// How many small operations each computation is made of.
    pub operations: usize,
    pub fault: Option<Fault>,
}

/// An event in true time.
#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub step: usize,
    pub times: [i64; 2],
    /// Its group's position in `pg_config`, its lane there, and its number there.
    pub collective: Option<(usize, usize, usize)>,
}

struct Run<'a> {
    model: &'a Model,
    rng: Rng,
    step: usize,
    /// Each rank's time and speed, and when its two lanes are free.
    now: Vec<f64>,
    speeds: Vec<f64>,
    free: Vec<[f64; 2]>,
    counts: [usize; 3],
    events: Vec<Vec<Event>>,
}

impl Model {
    /// Half of the seeds have a fault: a few stalls, or a rank that is always slow.
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (ranks, width) =
            [(2, 1), (4, 1), (4, 2), (8, 1), (8, 2), (8, 4), (16, 4)][rng.usize(..7)];
        let (steps, layers) = (rng.usize(10..30), rng.usize(2..6));
        let (step_ns, is_lasting) = (
            Self::plain().with_layers(layers).step_ns(),
            rng.usize(..4) == 0,
        );
        let mut stalled = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.usize(4..steps - 1)));
        stalled.sort_unstable();
        stalled.dedup();
        let rank = rng.usize(..ranks);
        let fault = Fault {
            ranks: rank..rank + 1,
            phase: rng.usize(..PHASES.len()),
            steps: if is_lasting {
                (0..steps).collect()
            } else {
                stalled
            },
            ns: step_ns
                * if is_lasting {
                    0.15 + 0.3 * rng.f64()
                } else {
                    0.6 + 2.0 * rng.f64()
                },
        };
        Self {
            seed,
            ranks,
            width,
            steps,
            layers,
            dialect: [
                Dialect::Identified,
                Dialect::Grouped,
                Dialect::Bare,
                Dialect::Gloo,
            ][rng.usize(..4)],
            jitter: 0.01 + 0.09 * rng.f64(),
            transfer_ns: (1.0 + 14.0 * rng.f64()) * MS,
            first_steps: 4,
            operations: 0,
            fault: (seed % 2 == 1).then_some(fault),
        }
    }

    /// Four healthy ranks.
    pub fn plain() -> Self {
        Self {
            seed: 1,
            ranks: 4,
            width: 1,
            steps: 12,
            layers: 3,
            dialect: Dialect::Grouped,
            jitter: 0.03,
            transfer_ns: 4.0 * MS,
            first_steps: 1,
            operations: 0,
            fault: None,
        }
    }

    fn with_layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Without communication.
    pub fn step_ns(&self) -> f64 {
        (8.0 + 15.0 * self.layers as f64) * MS
    }

    /// The world, the rank's neighbors, and its group across those.
    fn groups(&self, rank: usize) -> [Vec<usize>; 3] {
        let first = rank - rank % self.width;
        [
            (0..self.ranks).collect(),
            (first..first + self.width).collect(),
            (rank % self.width..self.ranks)
                .step_by(self.width)
                .collect(),
        ]
    }

    /// What each rank's trace holds.
    pub fn run(&self) -> Vec<Vec<Event>> {
        let mut rng = Rng::with_seed(!self.seed);
        let speeds = Vec::from_iter((0..self.ranks).map(|_| 0.995 + 0.01 * rng.f64()));
        let firsts = Vec::from_iter((0..self.ranks).map(|_| rng.usize(..self.first_steps)));
        let mut run = Run {
            model: self,
            rng,
            step: 0,
            now: vec![2000.0 * MS; self.ranks],
            speeds,
            free: vec![[0.0; 2]; self.ranks],
            counts: [0; 3],
            events: vec![Vec::new(); self.ranks],
        };
        (0..self.steps).for_each(|step| run.train(step));
        for (events, first) in run.events.iter_mut().zip(firsts) {
            events.retain(|it| it.step >= first);
        }
        run.events
    }

    /// Writes `rankN.json`. `clock` gives what a rank's clock reads at a true time.
    pub fn write(&self, directory: &Path, clock: impl Fn(usize, i64) -> i64) {
        fs::create_dir_all(directory).unwrap();
        for (rank, events) in self.run().iter().enumerate() {
            fs::write(
                directory.join(format!("rank{rank}.json")),
                self.trace(rank, events, |ns| clock(rank, ns)),
            )
            .unwrap();
        }
    }

    fn trace(&self, rank: usize, events: &[Event], clock: impl Fn(i64) -> i64) -> String {
        let (groups, micros) = (self.groups(rank), |ns: i64| {
            format!("{}.{:03}", ns / 1000, ns % 1000)
        });
        let config = groups
            .iter()
            .filter(|it| it.len() > 1)
            .map(|it| format!(r#"{{"ranks": {it:?}}}"#));
        let mut text = format!(
            r#"{{"host_name": "gpu{:04}", "baseTimeNanoseconds": {BASE_NS}, "distributedInfo": {{"rank": {rank}, "world_size": {}, "pg_config": [{}]}}, "traceEvents": ["#,
            rank / 8,
            self.ranks,
            Vec::from_iter(config).join(", ")
        );
        for event in events {
            let [start_ns, end_ns] = event.times.map(&clock);
            let mut args =
                r#""Record function id": 0, "Fwd thread id": 0, "Input Strides": [[1]]"#.to_owned();
            let (cat, name, tid) = match event.collective {
                Some((group, lane, _)) if self.dialect == Dialect::Gloo => (
                    "user_annotation",
                    "gloo:all_reduce",
                    100 + 10 * group + lane,
                ),
                Some((group, _, number)) => {
                    if self.dialect != Dialect::Bare {
                        let name = format!("{group}-{}", groups[group][0]);
                        write!(
                            args,
                            r#", "Collective name": "allreduce", "Process Group Name": "{name}""#
                        )
                        .unwrap();
                    }
                    if self.dialect == Dialect::Identified {
                        write!(args, r#", "Seq": {number}"#).unwrap();
                    }
                    (
                        "kernel",
                        "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
                        20 + group,
                    )
                }
                None => ("cpu_op", &*event.name, 7),
            };
            let [ts, dur] = [start_ns, end_ns - start_ns].map(micros);
            writeln!(text, r#"{{"ph": "X", "cat": "{cat}", "name": "{name}", "pid": 7, "tid": {tid}, "ts": {ts}, "dur": {dur}, "args": {{{args}}}}},"#).unwrap();
        }
        text + r#"{"ph": "M"}]}"#
    }
}

impl Run<'_> {
    fn train(&mut self, step: usize) {
        let (model, began) = (self.model, self.now.clone());
        self.step = step;
        self.compute(0, 3.0 * MS, true);
        for layer in 0..model.layers {
            self.compute(1, 5.0 * MS, layer == 1);
            self.reduce(1, model.transfer_ns / 10.0);
        }
        for layer in 0..model.layers {
            self.compute(2, 10.0 * MS, layer == 1);
            self.reduce(1, model.transfer_ns / 10.0);
            self.reduce(2, model.transfer_ns);
        }
        for (now, free) in self.now.iter_mut().zip(&self.free) {
            *now = now.max(free[0]).max(free[1]);
        }
        self.compute(3, 5.0 * MS, true);
        if step % 4 == 3 {
            self.reduce(0, model.transfer_ns / 20.0);
        }
        for (rank, began) in began.into_iter().enumerate() {
            self.note(
                rank,
                format!("ProfilerStep#{step}"),
                [began, self.now[rank]],
                None,
            );
        }
    }

    fn note(
        &mut self,
        rank: usize,
        name: String,
        times: [f64; 2],
        collective: Option<(usize, usize, usize)>,
    ) {
        self.events[rank].push(Event {
            name,
            step: self.step,
            times: times.map(|it| it as i64),
            collective,
        });
    }

    fn compute(&mut self, phase: usize, usual_ns: f64, may_stall: bool) {
        for rank in 0..self.model.ranks {
            // Delays have a long tail on one side only.
            let noise = 1.0 + self.model.jitter * (-(1.0 - self.rng.f64()).ln() - 1.0);
            let is_hit = |it: &&Fault| {
                may_stall
                    && it.ranks.contains(&rank)
                    && it.phase == phase
                    && it.steps.contains(&self.step)
            };
            let (start, work_ns) = (self.now[rank], usual_ns * noise * self.speeds[rank]);
            self.now[rank] += work_ns
                + self
                    .model
                    .fault
                    .as_ref()
                    .filter(is_hit)
                    .map_or(0.0, |it| it.ns);
            self.note(rank, PHASES[phase].into(), [start, self.now[rank]], None);
            let count = self.model.operations;
            for at in 0..count {
                let times = [at, at + 1].map(|at| start + work_ns * at as f64 / count as f64);
                self.note(rank, format!("aten::op{}", at % 50), times, None);
            }
        }
    }

    /// The groups across go on beside the computation: one at a time under NCCL, and two under gloo.
    fn reduce(&mut self, group: usize, transfer_ns: f64) {
        let (model, number) = (self.model, self.counts[group]);
        let lane = if model.dialect == Dialect::Gloo {
            number % 2
        } else {
            0
        };
        self.counts[group] += 1;
        let leaders = [0..1, 0..model.ranks / model.width, 0..model.width][group].clone();
        for leader in leaders.map(|it| if group == 1 { it * model.width } else { it }) {
            let members = model.groups(leader)[group].clone();
            let start = |run: &Self, rank: usize| {
                run.now[rank].max(if group == 2 {
                    run.free[rank][lane]
                } else {
                    0.0
                }) + 5000.0
            };
            let last = members
                .iter()
                .map(|&rank| start(self, rank))
                .fold(0.0, f64::max);
            let end = last + transfer_ns * (0.95 + 0.1 * self.rng.f64());
            for &rank in members.iter().filter(|_| members.len() > 1) {
                let spread_ns = if model.dialect == Dialect::Gloo {
                    100_000.0
                } else {
                    4000.0
                };
                let times = [start(self, rank), end + spread_ns * self.rng.f64()];
                self.note(rank, String::new(), times, Some((group, lane, number)));
                match group {
                    2 => self.free[rank][lane] = times[1],
                    _ => self.now[rank] = times[1],
                }
            }
        }
    }
}
