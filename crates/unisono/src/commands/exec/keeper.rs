//! The one process on each of a job's hosts that keeps its clock, from the first task to the job's end.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use libc::SIGTERM;

use super::Options;
use super::clock::{self, Daemon};
use super::job::Job;
use super::local::{self, FromKeeper, FromTask, Ranks};
use super::meeting::Party;
use super::notes::Notes;
use super::source::{Arrangement, Source, arrange};
use crate::commands::flag_on;

/// How often the clock is looked at, before the tasks start and after.
const EAGER_INTERVAL: Duration = Duration::from_millis(10);
const CALM_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_TASK_PATIENCE: Duration = Duration::from_secs(10);
const SEND_PATIENCE: Duration = Duration::from_secs(1);

enum Event {
    Joined(usize, UnixStream),
    Said(usize, FromTask),
    Left(usize),
    Arranged(Box<Arrangement>),
    AllHostsDone,
}

struct Task {
    /// None once it has left.
    stream: Option<UnixStream>,
    ranks: Ranks,
    is_done: bool,
}

struct Clock {
    run_dir: PathBuf,
    daemon: Option<Daemon>,
    notes: Notes,
    since: Instant,
    /// That of the first time read.
    timeline: Option<u64>,
}

struct Keeper {
    job: Job,
    host: String,
    options: Options,
    tasks: BTreeMap<usize, Task>,
    clock: Option<Clock>,
    /// Held until this host is done.
    party: Option<Party>,
    awaits_other_hosts: bool,
    began: Instant,
    /// When the tasks were let start, and when the last ended.
    released: Option<Instant>,
    ended: Instant,
    failure: Option<String>,
}

pub fn run(directory: &Path) -> Result<()> {
    let stop = flag_on(&[SIGTERM])?;
    let (job, options) = local::setup(directory)?;
    let listener = UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (sender, events) = mpsc::channel();
    let door = sender.clone();
    thread::Builder::new().spawn(move || admit(&listener, &door))?;
    let (arranged, terms) = (sender.clone(), (job.clone(), options.clone()));
    let place = directory.to_owned();
    thread::Builder::new().spawn(move || {
        let arrangement = arrange(&terms.0, &terms.1, &place);
        let _ = arranged.send(Event::Arranged(arrangement.into()));
    })?;

    let mut keeper = Keeper {
        host: job.hosts()?.swap_remove(job.place).name,
        job,
        options,
        tasks: BTreeMap::new(),
        clock: None,
        party: None,
        awaits_other_hosts: false,
        began: Instant::now(),
        released: None,
        ended: Instant::now(),
        failure: None,
    };
    keeper.serve(&events, &sender, &stop);
    keeper.close_clock();
    let left = local::leave(directory);
    keeper.broadcast(&FromKeeper::Over);
    left
}

/// A caller that says nothing only wanted to know that this keeper lives.
fn admit(listener: &UnixListener, events: &Sender<Event>) {
    for (id, stream) in listener.incoming().map_while(Result::ok).enumerate() {
        let events = events.clone();
        let _ = thread::Builder::new().spawn(move || {
            stream.set_write_timeout(Some(SEND_PATIENCE)).ok()?;
            let mut messages = local::messages(stream.try_clone().ok()?).peekable();
            messages.peek()?;
            events.send(Event::Joined(id, stream)).ok()?;
            let said = messages.map(|message| Event::Said(id, message));
            said.chain([Event::Left(id)])
                .try_for_each(|event| events.send(event).ok())
        });
    }
}

