//! The daemon that a job takes its time from: its own, or one that was running already.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, kill_process};
use unisono_api::config::hosts::Host;
use unisono_api::config::write::{Choices, write};
use unisono_client::{Clock, Time};
use unisono_output::Target;

use crate::options::Options;
use crate::rendezvous::Plan;
use crate::secret::{self, Secret};
use crate::signals::{self, END_OF_JOB};

/// A daemon takes up to five seconds to finish writing its history.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
/// A daemon that is ended again and again is started no more often than this.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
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
pub fn configure(
    directory: &Path,
    hosts: &[Host],
    plan: &Plan,
    secret: &Secret,
) -> Result<PathBuf> {
    let path = directory.join("job.toml");
    let key = blake3::keyed_hash(
        &blake3::derive_key("unisono exec daemons 1", secret),
        plan.name.as_bytes(),
    );
    Target::secret(&path.with_extension("key")).write(format!("{key}\n"))?;
    let entry = |&(place, port): &(usize, u16)| {
        let host = hosts.get(place).context("the hosts' lists differ")?;
        let (name, address) = (&host.name, &host.address.host);
        let rack = (host.rack.as_ref()).map_or(String::new(), |rack| format!(" rack={rack}"));
        Ok(match address.parse::<Ipv6Addr>() {
            Ok(_) => format!("{name}=[{address}]:{port}{rack}"),
            Err(_) => format!("{name}={address}:{port}{rack}"),
        })
    };
    let entries = plan.ports.iter().map(entry).collect::<Result<Vec<_>>>()?;
    write(&path, &entries, Choices::default(), None, false)?;
    let mut file = File::options().append(true).open(&path)?;
    file.write_all(KEEP_ALL_HISTORY.as_bytes())?;
    Ok(path)
}

/// A job's own daemon. Dropping it ends it, with its history complete.
pub struct Daemon {
    command: Command,
    child: Child,
    started: Instant,
    log: PathBuf,
}

impl Daemon {
    pub fn start(
        config: &Path,
        name: &str,
        run_dir: &Path,
        state_dir: &Path,
        options: &Options,
    ) -> Result<Self> {
        let log = state_dir.join(LOG);
        let file = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["run", "--for-job", "--name", name])
            .args([Path::new("--config"), config])
            .args([Path::new("--run-dir"), run_dir])
            .args([Path::new("--state-dir"), state_dir])
            .arg(format!("--transport={}", options.transport))
            .args((options.device.iter()).map(|device| format!("--device={device}")))
            .args((options.skew_offset).map(|offset| format!("--skew-offset={offset}ns")))
            .args(options.skew_ppm.map(|ppm| format!("--skew-ppm={ppm}")))
            .stdin(Stdio::null())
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
        })
    }

    /// Starts it again if a signal ended it. Fails if it gave up.
    pub fn keep_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        self.check(status)?;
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
