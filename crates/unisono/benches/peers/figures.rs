//! What is run, and what is kept of each run.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Case {
    /// Idle, across the unequal spines of rigs/closnet. The other cases have one path.
    Closnet,
    Idle,
    Busy,
    OneWay,
    BothWays,
    /// Idle, with each program in a run of its own.
    Alone,
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Closnet => "Unequal spines",
            Self::Idle => "Idle",
            Self::Busy => "Four busy loops",
            Self::OneWay => "Congested one way",
            Self::BothWays => "Congested both ways",
            Self::Alone => "Alone, idle",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Program {
    Unisono,
    Chrony64,
    Chrony128,
    ChronyPeer,
    /// It keeps only the fastest twentieth of its samples, which suits several paths.
    ChronyQuantile,
    Ptp4l,
}

impl Program {
    pub const CHRONY: [Self; 4] = [
        Self::Chrony64,
        Self::Chrony128,
        Self::ChronyPeer,
        Self::ChronyQuantile,
    ];

    pub fn runs_in(self, case: Case) -> bool {
        match self {
            Self::ChronyQuantile => case == Case::Closnet,
            // Its multicast crosses no router.
            Self::Ptp4l => case != Case::Closnet,
            _ => true,
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Unisono => "unisono",
            Self::Chrony64 => "chrony, 64 Hz",
            Self::Chrony128 => "chrony, 128 Hz",
            Self::ChronyPeer => "chrony, peer",
            Self::ChronyQuantile => "chrony, quantile",
            Self::Ptp4l => "ptp4l, unfiltered",
        })
    }
}

/// One program's leaf in one run. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub median_error: Option<f64>,
    pub p99_error: Option<f64>,
    pub max_error: Option<f64>,
    pub median_bound: Option<f64>,
    pub lock: Option<f64>,
    pub cpu_percent: Option<f64>,
    pub resident_bytes: Option<f64>,
    /// Failed reads and broken promises.
    pub faults: usize,
}

pub type Figure = fn(&Figures) -> Option<f64>;

#[derive(Debug, Default)]
pub struct Results(pub BTreeMap<Case, BTreeMap<Program, Vec<Figures>>>);

impl Results {
    pub fn add(&mut self, case: Case, run: Vec<(Program, Figures)>) {
        for (program, figures) in run {
            let runs = self.0.entry(case).or_default().entry(program).or_default();
            runs.push(figures);
        }
    }
}

/// The upper median.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
