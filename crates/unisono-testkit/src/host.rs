//! One daemon of a cluster.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use unisono_client::Clock;

use crate::command::{Outcome, Process, run_in};
use crate::network::in_namespace;
use crate::truth::{Skew, realtime_ns};
use crate::usage::memory;
use crate::{PATIENCE, eventually};

/// Changes to the public fields take effect at the next start.
#[derive(Debug)]
pub struct Host {
    pub name: String,
    pub address: SocketAddr,
    pub skew: Skew,
    pub program: PathBuf,
    /// A command that is given the daemon's as its last arguments, and becomes it.
    pub wrapper: Vec<String>,
    /// More arguments of `unisono run`.
    pub flags: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub config: PathBuf,
    /// Holds `run`, `state` and `log`.
    pub directory: PathBuf,
    pub(crate) namespace: Option<String>,
    pub(crate) daemon: Option<Process>,
}

impl Host {
    pub fn flag(&mut self, flag: impl Into<String>) -> &mut Self {
        self.flags.push(flag.into());
        self
    }

    pub fn env(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.environment.push((name.into(), value.to_string()));
        self
    }

    pub fn run_dir(&self) -> PathBuf {
        self.directory.join("run")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.directory.join("state")
    }

    /// Runs `program` on this host's network.
    pub fn command(&self, program: &str) -> Command {
        match &self.namespace {
            Some(namespace) => in_namespace(namespace, program),
            None => Command::new(program),
        }
    }

    /// The command that runs this host's daemon. The daemon ends with the thread that starts it.
    pub fn daemon_command(&self) -> Command {
        let wrapper = self.wrapper.iter().map(String::as_str);
        let mut words = wrapper.chain(self.program.to_str());
        let mut command = self.command(words.next().unwrap());
        command
            .args(words)
            .args(["run", "--stop-with-parent", "--name", &self.name])
            .args([Path::new("--config"), &self.config])
            .args([Path::new("--run-dir"), &self.run_dir()])
            .args([Path::new("--state-dir"), &self.state_dir()])
            .arg(format!("--skew-offset={}ns", self.skew.offset_ns))
            .arg(format!("--skew-ppm={}", self.skew.ppm))
            .args(&self.flags)
            .envs(self.environment.iter().cloned());
        command
    }

    pub fn start(&mut self) {
        assert!(self.daemon.is_none(), "{} runs already", self.name);
        let path = self.directory.join("log");
        let log = File::options().create(true).append(true).open(path);
        let daemon = self
            .daemon_command()
            .stdin(Stdio::null())
            .stderr(log.unwrap())
            .spawn();
        self.daemon = Some(Process(daemon.unwrap()));
    }

