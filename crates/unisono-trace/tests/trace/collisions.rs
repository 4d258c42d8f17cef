//! Random jobs whose names, ranks, process ids and boots collide, with some of their files missing.
//! Each trace must get the clock that stamped it, or be refused.

use std::collections::BTreeSet;

use fastrand::Rng;
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_trace::history::{Owner, Writer};
use unisono_trace::notes::{Life, Members, Period, Process, RankNote, RunNote};

use crate::host::{Bench, EPOCH, SLICE, WEEK, condense, run, sample};

const NAMES: [&str; 5] = ["n1", "n2", "n3", "gpu1", "ubuntu"];

#[derive(Debug)]
struct Machine {
    name: &'static str,
    boot: u8,
    /// No two are alike, so a shift tells whose clock it came from.
    ahead_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    /// Each task is a rank.
    Tasks,
    /// Each host's task starts ranks, with their numbers in their environment.
    Torchrun,
    /// The same, without.
    Spawn,
}

#[derive(Debug)]
struct Job {
    style: Style,
    /// As the last release noted it: with no processes, no times and no machines.
    has_only_rank_notes: bool,
    hosts: Vec<Host>,
    ranks_per_host: u64,
    /// It lasts four seconds.
    began_ns: i64,
}

#[derive(Debug)]
struct Host {
    name: &'static str,
    machine: usize,
    first_pid: u32,
    has_history: bool,
    has_notes: bool,
}

