//! One task of a job: waits for the clock, runs the command, and ends as the command did.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use unisono_output::text::say;

use crate::job::Placement;
use crate::local::{self, AgentsMemory, FromAgent, FromTask};
use crate::options::Options;
use crate::processes::Watch;
use crate::{secret, signals};

/// How long a task that failed, or was told to end, waits for the rest of its job. Its launcher
/// must hear of it, or ranks that wait for this one would wait for ever.
const GRACE: Duration = Duration::from_secs(3);
/// What an agent may take beyond its timeouts, before it counts as hung.
const AGENT_SLACK: Duration = Duration::from_secs(20);
/// Processes are looked for often at first, and less often as the command ages.
const LOOK_INTERVALS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
/// The run directory of a command that has no clock. In the default one it might find another timeline.
const NO_RUN_DIR: &str = "/nonexistent/this-job-has-no-clock";
const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

enum Event {
    Agent(FromAgent),
    AgentGone,
    Signal { number: i32, pass_on: bool },
}

struct Task<'a> {
    options: &'a Options,
    placement: &'a Placement,
    events: Receiver<Event>,
    /// None once it has ended, or if it never started.
    agent: Option<UnixStream>,
    /// Kept, since the command may reach the page through it.
    memory: Option<AgentsMemory>,
    /// The agent that a task finds may be an earlier run's, and about to end.
    may_join_again: bool,
    /// Whether the agent has said that its files are complete.
    is_over: bool,
    require_clock: bool,
    /// Why the clock failed.
    failure: Option<String>,
    told_to_end: bool,
}

