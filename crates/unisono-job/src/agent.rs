//! The host agent: the process that keeps a job's clock on one host, from its first task to the job's end.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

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

enum Event {
    Joined(usize, UnixStream),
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
    streams: BTreeMap<usize, UnixStream>,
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

/// Serves the job that a task has described in `directory`, with the listening socket on standard
/// input. Once `stop` is set, it waits only for the tasks that are running.
pub fn run(directory: &Path, stop: &AtomicBool) -> Result<()> {
    let (job, options) = local::load(directory)?;
    let listener = UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (sender, events) = mpsc::channel();
    let from_tasks = sender.clone();
    thread::Builder::new().spawn(move || accept(&listener, &from_tasks))?;
    // Warnings need a task to print them, and the first is connected already.
    let Ok(first_task) = events.recv_timeout(FIRST_TASK_TIMEOUT) else {
        return local::leave(directory);
    };
    thread::Builder::new().spawn({
        let (job, options, sender) = (job.clone(), options.clone(), sender.clone());
        let directory = directory.to_owned();
        move || drop(sender.send(Event::SetUp(set_up(&job, &options, &directory).into())))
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
    let left = local::leave(directory);
    agent.broadcast(&FromAgent::Over);
    left
}

/// A connection that sends nothing is no task. It only tests whether this agent is alive.
fn accept(listener: &UnixListener, events: &Sender<Event>) {
    for (id, stream) in listener.incoming().map_while(Result::ok).enumerate() {
        let events = events.clone();
        let _ = thread::Builder::new().spawn(move || {
            stream.set_write_timeout(Some(SEND_TIMEOUT)).ok()?;
            let mut messages = local::messages(stream.try_clone().ok()?).peekable();
            messages.peek()?;
            events.send(Event::Joined(id, stream)).ok()?;
            let said = messages.map(|message| Event::Said(id, message));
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
            if let Ok(event) = events.recv_timeout(interval) {
                self.handle(event);
            }
            let outcome = self.watch_clock().and(self.take_notes(false));
            self.check(outcome);
            if self.clock.as_ref().is_some_and(Monitor::has_had_time) {
                self.release();
            }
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
            Event::AllHostsDone => self.awaits_other_hosts = false,
        }
    }

    fn open(&mut self, (agreement, source): Setup) -> Result<()> {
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
