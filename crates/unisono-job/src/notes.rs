//! What a host leaves for `unisono align`: what ran on it, and the history of its clock.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use unisono_api::status::Status;
use unisono_core::time::nanos;
use unisono_trace::history::{self, History};
use unisono_trace::notes::{
    Life, Members, Period, Process, RANKS, RUN, RankNote, RunNote, VERSION,
};

use crate::clock;
use crate::job::{Identity, Job};
use crate::options::Options;
use crate::processes::{SeenProcess, system_ns};
use crate::rendezvous::{Plan, run_name};

/// A daemon writes its history about twice a second.
const HISTORY_LAG: Duration = Duration::from_millis(1200);
/// History from this long before the job is copied too, since it may show that the clock was set back.
const MARGIN: Duration = Duration::from_secs(3600);
/// The run note is written again and again, so that a killed run has an end too: often at first,
/// and less often as the run ages.
const REFRESH: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));
/// How late such a write may come.
const REFRESH_SLACK: Duration = Duration::from_secs(1);

/// What is known of one task.
#[derive(Debug, Default)]
pub struct Activity {
    pub identity: Identity,
    pub processes: Vec<SeenProcess>,
    /// On the kernel's system clock.
    pub ended_ns: Option<i64>,
}

/// One host's directory of one run of a job.
pub struct Notes {
    directory: PathBuf,
    run: RunNote,
    /// How far the daemon's system clock is ahead of the kernel's, as a skew makes it.
    ahead_ns: i64,
    /// How far the other hosts' system clocks were from this one's, if they all report to this host.
    apart_ns: Option<i64>,
    written: BTreeMap<u64, RankNote>,
    /// When the tasks were started, and the kernel's system clock then.
    began: Option<(Instant, i64)>,
    /// When the run note is to be written again.
    due: Instant,
    /// Whether the rank notes may be out of date.
    is_stale: bool,
}

impl Notes {
    /// Writes nothing yet. There is no `plan` if this host has had no rendezvous.
    pub fn new(job: &Job, options: &Options, plan: Option<&Plan>) -> Result<Self> {
        let name = plan.map_or_else(|| run_name(job), |plan| Ok(plan.name.clone()))?;
        let (id, count) = match (plan, &options.run_dir, &job.refusal) {
            (Some(plan), ..) => (name.clone(), plan.members.len()),
            // With --run-dir each host names the run by itself, and only the job's id joins them.
            (None, Some(_), None) => (hex::encode(&job.id[..8]), job.count),
            (None, ..) => (name.clone(), 1),
        };
        Ok(Self {
            directory: std::path::absolute(options.state_dir.join(&name).join(&job.host))?,
            run: RunNote {
                version: VERSION,
                host: job.host.clone(),
                job: name,
                members: Members {
                    id,
                    count,
                    machines_differ: plan.map_or(count == 1, |plan| plan.machines_differ),
                },
                boot: history::boot(),
                ..RunNote::default()
            },
            ahead_ns: options.skew_offset.unwrap_or(0),
            apart_ns: plan.filter(|it| it.place == 0).map(|it| it.apart_ns),
            written: BTreeMap::new(),
            began: None,
            due: Instant::now(),
            is_stale: true,
        })
    }

    /// The host's directory, which is made if it is missing.
    pub fn directory(&self) -> Result<&Path> {
        fs::create_dir_all(self.directory.join(RANKS)).with_context(|| {
            let shown = self.directory.display();
            format!("cannot create {shown}; pass another --state-dir")
        })?;
        Ok(&self.directory)
    }

    /// Takes what a daemon that has the time says of itself.
    pub fn take_status(
        &mut self,
        run_dir: &Path,
        status: &Status,
        is_borrowed: bool,
    ) -> Result<()> {
        let offset_ns = status.system_offset_ns.context("the daemon has no time")?;
        self.ahead_ns = clock::now(run_dir)?.estimate_ns.saturating_add(offset_ns) - system_ns();
        self.run.host.clone_from(&status.name);
        self.run.history = status.state_dir.clone().filter(|_| is_borrowed);
        self.mark_stale();
        Ok(())
    }

    /// Says that the tasks of all hosts have ended.
    pub fn end_run(&mut self) {
        self.run.whole = self
            .apart_ns
            .zip(self.began)
            .map(|(apart_ns, (_, began_ns))| Life {
                from_ns: began_ns + self.ahead_ns - apart_ns,
                to_ns: Some(system_ns() + self.ahead_ns + apart_ns),
            });
    }

    /// Says that something has happened since the last [`Self::update`].
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Writes what is due.
    pub fn update(
        &mut self,
        tasks: &[&Activity],
        failure: Option<&str>,
        is_over: bool,
    ) -> Result<()> {
        let (began, began_ns) = *self.began.get_or_insert_with(|| {
            let processes = tasks.iter().flat_map(|task| &task.processes);
            let starts = processes.map(|it| it.process.life.from_ns);
            (Instant::now(), starts.fold(system_ns(), i64::min))
        });
        self.run.began_ns = began_ns + self.ahead_ns;
        if is_over || Instant::now() >= self.due {
            self.due = Instant::now() + (began.elapsed() / 32).clamp(REFRESH.0, REFRESH.1);
            (self.run.failure, self.run.is_over) = (failure.map(Into::into), is_over);
            self.write_run(tasks)?;
        }
        if std::mem::take(&mut self.is_stale) {
            self.write_ranks(self.rank_notes(tasks))?;
        }
        Ok(())
    }