impl Keeper {
    fn serve(&mut self, events: &Receiver<Event>, sender: &Sender<Event>, stop: &AtomicBool) {
        // Warnings need a task to print them, and the first is connected already.
        let (mut early, deadline) = (Vec::new(), self.began + FIRST_TASK_PATIENCE);
        while self.tasks.is_empty() {
            match events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(event @ Event::Joined(..)) => self.handle(event),
                Ok(event) => early.push(event),
                Err(_) => return,
            }
        }
        early.into_iter().for_each(|event| self.handle(event));
        loop {
            let interval = self.released.map_or(EAGER_INTERVAL, |_| CALM_INTERVAL);
            if let Ok(event) = events.recv_timeout(interval) {
                self.handle(event);
            }
            if let Err(error) = self.watch_clock() {
                self.fail(&error);
            }
            self.note_ranks();
            let stop = stop.load(Ordering::Relaxed);
            if self.has_running_tasks() || (self.expects_tasks() && !stop) {
                continue;
            }
            if let Some(party) = self.party.take() {
                let sender = sender.clone();
                let finished = party.finish(move || drop(sender.send(Event::AllHostsDone)));
                self.awaits_other_hosts = finished.is_ok();
            }
            if stop || !self.awaits_other_hosts {
                return;
            }
        }
    }

    fn has_running_tasks(&self) -> bool {
        self.tasks.values().any(|task| !task.is_done)
    }

    fn expects_tasks(&self) -> bool {
        let expected = self.job.local_tasks.unwrap_or(1) as usize;
        self.tasks.len() < expected && self.began.elapsed() < self.options.timeout
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Joined(id, stream) => {
                let failure = self.failure.clone();
                let failure = failure.map(|cause| FromKeeper::NoClock { cause, warn: false });
                for message in failure
                    .into_iter()
                    .chain(self.released.map(|_| self.start()))
                {
                    let _ = local::send(&stream, &message);
                }
                let task = Task {
                    stream: Some(stream),
                    ranks: Ranks::default(),
                    is_done: false,
                };
                self.tasks.insert(id, task);
            }
            Event::Said(id, FromTask::Ranks(ranks)) => {
                self.tasks.entry(id).and_modify(|task| task.ranks = ranks);
            }
            Event::Said(id, FromTask::Done) => self.end_task(id),
            Event::Left(id) => {
                self.end_task(id);
                self.tasks.entry(id).and_modify(|task| task.stream = None);
            }
            Event::Arranged(arrangement) => {
                self.party = arrangement.party;
                arrangement.warning.iter().for_each(|text| self.warn(text));
                match arrangement
                    .source
                    .and_then(|source| self.open_clock(source))
                {
                    Ok(clock) => self.clock = Some(clock),
                    Err(error) => self.fail(&error),
                }
            }
            Event::AllHostsDone => self.awaits_other_hosts = false,
        }
    }

    fn end_task(&mut self, id: usize) {
        if let Some(task) = self.tasks.get_mut(&id).filter(|task| !task.is_done) {
            (task.is_done, self.ended) = (true, Instant::now());
        }
    }

    fn open_clock(&self, source: Source) -> Result<Clock> {
        let (run_dir, options) = (std::path::absolute(source.run_dir)?, &self.options);
        let borrowed = source.config.is_none();
        let notes = Notes::create(&options.state_dir, &source.run, &self.host, borrowed)?;
        let start = |config: PathBuf| {
            Daemon::start(&config, &self.host, &run_dir, notes.directory(), options)
        };
        Ok(Clock {
            daemon: source.config.map(start).transpose()?,
            run_dir,
            notes,
            since: Instant::now(),
            timeline: None,
        })
    }

    fn watch_clock(&mut self) -> Result<()> {
        let is_needed = self.has_running_tasks();
        let Some(clock) = &mut self.clock else {
            return Ok(());
        };
        if let Some(Err(error)) = clock.daemon.as_mut().map(Daemon::keep_running) {
            clock.daemon = None;
            return Err(error);
        }
        let began = self.released.unwrap_or_else(Instant::now);
        let time = clock::now(&clock.run_dir)
            .and_then(|time| clock.notes.consult(&clock.run_dir, began).map(|()| time));
        match (time, clock.timeline) {
            (Ok(time), None) => {
                clock.timeline = Some(time.timeline);
                self.note_ranks();
                self.release();
            }
            (Err(error), None) if clock.since.elapsed() > self.options.timeout => {
                let timeout = humantime::format_duration(self.options.timeout);
                let mend = match clock.daemon {
                    Some(_) => "; the hosts must reach each other over UDP",
                    None => "",
                };
                bail!("no time after {timeout}{mend}: {error:#}");
            }
            (Ok(time), Some(first)) if is_needed && time.timeline != first => {
                bail!("a new timeline began, so times before and after cannot be compared")
            }
            (Err(error), Some(_)) if is_needed => return Err(error),
            _ => {}
        }
        Ok(())
    }

    fn note_ranks(&mut self) {
        let ranks = self.tasks.values().flat_map(|Task { ranks, .. }| {
            ranks.numbers.iter().map(|&rank| (rank, ranks.world_size))
        });
        let noted = (self.clock.as_mut()).map(|clock| clock.notes.update(ranks.collect()));
        if let Some(Err(error)) = noted {
            self.warn(&format!("{error:#}"));
        }
    }

    fn close_clock(&mut self) {
        let (Some(clock), Some(released)) = (self.clock.take(), self.released) else {
            return;
        };
        if self
            .tasks
            .values()
            .all(|task| task.ranks.numbers.is_empty())
        {
            self.warn(
                "no rank is known to have run here; pass --rank, or give `unisono align` a --host",
            );
        }
        if let Err(error) = clock.notes.collect_history(released, self.ended) {
            self.warn(&format!("{error:#}"));
        }
    }

    fn start(&self) -> FromKeeper {
        FromKeeper::Start(self.clock.as_ref().map(|clock| clock.run_dir.clone()))
    }

    fn release(&mut self) {
        if self.released.is_none() {
            self.released = Some(Instant::now());
            self.broadcast(&self.start());
        }
    }

    /// Only the first failure is told.
    fn fail(&mut self, error: &anyhow::Error) {
        if self.failure.is_none() {
            let cause = format!("{}: {error:#}", self.host);
            for (index, stream) in self.streams().enumerate() {
                let (cause, warn) = (cause.clone(), index == 0);
                let _ = local::send(stream, &FromKeeper::NoClock { cause, warn });
            }
            self.failure = Some(cause);
        }
        self.release();
    }

    fn warn(&self, text: &str) {
        let warning = FromKeeper::Warning(format!("{}: {text}", self.host));
        let _ = (self.streams()).find(|stream| local::send(stream, &warning).is_ok());
    }

    fn broadcast(&self, message: &FromKeeper) {
        for stream in self.streams() {
            let _ = local::send(stream, message);
        }
    }

    fn streams(&self) -> impl Iterator<Item = &UnixStream> {
        self.tasks.values().filter_map(|task| task.stream.as_ref())
    }
}
