//! `unisono run`

use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{Signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use unisono_api::config::{self, Config, TransportChoice};
use unisono_api::units::{parse_ppm, parse_signed_duration};
use unisono_core::time::Rate;
use unisono_daemon::state_dir::StateRequest;
use unisono_daemon::{Daemon, Outlets, Requests};
use unisono_job::END_OF_JOB;
use unisono_net::clock::Skew;

use super::shared::{RunDir, flag_on};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file that `unisono init` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// This host's name in the configuration [default: the machine's name]
    #[arg(long)]
    name: Option<String>,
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
    #[command(flatten)]
    outlets: Outlets,
    #[command(flatten)]
    record: unisono_daemon::record::Options,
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
    crate::output::start_log();
    let mut daemon = args.start()?;
    daemon.record(&args.record)?;
    daemon.run(&requests, || args.load(), || args.start())
}

impl Args {
    fn load(&self) -> Result<Config> {
        let mut config = Config::load(&self.config)?;
        config.network.transport = self.transport.unwrap_or(config.network.transport);
        config.network.device = self.device.clone().or(config.network.device);
        Ok(config)
    }

    fn start(&self) -> Result<Daemon> {
        let config = self.load()?;
        let place = config.place_of(&self.name.clone().unwrap_or_else(config::host_name))?;
        let state = StateRequest {
            state_dir: self.state_dir.as_deref(),
            config_file: &self.config,
        };
        let skew = Skew {
            offset_ns: self.skew_offset.unwrap_or(0),
            rate: Rate::from_ppm(self.skew_ppm.unwrap_or(0.0)),
        };
        Daemon::start(
            config,
            place,
            &self.run_dir.path(),
            &state,
            skew,
            &self.outlets,
        )
    }
}
