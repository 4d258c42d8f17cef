//! The host agent: the process that keeps a job's clock on one host, from its first task to the job's end.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::directory::SHARED_MEMORY;
use crate::job::Job;
use crate::local::{self, FromAgent, FromTask};
use crate::monitor::Monitor;
use crate::notes::{Activity, Notes};
use crate::options::Options;
use crate::processes::system_ns;
use crate::rendezvous::Members;
use crate::source::{Setup, set_up};

/// How often the clock is looked at, before the tasks start and after.
const STARTING_INTERVAL: Duration = Duration::from_millis(10);
const RUNNING_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_TASK_TIMEOUT: Duration = Duration::from_secs(10);
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// Each task has a thread here, which only reads lines.
const STACK_BYTES: usize = 128 << 10;

enum Event {
    Joined(usize, Arc<UnixStream>),
    Said(usize, FromTask),
    Left(usize),
    SetUp(Box<Setup>),
    AllHostsDone,
}

struct Agent {
    job: Job,
    options: Options,
    tasks: BTreeMap<usize, Activity>,
    /// Those of the tasks that are still connected.
    streams: BTreeMap<usize, Arc<UnixStream>>,
    notes: Option<Notes>,
    clock: Option<Monitor>,
    /// Held until this host is done.
    members: Option<Members>,
    awaits_other_hosts: bool,
    began: Instant,
    /// Whether the tasks were told to start.
    is_released: bool,
    /// When the last of them ended.
    ended: Instant,
    failure: Option<String>,
}

/// Serves the job that the task which started this process describes. Once `stop` is set, it waits
/// only for the tasks that are running.
pub fn run(stop: &AtomicBool) -> Result<()> {
    let (job, options, listener) = local::inherit()?;
    // There is a connection to each task, and on the first host to each other host.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let (sender, events) = mpsc::channel();
    let (from_tasks, memory) = (
        sender.clone(),
        File::open(SHARED_MEMORY).or_else(|_| File::open("/"))?,
    );
    thread::Builder::new().spawn(move || accept(&listener, &memory, &from_tasks))?;
    // Warnings need a task to print them.
    let first_task = events.recv_timeout(FIRST_TASK_TIMEOUT)?;
    thread::Builder::new().spawn({
        let (job, options, sender) = (job.clone(), options.clone(), sender.clone());
        move || drop(sender.send(Event::SetUp(set_up(&job, &options).into())))
    })?;

    let mut agent = Agent {
        job,
        options,
        tasks: BTreeMap::new(),
        streams: BTreeMap::new(),
        notes: None,
        clock: None,
        members: None,
        awaits_other_hosts: false,
        began: Instant::now(),
        is_released: false,
        ended: Instant::now(),
        failure: None,
    };
    agent.handle(first_task);
    agent.serve(&events, &sender, stop);
    agent.close();
    agent.broadcast(&FromAgent::Over);
    Ok(())
}

fn accept(listener: &UnixListener, memory: &File, events: &Sender<Event>) {
    for (id, stream) in listener.incoming().enumerate() {
        let Ok(stream) = stream.map(Arc::new) else {
            thread::sleep(STARTING_INTERVAL);
            continue;
        };
        if local::welcome(&stream, memory).is_err() {
            continue;
        }
        let events = events.clone();
        let _ = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || {
                stream.set_write_timeout(Some(SEND_TIMEOUT)).ok()?;
                events.send(Event::Joined(id, stream.clone())).ok()?;
                let said = local::messages(&*stream).map(|message| Event::Said(id, message));
                said.chain([Event::Left(id), Event::Said(id, FromTask::Done)])
                    .try_for_each(|event| events.send(event).ok())
            });
    }
}

impl Agent {
    fn serve(&mut self, events: &Receiver<Event>, sender: &Sender<Event>, stop: &AtomicBool) {
        loop {
            let interval = match self.is_released {
                true => RUNNING_INTERVAL,
                false => STARTING_INTERVAL,
            };
            let first = events.recv_timeout(interval);
            (first.into_iter().chain(events.try_iter())).for_each(|event| self.handle(event));
            let outcome = self.watch_clock().and(self.take_notes(false));
            self.check(outcome);
            if self.clock.as_ref().is_some_and(Monitor::has_had_time) {
                self.release();
            }
            self.miss_tasks();
            let stop = stop.load(Ordering::Relaxed);
            if self.has_running_tasks() || (self.expects_tasks() && !stop) {
                continue;
            }
            if let Some(members) = self.members.take() {
                let sender = sender.clone();
                let finished = members.finish(move || drop(sender.send(Event::AllHostsDone)));
                self.awaits_other_hosts = finished.is_ok();
            }
            if stop || !self.awaits_other_hosts {
                return;
            }
        }
    }

    fn has_running_tasks(&self) -> bool {
        self.tasks.values().any(|task| task.ended_ns.is_none())
    }

