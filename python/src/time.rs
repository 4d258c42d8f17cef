//! The values that a clock returns.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// An interval that holds cluster time, in nanoseconds since the Unix epoch.
///
/// Intervals may overlap, so times have no `<`: use `definitely_before` and `definitely_after`.
#[pyclass(module = "unisono", frozen, eq, hash, get_all)]
#[derive(PartialEq, Hash)]
pub struct Time {
    /// Cluster time was at least this.
    earliest_ns: i64,
    /// The best guess, inside the interval.
    estimate_ns: i64,
    /// Cluster time was at most this.
    latest_ns: i64,
    /// Times are comparable only within one timeline.
    timeline: u64,
}

#[pymethods]
impl Time {
    #[new]
    fn new(earliest_ns: i64, estimate_ns: i64, latest_ns: i64, timeline: u64) -> PyResult<Self> {
        check_order([earliest_ns, estimate_ns, latest_ns])?;
        Ok(Self {
            earliest_ns,
            estimate_ns,
            latest_ns,
            timeline,
        })
    }

    /// Whether this instant certainly came before `other`. Never true across timelines.
    fn definitely_before(&self, other: &Self) -> bool {
        self.inner().definitely_before(&other.inner())
    }

    /// Whether this instant certainly came after `other`. Never true across timelines.
    fn definitely_after(&self, other: &Self) -> bool {
        self.inner().definitely_after(&other.inner())
    }

    fn __getnewargs__(&self) -> (i64, i64, i64, u64) {
        (
            self.earliest_ns,
            self.estimate_ns,
            self.latest_ns,
            self.timeline,
        )
    }

    fn __repr__(&self) -> String {
        format!(
            "Time(earliest_ns={}, estimate_ns={}, latest_ns={}, timeline={})",
            self.earliest_ns, self.estimate_ns, self.latest_ns, self.timeline
        )
    }
}

impl Time {
    pub fn inner(&self) -> unisono_client::Time {
        unisono_client::Time {
            earliest_ns: self.earliest_ns,
            estimate_ns: self.estimate_ns,
            latest_ns: self.latest_ns,
            timeline: self.timeline,
        }
    }
}

impl From<unisono_client::Time> for Time {
    fn from(time: unisono_client::Time) -> Self {
        Self {
            earliest_ns: time.earliest_ns,
            estimate_ns: time.estimate_ns,
            latest_ns: time.latest_ns,
            timeline: time.timeline,
        }
    }
}

/// An interval that holds a reading of this host's `time.time_ns()`.
#[pyclass(module = "unisono", frozen, eq, hash, get_all)]
#[derive(PartialEq, Hash)]
pub struct SystemInterval {
    /// The system clock read at least this.
    earliest_ns: i64,
    /// The best guess, inside the interval.
    estimate_ns: i64,
    /// The system clock read at most this.
    latest_ns: i64,
}

#[pymethods]
impl SystemInterval {
    #[new]
    fn new(earliest_ns: i64, estimate_ns: i64, latest_ns: i64) -> PyResult<Self> {
        check_order([earliest_ns, estimate_ns, latest_ns])?;
        Ok(Self {
            earliest_ns,
            estimate_ns,
            latest_ns,
        })
    }

    fn __getnewargs__(&self) -> (i64, i64, i64) {
        (self.earliest_ns, self.estimate_ns, self.latest_ns)
    }

    fn __repr__(&self) -> String {
        format!(
            "SystemInterval(earliest_ns={}, estimate_ns={}, latest_ns={})",
            self.earliest_ns, self.estimate_ns, self.latest_ns
        )
    }
}

impl From<unisono_client::SystemInterval> for SystemInterval {
    fn from(interval: unisono_client::SystemInterval) -> Self {
        Self {
            earliest_ns: interval.earliest_ns,
            estimate_ns: interval.estimate_ns,
            latest_ns: interval.latest_ns,
        }
    }
}

/// An interval turned inside out would be definitely before itself.
fn check_order(values: [i64; 3]) -> PyResult<()> {
    if values.is_sorted() {
        return Ok(());
    }
    Err(PyValueError::new_err(format!(
        "{values:?} is not an interval: give earliest_ns <= estimate_ns <= latest_ns"
    )))
}
