//! The control socket: one line of request, one JSON object in reply.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use unisono_core::telemetry::{Delay, Telemetry};

use crate::status::Status;

/// The socket's name in the run directory.
pub const SOCKET: &str = "control";
/// Asks for a [`Status`].
pub const STATUS: &str = "status";
/// Asks for the whole cluster's telemetry.
pub const TELEMETRY: &str = "telemetry";
/// Asks for a [`PingReply`]. A host's name follows it.
pub const PING: &str = "ping ";
/// Asks the root to give up its place, and for its [`Progress`]. The successor's name may follow it.
pub const HAND_OVER: &str = "hand-over ";
/// Asks a host to stop being a candidate, and for its [`Progress`].
pub const RETIRE: &str = "retire";
/// The most bytes of a request, with its line end. A ping of the longest host name fits.
pub const LONGEST_REQUEST: usize = 512;
/// How long a daemon has to answer.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// The same for telemetry. The largest cluster's table takes several seconds to fetch.
pub const TELEMETRY_TIMEOUT: Duration = Duration::from_secs(30);

/// The delays between this host and another.
#[derive(Debug, Serialize, Deserialize)]
pub struct Echo {
    /// This host.
    pub from: String,
    /// The other host.
    pub to: String,
    /// The way there.
    pub forward: Delay,
    /// The way back.
    #[serde(rename = "return")]
    pub back: Delay,
}

/// What a daemon answers to a ping.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PingReply {
    /// The host answers.
    Measured(Box<Echo>),
    /// The host is being probed, but has not been heard lately. Ask again.
    Waiting,
    /// Why the host cannot be probed.
    Refused(String),
}

/// How far a daemon has come with an order, in words. Giving the order again does no harm.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// What now holds.
    Done(String),
    /// What to check if it takes too long.
    Waiting(String),
    /// Why it cannot be done.
    Refused(String),
}

/// Calls `act` with a path to the socket that is short however long the directory's is.
pub fn with_socket_path<T>(
    run_dir: &Path,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(run_dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).into())
}

/// Whether a daemon runs in `run_dir`. It does not wait, even for one that is stopped.
pub fn is_listening(run_dir: &Path) -> bool {
    let connect = |path| {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.connect(&SockAddr::unix(path)?)
    };
    with_socket_path(run_dir, connect).is_ok()
}

/// Asks the daemon of `run_dir` for its status.
pub fn request_status(run_dir: &Path) -> Result<Status> {
    let failure = "gave no status; see whether it is stopped";
    request(run_dir, STATUS, TIMEOUT, failure)
}

/// Asks the daemon of `run_dir` about the whole cluster. It may take a second or two.
pub fn request_telemetry(run_dir: &Path) -> Result<Telemetry> {
    let failure = "gave no telemetry; see whether it is stopped, or of another release";
    request(run_dir, TELEMETRY, TELEMETRY_TIMEOUT, failure)
}

/// Has the daemon of `run_dir` probe `host` for a moment more, and asks what it has measured.
pub fn request_ping(run_dir: &Path, host: &str) -> Result<PingReply> {
    let failure = "took no ping; see whether it is stopped, or of another release";
    request(run_dir, &with_host(PING, host)?, TIMEOUT, failure)
}

/// Gives the daemon of `run_dir` an order, [`HAND_OVER`] or [`RETIRE`]. `host` may be empty.
pub fn request_order(run_dir: &Path, order: &str, host: &str) -> Result<Progress> {
    let failure = "took no order; see whether it is stopped, or of another release";
    request(run_dir, &with_host(order, host)?, TIMEOUT, failure)
}

fn with_host(request: &str, host: &str) -> Result<String> {
    let line = format!("{request}{}", host.trim());
    ensure!(
        line.len() < LONGEST_REQUEST && !line.contains('\n'),
        "{host:?} is not a host name; `unisono status --all` lists them"
    );
    Ok(line)
}

fn request<T: DeserializeOwned>(
    run_dir: &Path,
    line: &str,
    timeout: Duration,
    failure: &str,
) -> Result<T> {
    unisono_client::check_run_dir(run_dir)?;
    let shown = run_dir.display();
    let mut stream = with_socket_path(run_dir, UnixStream::connect).with_context(|| {
        format!(
            "no daemon answers in {shown}; start `unisono run`, or pass the --run-dir that it uses"
        )
    })?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(format!("{line}\n").as_bytes())?;
    serde_json::from_reader(io::BufReader::new(stream))
        .with_context(|| format!("the daemon in {shown} {failure}"))
}
