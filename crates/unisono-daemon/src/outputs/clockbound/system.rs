//! The record of versions 1 and 2, whose clients center their interval on the system clock.
//!
//! It bounds that clock's distance from cluster time. Clients tell its age by
//! `CLOCK_MONOTONIC_COARSE`, which is slewed along with the system clock.

use unisono_core::time::SECOND;
use unisono_net::clock::Bracket;

use super::layout::Record;
use super::linear_bound::{BILLION, LinearBound, billionths};

/// These clients report "synchronized" for this long after `as_of`, whatever `void_after` says.
const GRACE_NS: i128 = 5 * SECOND as i128;
/// Linux slews by a tenth at most. A clock that seems to go faster than an eighth was stepped.
const FASTEST_PPB: i64 = 125_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Assumptions {
    /// How far the system clock's rate may get from the one last measured.
    pub slew_ppb: i64,
    /// How far the coarse clock may be behind.
    pub coarse_lag_ns: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct SystemReads {
    /// An earlier read of the system clock, for its rate.
    pub previous: Bracket<i64>,
    /// The coarse clock, just before the last read.
    pub coarse_ns: i64,
    /// A read of the system clock, after the linear bound's base.
    pub last: Bracket<i64>,
}

/// How far the system clock may stray from the bound's center before a record is false.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    linear: LinearBound,
    from: Bracket<i64>,
    stray_ppb: i128,
}

impl Tolerance {
    /// False only if the clock has certainly strayed further by `read`.
    pub fn allows(&self, read: &Bracket<i64>) -> bool {
        let (least, most, gone) = spans(&self.linear, &self.from, read);
        (gone - most).max(least - gone) <= most * self.stray_ppb / BILLION + 2
    }
}

pub fn record(
    linear: &LinearBound,
    reads: &SystemReads,
    assumed: Assumptions,
) -> Option<(Record, Tolerance)> {
    let age_at = |ticks: u64| Some(linear.advance(ticks.checked_sub(linear.base)?));
    let (before, after) = (age_at(reads.last.before)?, age_at(reads.last.after)? + 1);
    let system = i128::from(reads.last.value) - i128::from(linear.center_ns);
    let distance = (system - before).max(after - system) + linear.half_width_after(after);

    // At its slowest, the system clock makes the record seem younger than it is.
    let stray = i128::from(rate_against(linear, reads) + assumed.slew_ppb);
    let slowest = BILLION - stray;
    let drift_ppb = billionths(stray + i128::from(linear.drift_ppb), slowest)?;
    let growth = |nanos: i128| nanos * i128::from(drift_ppb) / BILLION;
    let lag = i128::from(assumed.coarse_lag_ns);
    let life = (i128::from(linear.life_ns) - after) * slowest / BILLION - lag;

    // A record that must be void within the grace period is dated back, and has grown since.
    let backdated = (GRACE_NS - life).max(0);
    let bound = (distance + growth(lag) + 2 - growth(backdated)).max(0);
    let coarse = i128::from(reads.coarse_ns);
    let record = Record {
        synchronized: true,
        as_of_ns: (coarse - backdated).try_into().ok()?,
        void_after_ns: (coarse + life).try_into().ok()?,
        bound_ns: bound.try_into().ok()?,
        drift_ppb: drift_ppb as u32,
        ..Record::UNKNOWN
    };
    let tolerance = Tolerance {
        linear: *linear,
        from: reads.last,
        stray_ppb: stray,
    };
    (life > 0).then_some((record, tolerance))
}

/// The most by which the system clock's rate differed from the center's, between the two reads.
fn rate_against(linear: &LinearBound, SystemReads { previous, last, .. }: &SystemReads) -> i64 {
    let (least, most, gone) = spans(linear, previous, last);
    billionths((gone - least).max(most - gone), least)
        .map_or(FASTEST_PPB, |ppb| ppb.min(FASTEST_PPB))
}

/// The least and the most that the center went between two reads, and what the system clock went.
fn spans(linear: &LinearBound, from: &Bracket<i64>, to: &Bracket<i64>) -> (i128, i128, i128) {
    (
        linear.advance(to.before.saturating_sub(from.after)),
        linear.advance(to.after.saturating_sub(from.before)) + 1,
        i128::from(to.value) - i128::from(from.value),
    )
}
