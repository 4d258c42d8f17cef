//! The daemon that a job takes its time from: its own, or one that was running already.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, kill_process};
use unisono_api::config::write::{Choices, write};
use unisono_client::{Clock, Time};
use unisono_output::Target;

use crate::directory::Directory;
use crate::options::Options;
use crate::rendezvous::{Member, Plan};
use crate::secret::{self, Secret};
use crate::signals::{self, END_OF_JOB};

/// A daemon takes up to five seconds to finish writing its history.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// A daemon that is ended again and again is started no more often than this.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
const CONFIGURATION: &str = "job.toml";
const RUN_DIR: &str = "run";
const LOG: &str = "daemon.log";
/// The daemon needs only its run's key, and is not the service that may be running the job.
const WITHHELD: [&str; 4] = [
    secret::VARIABLE,
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
];
/// Traces are aligned when the job is over, which may be weeks after the first was recorded.
const KEEP_ALL_HISTORY: &str = "\n[history]\nretention = \"10years\"\n";

pub fn now(run_dir: &Path) -> Result<Time> {
    Ok(Clock::open(run_dir)?.now()?)
}

/// Writes the configuration of the hosts that joined, and a key that serves this run alone.
pub fn configure(plan: &Plan, secret: &Secret) -> Result<Directory> {
    let mut directory = Directory::create()?;
    let path = directory.path().join(CONFIGURATION);
    let key = blake3::keyed_hash(
        &blake3::derive_key("unisono exec daemons 1", secret),
        plan.name.as_bytes(),
    );
    Target::secret(&path.with_extension("key")).write(format!("{key}\n"))?;
    let entry = |Member {
                     name,
                     address,
                     rack,
                 }: &Member| {
        let rack = (rack.as_ref()).map_or(String::new(), |rack| format!(" rack={rack}"));
        format!("{name}={address}{rack}")
    };
    let entries = Vec::from_iter(plan.members.iter().map(entry));
    write(&path, &entries, Choices::default(), None, false)?;
    let mut file = File::options().append(true).open(&path)?;
    file.write_all(KEEP_ALL_HISTORY.as_bytes())?;
    directory.keep(path.with_extension("key"))?;
    directory.keep(path)?;
    Ok(directory)
}

/// A job's own daemon. Dropping it ends it, with its history complete.
pub struct Daemon {
    command: Command,
    child: Child,
    started: Instant,
    log: PathBuf,
    directory: Directory,
    /// When its files were last found deleted.
    cleared: Option<Instant>,
}

impl Daemon {
    pub fn start(
        directory: Directory,
        name: &str,
        state_dir: &Path,
        options: &Options,
    ) -> Result<Self> {
        let log = state_dir.join(LOG);
        let file = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        let [config, run_dir] = [CONFIGURATION, RUN_DIR].map(|it| directory.path().join(it));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["run", "--for-job", "--name", name])
            .args([Path::new("--config"), &config])
            .args([Path::new("--run-dir"), &run_dir])
            .args([Path::new("--state-dir"), state_dir])
            .arg(format!("--transport={}", options.transport))
            .args((options.device.iter()).map(|device| format!("--device={device}")))
            .args((options.skew_offset).map(|offset| format!("--skew-offset={offset}ns")))
            .args(options.skew_ppm.map(|ppm| format!("--skew-ppm={ppm}")))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(file);
        for variable in WITHHELD {
            command.env_remove(variable);
        }
        signals::ignore_job_signals(&mut command);
        signals::end_with_this_thread(&mut command, END_OF_JOB);
        Ok(Self {
            child: command.spawn().context("cannot start the daemon")?,
            command,
            started: Instant::now(),
            log,
            directory,
            cleared: None,
        })
    }

    pub fn run_dir(&self) -> PathBuf {
        self.directory.path().join(RUN_DIR)
    }

    /// Whether its files were deleted less than `timeout` ago, so that it may not have the time yet.
    pub fn is_starting_over(&self, timeout: Duration) -> bool {
        self.cleared.is_some_and(|it| it.elapsed() < timeout)
    }

    /// Starts it again if a signal ended it, or the loss of its files. Fails if it gave up.
    pub fn keep_running(&mut self) -> Result<()> {
        let status = self.child.try_wait()?;
        if self.directory.restore()? {
            self.cleared = Some(Instant::now());
        }
        let Some(status) = status else {
            return Ok(());
        };
        if self.cleared < Some(self.started) {
            self.check(status)?;
        }
        if self.started.elapsed() > RESTART_INTERVAL {
            self.child = self.command.spawn().context("cannot restart the daemon")?;
            self.started = Instant::now();
        }
        Ok(())
    }

    fn check(&self, status: ExitStatus) -> Result<()> {
        if status.code().is_none_or(|code| code == 0) {
            return Ok(());
        }
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let complaint = |line: &str| {
            let mut marks = ["unisono: ", "error: "].into_iter();
            marks.find_map(|mark| line.strip_prefix(mark).map(str::to_owned))
        };
        let cause = log.lines().rev().find_map(complaint);
        bail!(
            "the daemon failed: {}; its log is {}",
            cause.unwrap_or(format!("{status}, with no message, as on a full disk")),
            self.log.display()
        )
    }

    /// Ends it. It is an error if the end of its history is not on the disk.
    pub fn stop(&mut self) -> Result<()> {
        let began = Instant::now();
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), END_OF_JOB)?;
        }
        loop {
            if let Some(status) = self.child.try_wait()? {
                return self.check(status);
            }
            ensure!(began.elapsed() < STOP_TIMEOUT, "the daemon does not stop");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.stop().is_err() {
            let _ = self.child.kill();
        }
    }
}
