//! `unisono demo`

use std::fs::{self, File};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::time::ClockId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::units::duration;
use unisono_client::{Clock, Time};
use unisono_core::layout::Shape;
use unisono_net::clock::kernel_ns;

use super::print;

/// Each host's name, how far its clock is ahead in nanoseconds, and its drift in ppm.
const HOSTS: [(&str, f64, f64); 5] = [
    ("root", 0.0, 0.0),
    ("ada", 731e6, 38.0),
    ("bob", -254e6, -27.0),
    ("cleo", 3.2e6, 11.0),
    ("dan", -86e3, -40.0),
];
const LOCK_LIMIT: Duration = Duration::from_secs(20);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to measure, once all hosts are synchronized
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

/// A daemon, which ends when this is dropped.
struct Host {
    name: &'static str,
    daemon: Child,
    directory: PathBuf,
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}

impl Host {
    fn start(config: &Path, (name, ahead_ns, ppm): (&'static str, f64, f64)) -> Result<Self> {
        let directory = config.with_file_name(name);
        fs::create_dir(&directory)?;
        // The skew's drift counts from boot. Take that off, so that the clock is `ahead_ns` off now.
        let offset = ahead_ns - ppm * 1e-6 * kernel_ns(ClockId::MonotonicRaw) as f64;
        let daemon = Command::new(std::env::current_exe()?)
            .args([
                "run",
                "--stop-with-parent",
                "--transport=udp",
                "--name",
                name,
            ])
            .args([
                format!("--skew-offset={offset:.0}ns"),
                format!("--skew-ppm={ppm}"),
            ])
            .args([
                Path::new("--config"),
                config,
                Path::new("--run-dir"),
                &directory,
                Path::new("--state-dir"),
                &directory,
            ])
            .stdin(Stdio::null())
            .stderr(File::create(directory.join("log"))?)
            // Ctrl-C is for the demo, which then ends the daemons.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            name,
            daemon,
            directory,
        })
    }

    fn await_clock(&mut self, began: Instant, stop: &AtomicBool) -> Result<Clock> {
        loop {
            if let Ok(clock) =
                Clock::open(&self.directory).and_then(|clock| clock.now().map(|_| clock))
            {
                return Ok(clock);
            }
            if self.daemon.try_wait()?.is_some() || began.elapsed() > LOCK_LIMIT {
                let log = fs::read_to_string(self.directory.join("log"))?;
                log.lines().for_each(crate::messages::say);
                bail!("{} did not synchronize; its log is above", self.name);
            }
            ensure!(!stop.load(Ordering::Relaxed), "interrupted");
            sleep(SAMPLE_INTERVAL);
        }
    }
}

/// What was seen of one host.
#[derive(Default)]
struct Tally {
    errors: Vec<i64>,
    bounds: Vec<i64>,
    violations: usize,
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

fn percentile(values: &mut [i64], percent: usize) -> String {
    duration(
        *values
            .select_nth_unstable((values.len() - 1) * percent / 100)
            .1 as f64,
    )
}

fn write_config(directory: &Path) -> Result<PathBuf> {
    let free = HOSTS
        .iter()
        .map(|_| UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)))
        .collect::<Result<Vec<_>, _>>();
    let free = free.context("cannot open a UDP port on loopback")?;
    let entries = HOSTS
        .iter()
        .zip(&free)
        .map(|((name, ..), socket)| Ok(format!("{name}={}", socket.local_addr()?)));
    let path = directory.join("demo.toml");
    super::init::write(&path, &entries.collect::<Result<Vec<_>>>()?, Shape::Star)?;
    Ok(path)
}

pub fn run(args: Args) -> Result<()> {
    let stop = super::flag_on(&[SIGINT, SIGTERM, SIGHUP])?;
    let directory = tempfile::Builder::new()
        .prefix("unisono-demo-")
        .tempdir()
        .context("cannot create a temporary directory")?;
    let config = write_config(directory.path())?;
    print(format_args!(
        "Starting {} daemons on loopback, with wrong clocks.\n",
        HOSTS.len()
    ))?;
    let began = Instant::now();
    let mut hosts = HOSTS
        .into_iter()
        .map(|host| Host::start(&config, host))
        .collect::<Result<Vec<_>>>()?;
    let clocks = hosts
        .iter_mut()
        .map(|host| host.await_clock(began, &stop))
        .collect::<Result<Vec<_>>>()?;
    let locked = began.elapsed().as_secs_f64();
    print(format_args!(
        "Synchronized after {locked:.1} s. Measuring against the root for {} s.\n\n",
        args.seconds
    ))?;

    let mut tallies = Vec::from_iter(clocks[1..].iter().map(|_| Tally::default()));
    let end = Instant::now() + Duration::from_secs(args.seconds.into());
    loop {
        tallies
            .iter_mut()
            .zip(&clocks[1..])
            .try_for_each(|(tally, clock)| tally.sample(&clocks[0], clock))?;
        ensure!(!stop.load(Ordering::Relaxed), "interrupted");
        if Instant::now() >= end {
            break;
        }
        sleep(SAMPLE_INTERVAL);
    }

    let row = |[host, before, drift, median, p99, bound]: [&str; 6]| {
        print(format_args!(
            "{host:<6}{before:>14}{drift:>10}{median:>16}{p99:>10}{bound:>12}\n"
        ))
    };
    row([
        "host",
        "error before",
        "drift",
        "error after",
        "p99",
        "bound",
    ])?;
    for ((name, ahead_ns, ppm), tally) in HOSTS[1..].iter().zip(&mut tallies) {
        let (median, p99) = (
            percentile(&mut tally.errors, 50),
            percentile(&mut tally.errors, 99),
        );
        let bound = format!("±{}", percentile(&mut tally.bounds, 50));
        row([
            name,
            &duration(*ahead_ns),
            &format!("{ppm:+} ppm"),
            &median,
            &p99,
            &bound,
        ])?;
    }
    let violations: usize = tallies.iter().map(|tally| tally.violations).sum();
    ensure!(
        violations == 0,
        "{violations} reads missed the root's time; this is a bug in unisono, or the CPUs' counters disagree"
    );
    print(
        "\nEvery interval held the root's time. Errors and bounds are medians, measured on one machine.\n",
    )
}