fn draw_job(random: &mut Rng, machines: &[Machine], is_tidy: bool) -> Job {
    let (mut places, mut names) = (Vec::from_iter(0..machines.len()), NAMES);
    random.shuffle(&mut places);
    random.shuffle(&mut names);
    let style = [Style::Tasks, Style::Torchrun, Style::Spawn][random.usize(..3)];
    let has_only_rank_notes = style == Style::Tasks && random.u8(..3) == 0;
    let count = random.usize(1..=3);
    let host = |(index, (machine, name)): (usize, (usize, &'static str))| {
        // Of a job that left no file at all, nothing can be known.
        let has_notes = is_tidy || index == 0 || random.u8(..4) > 0;
        Host {
            name,
            machine,
            first_pid: if is_tidy {
                100 * (1 + machine as u32)
            } else {
                random.u32(7..10)
            },
            has_notes,
            has_history: has_notes && (is_tidy || has_only_rank_notes || random.u8(..5) > 0),
        }
    };
    let hosts = places.into_iter().zip(names).take(count).enumerate();
    Job {
        style,
        has_only_rank_notes,
        hosts: hosts.map(host).collect(),
        ranks_per_host: if style == Style::Spawn {
            2
        } else {
            random.u64(1..=2)
        },
        began_ns: random.choice([0, 0, 1, 10]).unwrap() * SECOND,
    }
}

impl Job {
    fn world_size(&self) -> u64 {
        self.hosts.len() as u64 * self.ranks_per_host
    }

    fn ranks_of(&self, place: usize) -> std::ops::Range<u64> {
        place as u64 * self.ranks_per_host..(place as u64 + 1) * self.ranks_per_host
    }

    fn write_history(&self, bench: &Bench, number: usize, host: &Host, machine: &Machine) {
        let owner = Owner {
            host: host.name.into(),
            machine: machine.name.into(),
            boot: machine.boot.to_string(),
        };
        let directory = bench.path(&format!("clocks/{number}/{}", host.name));
        let mut writer = Writer::new(&directory, owner, WEEK);
        let at = |slice| {
            let since = self.began_ns + slice * SLICE;
            sample(since, since, EPOCH + machine.ahead_ns, 1 + number as u64)
        };
        for span in condense((-1..=32).map(at)) {
            writer.append(&span).unwrap();
        }
    }

    fn write_notes(&self, bench: &Bench, number: usize, place: usize, machines: &[Machine]) {
        let (host, job) = (&self.hosts[place], number.to_string());
        let (machine, directory) = (
            &machines[host.machine],
            format!("clocks/{job}/{}", host.name),
        );
        let began_ns = EPOCH + machine.ahead_ns + self.began_ns;
        let life = Life {
            from_ns: began_ns,
            to_ns: Some(began_ns + 4 * SECOND),
        };
        let (ranks, world_size) = match self.style {
            Style::Spawn => (place as u64..place as u64 + 1, self.hosts.len() as u64),
            _ => (self.ranks_of(place), self.world_size()),
        };
        for rank in ranks {
            let world_size = Some(world_size);
            let period = (!self.has_only_rank_notes).then_some(Period { life, world_size });
            let note = RankNote {
                version: 1,
                rank,
                world_size: world_size.filter(|_| self.style != Style::Torchrun),
                host: host.name.into(),
                job: job.clone(),
                began_ns,
                history: None,
                periods: period.into_iter().collect(),
            };
            let text = serde_json::to_string(&note).unwrap();
            bench.file(&format!("{directory}/ranks/{rank}.json"), text);
        }
        let names = BTreeSet::from_iter(self.hosts.iter().map(|it| machines[it.machine].name));
        let process = |pid| Process {
            pid,
            life,
            is_renamed: false,
        };
        let pids = host.first_pid..host.first_pid + self.ranks_per_host as u32;
        let note = RunNote {
            whole: None,
            version: 1,
            host: host.name.into(),
            members: Members {
                id: job.clone(),
                count: self.hosts.len(),
                machines_differ: names.len() == self.hosts.len(),
            },
            job,
            machines: [machine.name.into()].into(),
            boot: machine.boot.to_string(),
            began_ns,
            ended_ns: began_ns + 4 * SECOND,
            is_over: true,
            history: None,
            failure: None,
            processes: pids.map(process).collect(),
        };
        if !self.has_only_rank_notes {
            let text = serde_json::to_string(&note).unwrap();
            bench.file(&format!("{directory}/run.json"), text);
        }
    }

    /// Writes each rank's trace, and gives its name and its true shift.
    fn write_traces(&self, bench: &Bench, machines: &[Machine], named: bool) -> Vec<(String, i64)> {
        let mut traces = Vec::new();
        for (place, host) in self.hosts.iter().enumerate() {
            let machine = &machines[host.machine];
            for (rank, pid) in self.ranks_of(place).zip(host.first_pid..) {
                let ts = (machine.ahead_ns + self.began_ns + 2 * SECOND) / 1000;
                let trace = serde_json::json!({
                    "baseTimeNanoseconds": EPOCH,
                    "distributedInfo": {"rank": rank, "world_size": self.world_size()},
                    "host_name": named.then_some(machine.name),
                    "traceEvents": [{"ph": "X", "pid": pid, "ts": ts, "dur": 5}],
                });
                bench.file(&format!("{rank}.json"), trace.to_string());
                traces.push((format!("{rank}.json"), -machine.ahead_ns));
            }
        }
        traces
    }
}

/// Aligns a job's traces one by one and together. Gives how many tries succeeded, and how many not.
fn try_seed(seed: u64, is_tidy: bool) -> [usize; 2] {
    let (bench, mut random) = (Bench::new(), Rng::with_seed(seed));
    let machines = Vec::from_iter((0..4).map(|number| Machine {
        name: NAMES[random.usize(..NAMES.len())],
        boot: random.u8(..3),
        ahead_ns: number * 30 * MILLISECOND,
    }));
    let count = if is_tidy { 1 } else { random.usize(1..=3) };
    let jobs = Vec::from_iter((0..count).map(|_| draw_job(&mut random, &machines, is_tidy)));
    for (number, job) in jobs.iter().enumerate() {
        for (place, host) in job.hosts.iter().enumerate() {
            if host.has_history {
                job.write_history(&bench, number, host, &machines[host.machine]);
            }
            if host.has_notes {
                job.write_notes(&bench, number, place, &machines);
            }
        }
    }
    let traces = jobs[0].write_traces(&bench, &machines, random.bool());
    let mut counts = [0; 2];
    for (index, some) in traces.chunks(1).chain([&traces[..]]).enumerate() {
        let mut request = bench.request(&Vec::from_iter(some.iter().map(|it| &*it.0)));
        request.out = bench.path(&format!("out{index}"));
        let outcome = run(&request);
        counts[usize::from(outcome.is_err())] += 1;
        match outcome {
            Ok(summary) => assert!(
                (summary.traces.iter().map(|it| it.shift_ns)).eq(some.iter().map(|it| it.1)),
                "seed {seed}: {some:?} got {summary:#?} from {jobs:#?} on {machines:#?}"
            ),
            Err(refusal) => {
                let refusal = refusal.to_string();
                assert!(refusal.contains(" --"), "seed {seed}: no flag in {refusal}");
            }
        }
    }
    counts
}

fn try_seeds(count: u64, is_tidy: bool) -> [usize; 2] {
    let count = std::env::var("SEEDS").map_or(count, |seeds| seeds.parse().unwrap());
    let each = (0..count).map(|seed| try_seed(seed, is_tidy));
    each.fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

#[test]
fn a_trace_gets_its_own_clock_or_none() {
    let [aligned, refused] = try_seeds(300, false);
    println!("{aligned} aligned, {refused} refused");
    assert!(aligned > refused / 3 && refused > aligned / 10);
}

#[test]
fn a_lone_job_with_all_its_files_needs_no_flag_whatever_its_names() {
    assert_eq!(try_seeds(50, true)[1], 0);
}
