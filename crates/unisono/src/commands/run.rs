//! `unisono run`

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::value_parser;
use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::config::TransportChoice;
use unisono_api::units::{parse_ppm, parse_signed_duration};
use unisono_core::time::Rate;
use unisono_daemon::{ClockBoundTime, Options, Requests};
use unisono_job::END_OF_JOB;
use unisono_net::clock::Skew;

use super::shared::{RunDir, flag_on};

const SMALLEST_LIMIT: ByteSize = ByteSize::kb(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file that `unisono init` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// This host's name in the configuration [default: the machine's name]
    #[arg(long)]
    name: Option<String>,
    /// In an open cluster, also ask to join at this name or address, where any of its hosts may answer
    #[arg(long, value_name = "HOST[:PORT]")]
    join: Option<String>,
    #[command(flatten)]
    run_dir: RunDir,
    /// The directory of what must survive a restart [default: $XDG_STATE_HOME/unisono/NAME, or NAME@2 for a second cluster]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// What to probe over: auto, udp or rdma [default: network.transport]
    #[arg(long)]
    transport: Option<TransportChoice>,
    /// The RDMA device or network interface to use [default: network.device]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Write the files that ClockBound's clients read into this directory on a tmpfs, such as /run/clockbound
    #[arg(long, value_name = "DIR")]
    clockbound_dir: Option<PathBuf>,
    /// Serve ClockBound 1 and 2 too, whose time is the system clock. This states that nothing steps
    /// that clock, or changes its rate by more than PPM within ten seconds
    #[arg(
        long,
        value_name = "PPM",
        value_parser = value_parser!(u32).range(1..=200_000),
        requires = "clockbound_dir"
    )]
    clockbound_slew_ppm: Option<u32>,
    /// What ClockBound's files hold: utc, or cluster time, which needs no reference and is no bound to UTC
    #[arg(
        long,
        value_name = "TIME",
        default_value = "utc",
        requires = "clockbound_dir"
    )]
    clockbound_time: ClockBoundTime,
    /// Where this host asks chronyd for its distance from UTC, if it is a reference
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:323", value_parser = parse_loopback)]
    chronyd: SocketAddr,
    /// Feed cluster time to the socket of a `refclock SOCK` in chrony, unless this host is a
    /// reference for UTC or the root
    #[arg(long, value_name = "PATH")]
    chrony_sock: Option<PathBuf>,
    /// Serve Prometheus metrics at http://ADDRESS/metrics; give 127.0.0.1:9477, or :9477 for every interface
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// Save every probe and fit to this new file, for `unisono replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Stop recording at this size
    #[arg(long, value_name = "SIZE", default_value = "1GiB", requires = "record", value_parser = parse_limit)]
    record_limit: ByteSize,
    /// For tests: make every clock of this daemon read ahead by this much, such as -3ms
    #[arg(long, value_name = "DURATION", value_parser = parse_signed_duration, allow_hyphen_values = true)]
    skew_offset: Option<i64>,
    /// For tests: make every clock of this daemon run fast by this much
    #[arg(long, value_name = "PPM", value_parser = parse_ppm, allow_hyphen_values = true)]
    skew_ppm: Option<f64>,
    /// Stop when the process that started this one ends
    #[arg(long, hide = true)]
    stop_with_parent: bool,
    /// Stop only on the signal of a job's host agent, or when that ends
    #[arg(long, hide = true)]
    for_job: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let any = if text.starts_with(':') { "0.0.0.0" } else { "" };
    let found = format!("{any}{text}").to_socket_addrs();
    let found = found.and_then(|mut all| all.next().ok_or(std::io::ErrorKind::NotFound.into()));
    found.map_err(|error| format!("{error}; give a host and a port, such as 127.0.0.1:9477"))
}

/// Another machine's chronyd would report on another system clock.
fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = parse_address(text).ok().filter(|it| it.ip().is_loopback());
    address.ok_or("give a loopback address and a port, such as [::1]:323")
}

fn parse_limit(text: &str) -> Result<ByteSize, &'static str> {
    match text.trim().parse() {
        Ok(limit) if limit >= SMALLEST_LIMIT => Ok(limit),
        _ => Err("give a size of at least 10kB, such as 500MB or 2GiB"),
    }
}

pub fn run(args: Args) -> Result<()> {
    let requests = if args.for_job {
        set_parent_process_death_signal(Some(END_OF_JOB))?;
        Requests {
            stop: flag_on(&[END_OF_JOB.as_raw()])?,
            reload: flag_on(&[])?,
        }
    } else {
        Requests {
            stop: flag_on(&[SIGINT, SIGTERM])?,
            reload: flag_on(&[SIGHUP])?,
        }
    };
    if args.stop_with_parent {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    let _log = crate::output::start_log();
    let options = Options {
        config: args.config,
        name: args.name,
        join: args.join,
        run_dir: args.run_dir.path(),
        state_dir: args.state_dir,
        transport: args.transport,
        device: args.device,
        clockbound_dir: args.clockbound_dir,
        clockbound_slew_ppm: args.clockbound_slew_ppm,
        clockbound_time: args.clockbound_time,
        chronyd: args.chronyd,
        chrony_sock: args.chrony_sock,
        metrics: args.metrics,
        record: args.record,
        record_limit: args.record_limit,
        skew: Skew {
            offset_ns: args.skew_offset.unwrap_or(0),
            rate: Rate::from_ppm(args.skew_ppm.unwrap_or(0.0)),
        },
    };
    unisono_daemon::run(&options, &requests)
}