    /// Converts `life` to the daemon's system clock. An open end becomes the end of its task.
    fn life(&self, life: Life, task: &Activity) -> Life {
        Life {
            from_ns: life.from_ns + self.ahead_ns,
            to_ns: life.to_ns.or(task.ended_ns).map(|ns| ns + self.ahead_ns),
        }
    }

    fn write_run(&mut self, tasks: &[&Activity]) -> Result<()> {
        let processes = tasks.iter().flat_map(|task| {
            (task.processes.iter()).map(|&SeenProcess { process, .. }| Process {
                life: self.life(process.life, task),
                ..process
            })
        });
        self.run.processes = processes.collect();
        let ended_ns = tasks.iter().flat_map(|task| task.ended_ns).max();
        let left = self.due.saturating_duration_since(Instant::now()) + REFRESH_SLACK;
        let ended_ns = ended_ns.filter(|_| self.run.is_over);
        self.run.ended_ns = ended_ns.unwrap_or(system_ns() + nanos(left)) + self.ahead_ns;
        let machines = tasks.iter().map(|task| task.identity.machine.clone());
        self.run.machines = machines.filter(|name| !name.is_empty()).collect();
        write(&self.directory()?.join(RUN), &self.run)
    }

    /// A task stands for the ranks that its launcher gave it, unless it starts workers.
    fn rank_notes(&self, tasks: &[&Activity]) -> BTreeMap<u64, RankNote> {
        let mut notes = BTreeMap::new();
        let mut add = |rank, assumed_size, period| {
            let note = notes.entry(rank).or_insert_with(|| RankNote {
                version: VERSION,
                rank,
                world_size: assumed_size,
                host: self.run.host.clone(),
                job: self.run.job.clone(),
                began_ns: self.run.began_ns,
                history: self.run.history.clone(),
                periods: Vec::new(),
            });
            note.periods.push(period);
        };
        for task in tasks {
            let workers = (task.processes.iter()).flat_map(|it| Some((it.worker?, it.process)));
            let mut workers = workers.peekable();
            if workers.peek().is_none() {
                let (from_ns, to_ns) = (self.run.began_ns - self.ahead_ns, None);
                let life = self.life(Life { from_ns, to_ns }, task);
                let world_size = task.identity.world_size;
                for &rank in &task.identity.ranks {
                    add(rank, world_size, Period { life, world_size });
                }
            }
            for (worker, process) in workers {
                let (life, world_size) = (self.life(process.life, task), worker.world_size);
                add(worker.rank, None, Period { life, world_size });
            }
        }
        notes.values_mut().for_each(|note| join(&mut note.periods));
        notes
    }

    /// Leaves these notes, and no others.
    fn write_ranks(&mut self, notes: BTreeMap<u64, RankNote>) -> Result<()> {
        let path = |rank| self.directory.join(RANKS).join(format!("{rank}.json"));
        let before = std::mem::replace(&mut self.written, notes);
        for (&rank, note) in &self.written {
            if before.get(&rank) != Some(note) {
                write(&path(rank), note)?;
            }
        }
        for &rank in before.keys().filter(|it| !self.written.contains_key(it)) {
            let path = path(rank);
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }

    /// Copies what a borrowed daemon recorded until `ended`. A history that this user may not
    /// read still exists, so that gives only a warning.
    pub fn collect_history(&self, ended: Instant) -> Result<Option<String>> {
        let (Some(state_dir), Some((began, _))) = (&self.run.history, self.began) else {
            return Ok(None);
        };
        std::thread::sleep(HISTORY_LAG.saturating_sub(ended.elapsed()));
        let paths = History::find(state_dir).and_then(|found| {
            let own = found.iter().filter(|it| it.host() == self.run.host);
            let paths = own.map(|it| it.last_paths(began.elapsed() + MARGIN));
            paths.collect::<Result<Vec<_>>>()
        });
        let paths = match paths {
            Ok(paths) => paths.concat(),
            Err(error) => {
                return Ok(Some(format!(
                    "cannot copy the daemon's history ({error}); get a copy from its owner, for `unisono align --history`"
                )));
            }
        };
        let target = self.directory.join(history::DIRECTORY);
        for path in paths {
            let copy = target.join(path.file_name().unwrap_or_default());
            (fs::create_dir_all(&target).and_then(|()| fs::copy(&path, &copy)))
                .with_context(|| cannot_write(&copy))?;
        }
        Ok(None)
    }
}

/// Makes one period of those that overlap, as the lives of a rank and its children do.
fn join(periods: &mut Vec<Period>) {
    periods.sort_by_key(|period| (period.world_size, period.life.from_ns));
    periods.dedup_by(|next, kept| {
        let overlaps = next.world_size == kept.world_size
            && kept.life.to_ns.is_none_or(|ns| next.life.from_ns <= ns);
        if overlaps {
            kept.life.to_ns = (kept.life.to_ns.zip(next.life.to_ns)).map(|(a, b)| a.max(b));
        }
        overlaps
    });
}

fn write(path: &Path, note: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_string(note)? + "\n")
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    let shown = path.display();
    format!("cannot write {shown}; make room, or pass another --state-dir")
}
