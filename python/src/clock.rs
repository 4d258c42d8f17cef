//! The reader.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use unisono_client::{Error, Stamp, default_run_dir};

use crate::error::exception;
use crate::time::{SystemInterval, Time};

/// A wait lets Python handle signals, such as Ctrl-C, this often.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The cluster clock, as the daemon of `run_dir` publishes it. None is the default run directory.
///
/// The daemon need not have synchronized yet. Threads may share a clock, and it works again by
/// itself after the daemon restarts.
#[pyclass(module = "unisono", frozen)]
pub struct Clock(unisono_client::Clock);

#[pymethods]
impl Clock {
    #[new]
    #[pyo3(signature = (run_dir = None))]
    fn new(run_dir: Option<PathBuf>) -> PyResult<Self> {
        unisono_client::Clock::open(run_dir.unwrap_or_else(default_run_dir))
            .map(Self)
            .map_err(exception)
    }

    /// An interval that holds cluster time at some instant during the call.
    fn now(&self) -> PyResult<Time> {
        deliver(self.0.now())
    }

    /// An interval that holds UTC, as far as the references' own sources are right. Its timeline is 0.
    fn now_utc(&self) -> PyResult<Time> {
        deliver(self.0.now_utc())
    }

    /// Commit wait: returns the first read that is definitely after `time`.
    ///
    /// `timeout` is in seconds, and None waits without limit. Other threads run meanwhile.
    #[pyo3(signature = (time, timeout = None))]
    fn wait_until_past(&self, py: Python<'_>, time: &Time, timeout: Option<f64>) -> PyResult<Time> {
        let (time, timeout, began) = (time.inner(), limit(timeout)?, Instant::now());
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match py.detach(|| self.0.wait_until_past(&time, left.min(SIGNAL_INTERVAL))) {
                Err(Error::TimedOut) if left > SIGNAL_INTERVAL => py.check_signals()?,
                outcome => return deliver(outcome),
            }
        }
    }

    /// A raw counter reading, for `stamp_to_cluster` to convert later on this host.
    fn stamp(&self) -> u64 {
        self.0.stamp().to_bits()
    }

    /// Cluster time when a stamp of the last minute was taken.
    fn stamp_to_cluster(&self, stamp: u64) -> PyResult<Time> {
        deliver(self.0.stamp_to_cluster(Stamp::from_bits(stamp)))
    }

    /// Cluster time when this host's `time.time_ns()` read `system_ns`, within the last minute.
    fn system_to_cluster(&self, system_ns: i64) -> PyResult<Time> {
        deliver(self.0.system_to_cluster(system_ns))
    }

    /// Cluster time of a raw completion timestamp from the last minute. `device`, such as "mlx5_3",
    /// may be left out if the daemon has only one adapter.
    #[pyo3(signature = (ticks, device=None))]
    fn adapter_to_cluster(&self, ticks: u64, device: Option<&str>) -> PyResult<Time> {
        deliver(match device {
            Some(name) => self.0.device_to_cluster(name, ticks),
            None => self.0.adapter_to_cluster(ticks),
        })
    }

    /// The same for system time.
    #[pyo3(signature = (ticks, device=None))]
    fn adapter_to_system(&self, ticks: u64, device: Option<&str>) -> PyResult<SystemInterval> {
        deliver(match device {
            Some(name) => self.0.device_to_system(name, ticks),
            None => self.0.adapter_to_system(ticks),
        })
    }
}

/// `Clock.now` on the default run directory, which is opened once.
#[pyfunction]
pub fn now(py: Python<'_>) -> PyResult<Time> {
    default_clock(py)?.now()
}

/// `Clock.now_utc` on the default run directory, which is opened once.
#[pyfunction]
pub fn now_utc(py: Python<'_>) -> PyResult<Time> {
    default_clock(py)?.now_utc()
}

/// `Clock.wait_until_past` on the default run directory, which is opened once.
#[pyfunction]
#[pyo3(signature = (time, timeout = None))]
pub fn wait_until_past(py: Python<'_>, time: &Time, timeout: Option<f64>) -> PyResult<Time> {
    default_clock(py)?.wait_until_past(py, time, timeout)
}

fn default_clock(py: Python<'_>) -> PyResult<&'static Clock> {
    static CLOCK: PyOnceLock<Clock> = PyOnceLock::new();
    CLOCK.get_or_try_init(py, || Clock::new(None))
}

fn deliver<T>(outcome: Result<impl Into<T>, Error>) -> PyResult<T> {
    outcome.map(Into::into).map_err(exception)
}

fn limit(timeout: Option<f64>) -> PyResult<Duration> {
    match timeout.unwrap_or(f64::INFINITY) {
        seconds @ 0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        seconds => Err(PyValueError::new_err(format!(
            "the timeout is {seconds}: give 0 or more seconds, or None for no limit"
        ))),
    }
}