/// Runs `command` with the job's clock. Unless it fails, it ends this process as the command ended.
pub fn run(
    options: &Options,
    placement: &Placement,
    require_clock: bool,
    command: &[OsString],
) -> Result<()> {
    let (sender, events) = mpsc::channel();
    let mut task = Task {
        options,
        placement,
        events,
        agent: None,
        memory: None,
        may_join_again: true,
        is_over: false,
        require_clock,
        failure: None,
        told_to_end: false,
    };
    let run_dir = task.await_start(&sender).unwrap_or_else(|error| {
        task.fail(format!("{error:#}"));
        None
    });
    task.may_join_again = false;
    if let Some(cause) = task.fatal_failure() {
        bail!("no clock, so the command is not started: {cause}");
    }

    catch_signals(sender)?;
    let (program, arguments) = command.split_first().context("give a command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    command.env("UNISONO_RUN_DIR", run_dir.unwrap_or(NO_RUN_DIR.into()));
    command.env_remove(secret::VARIABLE);
    signals::end_with_this_thread(&mut command, Signal::KILL);
    let watch = Watch::new();
    let status = match command.spawn() {
        Ok(child) => task.supervise(child, watch)?,
        Err(error) => {
            say(format_args!("cannot run {}: {error}", program.display()));
            // A shell's exit codes.
            let missing = error.kind() == ErrorKind::NotFound;
            ExitStatus::from_raw(if missing { 127 } else { 126 } << 8)
        }
    };
    let lost = task.fatal_failure().map(str::to_owned);
    task.linger(status.success() && lost.is_none());
    match (lost, task.fatal_failure()) {
        (Some(cause), _) => bail!("the clock was lost, so the command was ended: {cause}"),
        (None, Some(cause)) if status.success() => bail!("the clock was lost: {cause}"),
        (None, Some(cause)) => say(format_args!("warning: no clock: {cause}")),
        (None, None) => {}
    }
    end_as(status)
}

impl Task<'_> {
    fn join(&mut self, events: Sender<Event>) -> Result<()> {
        let (job, identity) = self.placement.resolve(&self.options.state_dir)?;
        let (agent, memory) = local::join(&job, self.options)?;
        let messages = local::messages(agent.try_clone()?).map(Event::Agent);
        thread::Builder::new().spawn(move || {
            let mut heard = messages.chain([Event::AgentGone]);
            heard.try_for_each(|event| events.send(event).ok())
        })?;
        (self.agent, self.memory) = (Some(agent), Some(memory));
        self.tell(&FromTask::Identity(identity));
        Ok(())
    }

    /// An agent that has gone shows as an event.
    fn tell(&self, message: &FromTask) {
        if let Some(agent) = &self.agent {
            let _ = local::send(agent, message);
        }
    }

    /// For failures that no agent can report.
    fn fail(&mut self, cause: String) {
        self.agent = None;
        self.record_failure(cause, true);
    }

    fn record_failure(&mut self, cause: String, warn: bool) {
        if warn && !self.require_clock {
            say(format_args!("warning: no clock: {cause}"));
        }
        self.failure.get_or_insert(cause);
    }

    fn fatal_failure(&self) -> Option<&str> {
        self.failure.as_deref().filter(|_| self.require_clock)
    }

    /// Waits for an event and acts on it. Returns those that the caller may have a use for.
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        match self.events.recv_timeout(timeout).ok()? {
            Event::Agent(FromAgent::Warning(text)) => say(format_args!("warning: {text}")),
            Event::Agent(FromAgent::NoClock { cause, warn }) => self.record_failure(cause, warn),
            // The agent may live in this task's container, and must first tell the other tasks too.
            Event::Agent(FromAgent::Over) => self.is_over = true,
            Event::AgentGone if self.is_over => self.agent = None,
            Event::AgentGone if self.agent.is_some() && !self.may_join_again => {
                self.fail("this host's `unisono exec --keeper` was killed".into())
            }
            event => return Some(event),
        }
        None
    }

    /// Gives the run directory, if there is one.
    fn await_start(&mut self, events: &Sender<Event>) -> Result<Option<PathBuf>> {
        self.join(events.clone())?;
        // An agent may wait three times: for the first host, for the other hosts, and for the time.
        let deadline = Instant::now() + 3 * self.options.timeout + AGENT_SLACK;
        while self.agent.is_some() {
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.context("the host agent is stuck; see whether --state-dir answers")?;
            match self.next(left) {
                Some(Event::Agent(FromAgent::Start(run_dir))) => {
                    let both = self.memory.as_ref().zip(run_dir);
                    return both.map(|(memory, path)| memory.reach(&path)).transpose();
                }
                Some(Event::AgentGone) => {
                    self.may_join_again = false;
                    self.join(events.clone())?;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn supervise(&mut self, mut child: Child, mut watch: Watch) -> Result<ExitStatus> {
        let (pid, began) = (Pid::from_child(&child), Instant::now());
        let mut ended = false;
        loop {
            if let Some(processes) = watch.look(child.id()) {
                self.tell(&FromTask::Processes(processes));
            }
            // Only this reaps the child, so its number is not reused while it is signaled.
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.fatal_failure().is_some() && !std::mem::replace(&mut ended, true) {
                let _ = kill_process(pid, Signal::TERM);
            }
            let interval = (began.elapsed() / 32).clamp(LOOK_INTERVALS.0, LOOK_INTERVALS.1);
            if let Some(Event::Signal { number, pass_on }) = self.next(interval) {
                self.told_to_end |= ENDING.contains(&number);
                if let Some(signal) = Signal::from_named_raw(number).filter(|_| pass_on) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }

    /// Stays until the job is over, because a launcher kills the agent with the host's last task.
    fn linger(&mut self, succeeded: bool) {
        self.tell(&FromTask::Done);
        let mut deadline = None;
        while self.agent.is_some() {
            if self.told_to_end || !succeeded {
                deadline.get_or_insert(Instant::now() + GRACE);
            }
            let left = deadline.map_or(Some(Duration::MAX), |deadline| {
                deadline.checked_duration_since(Instant::now())
            });
            let Some(left) = left else { return };
            if let Some(Event::Signal { number, .. }) = self.next(left) {
                self.told_to_end |= ENDING.contains(&number);
            }
        }
    }
}

fn catch_signals(events: Sender<Event>) -> Result<()> {
    let wanted = signals::FOR_THE_JOB
        .into_iter()
        .filter(|&signal| !signals::is_ignored(signal));
    let mut caught = SignalsInfo::<WithRawSiginfo>::new(wanted.chain([SIGCHLD]))?;
    thread::Builder::new().spawn(move || {
        caught.forever().try_for_each(|info| {
            let number = info.si_signo;
            let pass_on = number != SIGCHLD && !signals::came_from_keyboard(&info);
            events.send(Event::Signal { number, pass_on }).ok()
        })
    })?;
    Ok(())
}

fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core of this process would replace the command's.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        std::process::exit(128 + signal);
    }
    std::process::exit(status.code().unwrap_or(1))
}