    fn expects_tasks(&self) -> bool {
        let expected = self.job.local_tasks.unwrap_or(1) as usize;
        self.tasks.len() < expected && self.began.elapsed() < self.options.timeout
    }

    /// Tasks that do not find this agent start another, with a clock of its own.
    fn miss_tasks(&mut self) {
        let (came, is_due) = (self.tasks.len(), self.is_released && !self.expects_tasks());
        let is_missed = |expected: &mut u32| is_due && came < *expected as usize;
        if let Some(expected) = self.job.local_tasks.take_if(is_missed) {
            self.warn(&format!(
                "only {came} of this host's {expected} tasks share this clock; run all under `unisono exec`, and give their containers the host's network"
            ));
        }
    }

    fn handle(&mut self, event: Event) {
        self.notes.iter_mut().for_each(Notes::mark_stale);
        match event {
            Event::Joined(id, stream) => {
                if let Some(cause) = self.failure.clone() {
                    let _ = local::send(&stream, &FromAgent::NoClock { cause, warn: false });
                }
                if self.is_released {
                    let _ = local::send(&stream, &self.start());
                }
                self.tasks.insert(id, Activity::default());
                self.streams.insert(id, stream);
            }
            Event::Said(id, message) => {
                let task = self.tasks.entry(id).or_default();
                match message {
                    FromTask::Identity(identity) => task.identity = identity,
                    FromTask::Processes(processes) => task.processes = processes,
                    FromTask::Done if task.ended_ns.is_some() => {}
                    FromTask::Done => {
                        (task.ended_ns, self.ended) = (Some(system_ns()), Instant::now())
                    }
                }
            }
            Event::Left(id) => drop(self.streams.remove(&id)),
            Event::SetUp(setup) => {
                let outcome = self.open(*setup);
                self.check(outcome);
            }
            Event::AllHostsDone => {
                self.awaits_other_hosts = false;
                self.notes.iter_mut().for_each(Notes::end_run);
            }
        }
    }

    fn open(&mut self, (agreement, source): Setup) -> Result<()> {
        if let Some(agreement) = &agreement {
            self.job.host.clone_from(&agreement.plan.own().name);
        }
        let (job, options) = (&self.job, &self.options);
        let notes = Notes::new(job, options, agreement.as_ref().map(|it| &it.plan));
        if let Some(agreement) = agreement {
            agreement.warning.iter().for_each(|text| self.warn(text));
            self.members = Some(agreement.members);
        }
        let notes = self.notes.insert(notes?);
        self.clock = Some(Monitor::start(source?, job, options, notes)?);
        Ok(())
    }

    fn watch_clock(&mut self) -> Result<()> {
        let is_needed = self.has_running_tasks();
        match self.clock.as_mut().zip(self.notes.as_mut()) {
            Some((clock, notes)) => clock.watch(notes, is_needed),
            None => Ok(()),
        }
    }

    /// A run with no clock is noted too, so that its traces are not taken for another run's.
    fn take_notes(&mut self, is_over: bool) -> Result<()> {
        let tasks = Vec::from_iter(self.tasks.values());
        let has_begun = self.clock.as_ref().is_some_and(Monitor::has_had_time)
            || tasks.iter().any(|task| !task.processes.is_empty());
        match &mut self.notes {
            Some(notes) if has_begun => notes.update(&tasks, self.failure.as_deref(), is_over),
            _ => Ok(()),
        }
    }

    /// Completes this host's files.
    fn close(&mut self) {
        let copied = self.notes.as_ref().map(|it| it.collect_history(self.ended));
        let copied = copied.transpose().map(|warning| {
            warning.iter().flatten().for_each(|text| self.warn(text));
        });
        let stopped = self.clock.take().map_or(Ok(()), Monitor::stop);
        self.check(copied.and(stopped));
        let noted = self.take_notes(true);
        self.check(noted);
    }

    fn start(&self) -> FromAgent {
        FromAgent::Start(self.clock.as_ref().map(|clock| clock.run_dir.clone()))
    }

    fn release(&mut self) {
        if !std::mem::replace(&mut self.is_released, true) {
            self.broadcast(&self.start());
        }
    }

    /// Only the first failure is reported.
    fn check(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        if self.failure.is_none() {
            let cause = format!("{}: {error:#}", self.job.host);
            for (index, stream) in self.streams.values().enumerate() {
                let (cause, warn) = (cause.clone(), index == 0);
                let _ = local::send(stream, &FromAgent::NoClock { cause, warn });
            }
            self.failure = Some(cause);
        }
        self.release();
    }

    fn warn(&self, text: &str) {
        let warning = FromAgent::Warning(format!("{}: {text}", self.job.host));
        let _ = (self.streams.values()).find(|stream| local::send(stream, &warning).is_ok());
    }

    fn broadcast(&self, message: &FromAgent) {
        for stream in self.streams.values() {
            let _ = local::send(stream, message);
        }
    }
}
