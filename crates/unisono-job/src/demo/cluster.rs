//! Daemons with wrong clocks on this machine, and their true errors.

use std::fs::{self, File};
use std::net::UdpSocket;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use rustix::time::ClockId;
use tempfile::TempDir;
use unisono_api::config::write::{Choices, write};
use unisono_client::{Clock, Time};
use unisono_core::settings::Shape;
use unisono_net::clock::kernel_ns;

/// Each host's name, how far its clock is ahead in nanoseconds, and its drift in ppm.
pub const HOSTS: [(&str, f64, f64); 5] = [
    ("root", 0.0, 0.0),
    ("ada", 731e6, 38.0),
    ("bob", -254e6, -27.0),
    ("cleo", 3.2e6, 11.0),
    ("dan", -86e3, -40.0),
];
const SYNC_TIMEOUT: Duration = Duration::from_secs(20);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

/// A daemon, which ends when this is dropped.
pub(super) struct Host {
    pub name: &'static str,
    offset_ns: i64,
    ppm: f64,
    daemon: Child,
    directory: PathBuf,
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}

fn drift_ns(ppm: f64) -> i64 {
    (ppm * 1e-6 * kernel_ns(ClockId::MonotonicRaw) as f64) as i64
}

impl Host {
    /// What its wrong system clock reads.
    pub fn system_ns(&self) -> i64 {
        kernel_ns(ClockId::Realtime) + self.offset_ns + drift_ns(self.ppm)
    }

    fn start(config: &Path, (name, ahead_ns, ppm): (&'static str, f64, f64)) -> Result<Self> {
        let directory = config.with_file_name(name);
        fs::create_dir(&directory)?;
        // The skew's drift counts from boot. Take that off, so that the clock is `ahead_ns` off now.
        let offset_ns = ahead_ns as i64 - drift_ns(ppm);
        let daemon = Command::new(std::env::current_exe()?)
            .args(["run", "--stop-with-parent", "--transport=udp"])
            .arg(format!("--name={name}"))
            .arg(format!("--skew-offset={offset_ns}ns"))
            .arg(format!("--skew-ppm={ppm}"))
            .args([Path::new("--config"), config])
            .args([Path::new("--run-dir"), &directory])
            .args([Path::new("--state-dir"), &directory])
            .stdin(Stdio::null())
            .stderr(File::create(directory.join("log"))?)
            // Ctrl-C is for the demo, which then ends the daemons.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            name,
            offset_ns,
            ppm,
            daemon,
            directory,
        })
    }

    fn await_clock(&mut self, began: Instant, stop: &AtomicBool) -> Result<Clock> {
        loop {
            if let Ok(clock) = Clock::open(&self.directory)
                && clock.now().is_ok()
            {
                return Ok(clock);
            }
            if self.daemon.try_wait()?.is_some() || began.elapsed() > SYNC_TIMEOUT {
                let log = fs::read_to_string(self.directory.join("log"))?;
                log.lines().for_each(unisono_output::text::say);
                bail!("{} did not synchronize; its log is above", self.name);
            }
            ensure!(!stop.load(Ordering::Relaxed), "interrupted");
            sleep(SAMPLE_INTERVAL);
        }
    }
}

/// What was seen of one host.
#[derive(Default)]
pub struct Tally {
    /// Each sample's distance from the root's time, in nanoseconds.
    pub errors: Vec<i64>,
    /// Each sample's half-width, in nanoseconds.
    pub bounds: Vec<i64>,
    /// How many intervals missed the root's time.
    pub violations: usize,
}

impl Tally {
    /// Reads `clock` between two reads of the root's, which is cluster time by definition.
    fn sample(&mut self, root: &Clock, clock: &Clock) -> Result<()> {
        let mut tries: Vec<[Time; 3]> = Vec::with_capacity(4);
        for _ in 0..tries.capacity() {
            tries.push([root.now()?, clock.now()?, root.now()?]);
        }
        let broken = |[before, read, after]: &&[Time; 3]| {
            before.earliest_ns > read.latest_ns || read.earliest_ns > after.latest_ns
        };
        self.violations += tries.iter().filter(broken).count();
        // The quickest of the tries pins the instant best.
        let [before, read, after] = tries
            .iter()
            .min_by_key(|[before, _, after]| after.estimate_ns - before.estimate_ns)
            .context("no read")?;
        self.errors
            .push((read.estimate_ns - before.estimate_ns.midpoint(after.estimate_ns)).abs());
        self.bounds.push((read.latest_ns - read.earliest_ns) / 2);
        Ok(())
    }
}

fn write_config(directory: &Path) -> Result<PathBuf> {
    // Each port is held until all are chosen, so that they differ.
    let (mut sockets, mut entries) = (Vec::new(), Vec::new());
    for (name, ..) in HOSTS {
        let socket =
            UdpSocket::bind("127.0.0.1:0").context("cannot open a UDP port on loopback")?;
        entries.push(format!("{name}={}", socket.local_addr()?));
        sockets.push(socket);
    }
    let path = directory.join("demo.toml");
    let choices = Choices {
        layout: Some(Shape::Star),
        ..Choices::default()
    };
    write(&path, &entries, choices, None, false)?;
    Ok(path)
}

/// The daemons of [`HOSTS`], on loopback. Dropping this ends them.
pub struct Demo {
    clocks: Vec<Clock>,
    // The daemons must end before their directory is deleted.
    pub(super) hosts: Vec<Host>,
    directory: TempDir,
}

impl Demo {
    /// Returns once every host has the time, or fails when `stop` is set.
    pub fn start(stop: &AtomicBool) -> Result<Self> {
        let directory =
            TempDir::with_prefix("unisono-demo-").context("cannot create a temporary directory")?;
        let (config, began) = (write_config(directory.path())?, Instant::now());
        let hosts = HOSTS.into_iter().map(|host| Host::start(&config, host));
        let mut hosts: Vec<Host> = hosts.try_collect()?;
        let clocks = hosts.iter_mut().map(|host| host.await_clock(began, stop));
        Ok(Self {
            clocks: clocks.try_collect()?,
            hosts,
            directory,
        })
    }

    /// Ends the daemons, and waits until their histories are whole.
    pub fn stop(&mut self) -> Result<()> {
        for host in &self.hosts {
            kill_process(Pid::from_child(&host.daemon), Signal::TERM)?;
        }
        Ok(self
            .hosts
            .iter_mut()
            .try_for_each(|it| it.daemon.wait().map(drop))?)
    }

    /// Where the hosts' state directories are.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Compares each host but the first with the first, which is the root.
    pub fn measure(&self, duration: Duration, stop: &AtomicBool) -> Result<Vec<Tally>> {
        let (root, others) = (&self.clocks[0], &self.clocks[1..]);
        let mut tallies = Vec::from_iter(others.iter().map(|_| Tally::default()));
        let end = Instant::now() + duration;
        loop {
            for (tally, clock) in tallies.iter_mut().zip(others) {
                tally.sample(root, clock)?;
            }
            ensure!(!stop.load(Ordering::Relaxed), "interrupted");
            if Instant::now() >= end {
                return Ok(tallies);
            }
            sleep(SAMPLE_INTERVAL);
        }
    }
}
