//! What is kept of an edge for drawing: a fixed number of columns, which widen as it goes on.

use std::collections::BTreeMap;

use unisono_core::estimator::{Constraint, Fit, Side};
use unisono_core::map::ClockMap;
use unisono_core::time::{Local, Remote};
use unisono_daemon::record::format::Step;

const MOST_COLUMNS: usize = 400;
const NARROWEST_COLUMN_S: f64 = 1e-4;
/// A line breaks where fits are further apart than this, which is longer than any slice.
const SILENCE_S: f64 = 3.0;

/// Seconds into the input, and nanoseconds from the estimate.
pub type Point = (f64, f64);

/// How far into the input `step` lies.
pub fn seconds(step: &Step) -> f64 {
    step.elapsed_ns as f64 / 1e9
}

#[derive(Clone, Copy)]
pub struct Fitted {
    pub at_s: f64,
    pub map: ClockMap<Local, Remote>,
}

/// The probes that constrain most, the widest ready fit and the first crossing in one column.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub upper: Option<Point>,
    pub lower: Option<Point>,
    pub fitted: Option<Fitted>,
    pub crossed_s: Option<f64>,
    /// Whether some of the column had no fresh, ready fit.
    pub lapsed: bool,
}

impl Column {
    fn absorb(&mut self, other: Self) {
        fn least<T>(one: Option<T>, other: Option<T>, key: impl Fn(&T) -> f64) -> Option<T> {
            one.into_iter()
                .chain(other)
                .min_by(|one, other| key(one).total_cmp(&key(other)))
        }
        self.upper = least(self.upper, other.upper, |point| point.1);
        self.lower = least(self.lower, other.lower, |point| -point.1);
        self.fitted = least(self.fitted, other.fitted, |fitted| {
            -(fitted.map.bound.half_width() as f64)
        });
        self.crossed_s = self.crossed_s.or(other.crossed_s);
        self.lapsed |= other.lapsed;
    }
}

#[derive(Default)]
pub struct Sketch {
    columns: BTreeMap<i64, Column>,
    doublings: i32,
    last_step_s: Option<f64>,
    last_map: Option<ClockMap<Local, Remote>>,
}

impl Sketch {
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.values()
    }

    pub fn fits(&self) -> impl Iterator<Item = Fitted> {
        self.columns().filter_map(|column| column.fitted)
    }

    pub fn add(&mut self, step: &Step, fit: &Fit<Local, Remote>) {
        let (at_s, mut column) = (seconds(step), Column::default());
        if let Some(last_s) = self.last_step_s.replace(at_s)
            && at_s - last_s > SILENCE_S
        {
            let lapsed = true;
            self.insert(last_s, Column { lapsed, ..column });
        }
        match *fit {
            // Without probes a fit only restates an earlier instant, whose bound no longer holds.
            Fit::Ready(_) if step.probes.is_empty() => {}
            Fit::Ready(map) => {
                self.last_map = Some(map);
                column.fitted = Some(Fitted { at_s, map });
            }
            Fit::Warming(map) => self.last_map = Some(map),
            Fit::Crossed { .. } => column.crossed_s = Some(at_s),
            Fit::Empty => {}
        }
        column.lapsed = column.fitted.is_none();
        self.insert(at_s, column);

        // Probes that crossed are drawn against the fit that they contradict.
        let Some(map) = self.last_map else { return };
        let probes = step.probes.iter().map(|&probe| Constraint::from(probe));
        let Some(newest) = probes.clone().map(|probe| probe.here).max() else {
            return;
        };
        for probe in probes {
            let at_s = at_s - (newest - probe.here) as f64 / 1e9;
            let point = Some((at_s, -map.estimate_at(probe.here).since(probe.there)));
            let mut column = Column::default();
            match probe.side {
                Side::Upper => column.upper = point,
                Side::Lower => column.lower = point,
            }
            self.insert(at_s, column);
        }
    }

    fn insert(&mut self, at_s: f64, column: Column) {
        let index = (at_s / (NARROWEST_COLUMN_S * 2f64.powi(self.doublings))).floor() as i64;
        self.columns.entry(index).or_default().absorb(column);
        while self.columns.len() > MOST_COLUMNS {
            self.doublings += 1;
            for (index, column) in std::mem::take(&mut self.columns) {
                self.columns.entry(index >> 1).or_default().absorb(column);
            }
        }
    }
}
