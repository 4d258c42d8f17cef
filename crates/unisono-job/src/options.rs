//! The flags that say how a host gets its clock.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unisono_api::config::TransportChoice;
use unisono_api::units::{parse_ppm, parse_signed_duration};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// The flags that a host agent takes from the task that starts it.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Options {
    /// Where each host's history and ranks go, under JOB/HOST
    #[arg(long, value_name = "DIR", default_value = "clocks")]
    pub(crate) state_dir: PathBuf,
    /// A key that every host has
    /// [default: the digits in $UNISONO_KEY, else $XDG_STATE_HOME/unisono/exec.key, made if missing]
    #[arg(long, value_name = "FILE")]
    pub(crate) key_file: Option<PathBuf>,
    /// Use the daemon that runs here, whatever the other hosts do
    #[arg(long, value_name = "DIR")]
    pub(crate) run_dir: Option<PathBuf>,
    /// How long to wait for the other hosts, and then again for the time
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    pub(crate) timeout: Duration,
    /// What to probe over: auto, udp or rdma
    #[arg(long, default_value = "auto")]
    pub(crate) transport: TransportChoice,
    /// The RDMA device or network interface to use
    #[arg(long, value_name = "NAME")]
    pub(crate) device: Option<String>,
    /// For tests: make every clock of this host's daemon read ahead by this much, such as -3ms
    #[arg(long, value_name = "DURATION", value_parser = parse_signed_duration, allow_hyphen_values = true)]
    pub(crate) skew_offset: Option<i64>,
    /// For tests: make every clock of this host's daemon run fast by this much
    #[arg(long, value_name = "PPM", value_parser = parse_ppm, allow_hyphen_values = true)]
    pub(crate) skew_ppm: Option<f64>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text.trim()).map_err(|error| error.to_string())?;
    if timeout > LONGEST_TIMEOUT {
        return Err("the limit is an hour".into());
    }
    Ok(timeout)
}
