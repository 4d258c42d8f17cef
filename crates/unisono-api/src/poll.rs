//! Asks a daemon again and again, until it has an answer.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use unisono_client::{Clock, Error, Time};

use crate::control::{
    Echo, PingReply, Progress, is_listening, request_order, request_ping, request_status,
};

const INTERVAL: Duration = Duration::from_millis(100);
/// So many probes each way are enough to stop early.
const ENOUGH: u64 = 100;
/// In `unisono run & unisono wait`, the page may still be another cluster's. A starting daemon has
/// withdrawn such a page once it listens, and within this time.
const START_DELAY: Duration = Duration::from_secs(1);

/// Reads cluster time or UTC. Only the daemon knows why there is no UTC, so it is asked.
pub fn read(run_dir: &Path, is_utc: bool) -> Result<Time> {
    let time = try_read(run_dir, is_utc);
    if let Err(Error::NoUtc | Error::UtcDisputed) = time
        && let Some(problem) = request_status(run_dir).ok().and_then(|it| it.utc_problem)
    {
        bail!("there is no bound to UTC: {problem}");
    }
    Ok(time?)
}

fn try_read(run_dir: &Path, is_utc: bool) -> Result<Time, Error> {
    let clock = Clock::open(run_dir)?;
    if is_utc { clock.now_utc() } else { clock.now() }
}

/// Returns once the time can be read in `run_dir`.
pub fn await_time(run_dir: &Path, is_utc: bool, timeout: humantime::Duration) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < *timeout {
        let is_settled = began.elapsed() >= START_DELAY || is_listening(run_dir);
        // Even a missing or damaged page is worth waiting on: a starting daemon replaces it.
        if try_read(run_dir, is_utc).is_ok() && is_settled {
            return Ok(());
        }
        sleep(Duration::from_millis(10));
    }
    match read(run_dir, is_utc) {
        Err(error) if matches!(error.downcast_ref(), Some(Error::NotSynchronized)) => {
            bail!(
                "no time after {timeout}: the clock is not synchronized yet; `unisono doctor` says why"
            )
        }
        read => read
            .map(drop)
            .with_context(|| format!("no time after {timeout}")),
    }
}

/// Has the daemon in `run_dir` probe `host`, and returns the delays each way.
pub fn ping(run_dir: &Path, host: &str, timeout: humantime::Duration) -> Result<Box<Echo>> {
    let began = Instant::now();
    loop {
        let is_late = began.elapsed() >= *timeout;
        let least = if is_late { 1 } else { ENOUGH };
        match request_ping(run_dir, host)? {
            PingReply::Refused(cause) => bail!(cause),
            PingReply::Measured(echo) if echo.forward.count.min(echo.back.count) >= least => {
                return Ok(echo);
            }
            _ if is_late => bail!(
                "no probe to {host} and back was timed within {timeout}; see that its daemon runs and can be reached, or raise --timeout"
            ),
            _ => sleep(INTERVAL),
        }
    }
}

/// Gives the daemon in `run_dir` an order until it is carried out, and returns what then holds.
pub fn order(
    run_dir: &Path,
    order: &str,
    host: &str,
    timeout: humantime::Duration,
) -> Result<String> {
    let began = Instant::now();
    loop {
        match request_order(run_dir, order, host)? {
            Progress::Done(outcome) => return Ok(outcome),
            Progress::Refused(cause) => bail!(cause),
            Progress::Waiting(advice) if began.elapsed() >= *timeout => {
                bail!("not done after {timeout}: {advice}")
            }
            Progress::Waiting(_) => sleep(INTERVAL),
        }
    }
}