    /// Ends the daemon with SIGKILL.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Ends the daemon with SIGTERM, and gives its exit status.
    pub fn stop(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.daemon.take()?.wait()
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.daemon.as_ref().expect("the daemon is not started").0)
    }

    /// Runs a command such as `["now", "--json"]` against this host's daemon.
    #[track_caller]
    pub fn unisono(&self, args: &[&str]) -> Outcome {
        run_in(&self.directory, &self.program, args)
    }

    /// The status, in whatever state.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.unisono(&["status", "--json"]).json()
    }

    /// The status, if a daemon answers. It starts no process, so it can be asked often.
    pub fn try_status(&self) -> Option<Value> {
        let mut stream = UnixStream::connect(self.run_dir().join("control")).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"status\n").ok()?;
        serde_json::from_reader(BufReader::new(stream)).ok()
    }

    /// Waits until the daemon answers with `state`, and gives that answer.
    #[track_caller]
    pub fn await_state(&self, state: &str) -> Outcome {
        eventually(&format!("{} to be {state}", self.name), || {
            let outcome = self.unisono(&["status", "--json"]);
            (!outcome.stdout.is_empty() && outcome.json()["state"] == state).then_some(outcome)
        })
    }

    /// Waits until its status and its log warn with these words.
    #[track_caller]
    pub fn await_warning(&self, words: &str) {
        eventually(&format!("{} to warn of {words:?}", self.name), || {
            let warnings = self.try_status()?["warnings"].to_string();
            (warnings.contains(words) && self.log().contains(words)).then_some(())
        });
    }

    /// Waits until the daemon's time can be read.
    #[track_caller]
    pub fn await_time(&mut self) {
        let (name, run_dir) = (&self.name, self.run_dir());
        let daemon = &mut self.daemon.as_mut().expect("the daemon is not started").0;
        eventually(&format!("the time on {name}"), || {
            assert_eq!(daemon.try_wait().unwrap(), None, "{name} ended");
            Clock::open(&run_dir).and_then(|clock| clock.now()).ok()
        });
    }

    /// Reads UTC for this long, once it can be read, and gives the widest half-width. Every read
    /// must succeed, and hold the machine's real system clock.
    #[track_caller]
    pub fn watch_utc(&self, duration: Duration) -> i64 {
        let clock = self.clock();
        eventually(&format!("UTC on {}", self.name), || clock.now_utc().ok());
        let (began, mut widest) = (Instant::now(), 0);
        while began.elapsed() < duration {
            let (before, time, after) = (realtime_ns(), clock.now_utc().unwrap(), realtime_ns());
            assert!(
                time.earliest_ns <= after && before <= time.latest_ns,
                "{before} {time:?}"
            );
            widest = widest.max((time.latest_ns - time.earliest_ns) / 2);
            sleep(Duration::from_millis(2));
        }
        widest
    }

    /// Waits until `now --utc` fails with these words.
    #[track_caller]
    pub fn await_no_utc(&self, words: &str) {
        eventually(
            &format!("{} to have no UTC, since {words:?}", self.name),
            || {
                let outcome = self.unisono(&["now", "--utc"]);
                (outcome.code == Some(1) && outcome.stderr.contains(words)).then_some(())
            },
        );
    }

    /// Opens the page, once there is one.
    #[track_caller]
    pub fn clock(&self) -> Clock {
        eventually("a page", || Clock::open(self.run_dir()).ok())
    }

    /// What all of this host's daemons have logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap_or_default()
    }

    /// Sends SIGHUP, and gives the line in which the daemon says what came of it.
    #[track_caller]
    pub fn reload(&self) -> String {
        let known = self.log().len();
        self.signal(Signal::HUP);
        eventually(&format!("{} to reload", self.name), || {
            let log = self.log();
            let mut lines = log[known..].split_inclusive('\n');
            let answer = |line: &&str| line.contains("reloaded") || line.contains("keeping");
            let line = lines.find(answer).filter(|line| line.ends_with('\n'));
            line.map(str::to_owned)
        })
    }

    /// The most memory that the daemon has had resident.
    pub fn peak_resident_bytes(&self) -> u64 {
        memory(self.pid(), "VmHWM:")
    }

    pub fn usage(&self) -> Usage {
        Usage {
            resident_bytes: memory(self.pid(), "VmRSS:"),
            anonymous_bytes: self.anonymous_bytes(),
            descriptors: fs::read_dir(self.proc("fd")).unwrap().count() as u64,
        }
    }

    /// The kernel also counts the code's relocated tables as anonymous. They are read-only.
    fn anonymous_bytes(&self) -> u64 {
        let (mut is_writable, mut kib) = (false, 0);
        for line in fs::read_to_string(self.proc("smaps")).unwrap().lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["Anonymous:", size, _] if is_writable => kib += size.parse::<u64>().unwrap(),
                [range, mode, ..] if range.contains('-') => is_writable = mode.contains('w'),
                _ => {}
            }
        }
        kib * 1024
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.pid().as_raw_nonzero())
    }
}

/// What a daemon holds at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_bytes: u64,
    /// The heap and the stacks. The rest is files, which the kernel pages in and out as it likes.
    pub anonymous_bytes: u64,
    pub descriptors: u64,
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resident, anonymous) = (self.resident_bytes / 1000, self.anonymous_bytes / 1000);
        write!(out, "{resident:>9}{anonymous:>6}{:>4}", self.descriptors)
    }
}
