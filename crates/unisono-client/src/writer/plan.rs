//! Plans an estimate curve that never goes below what readers may get from the previous one.
//!
//! The writer can be descheduled for any time between reading the counter and making its record
//! current. So the new curve must be at least the old one at every tick until the old one expires.

use crate::curve::{Curve, Segment};
use crate::fit::{Fit, Line, SLOPE_SHIFT, scale_up};
use crate::record::{Record, state};

/// Smoothing can leave the old curve outside the new bound by the old bound's width. If it is this
/// much further out, a clock broke its assumptions.
const BROKEN_NS: i64 = 100_000;

pub(super) enum Plan {
    /// Publish the curve, with this [`Record::reach`].
    Serve { curve: Curve, reach: u64 },
    /// The previous tail is too steep to follow the fit. Make it expire at this tick, and plan again.
    Shorten(u64),
    /// Readers may have seen a later time than the fit allows.
    Withhold,
}

/// Plans the curve that follows `previous`. `now` is at or after the fit's base.
///
/// `shortened` is the tick of a [`Plan::Shorten`] that was just carried out. With it, there is no second one.
pub(super) fn plan(
    previous: &Record,
    timeline: u64,
    fit: &Fit,
    now: u64,
    shortened: Option<u64>,
) -> Plan {
    let age = now - fit.base;
    let is_same_timeline = previous.state != state::UNSYNCHRONIZED && previous.timeline == timeline;
    if !is_same_timeline || !previous.is_serving(now) {
        let curve = fresh(fit, now);
        if is_same_timeline && curve.at(now) < previous.floor(now) {
            return Plan::Withhold;
        }
        return Plan::Serve {
            curve,
            reach: fit.expiry().max(now),
        };
    }

    let mut old = previous.curve;
    let old_ns = old.at(now);
    let old_width = previous
        .fit
        .latest
        .ns
        .saturating_sub(previous.fit.earliest.ns);
    let broken = BROKEN_NS.saturating_add(old_width.max(0));
    // While it slews back from a wide bound, the curve is ahead of narrow ones that agree with each other.
    let old_earliest = previous.fit.earliest_at(now - previous.fit.base);
    if old_ns > fit.latest_at(age).saturating_add(broken) && old_earliest > fit.latest_at(age) {
        return Plan::Withhold;
    }
    if old_ns < fit.earliest_at(age).saturating_sub(broken) {
        let jump = fit.estimate.floor(age).saturating_sub(old_ns).max(0);
        for segment in [&mut old.committed, &mut old.slew, &mut old.tail] {
            segment.line.ns = segment.line.ns.saturating_add(jump);
        }
    }

    let old_expiry = previous.fit.expiry();
    let reach = fit.expiry().max(old_expiry);
    let join = if now < old.tail.start {
        old.tail.start
    } else {
        now.max(shortened.unwrap_or(0))
    };
    let end = fit.horizon_end();
    // A slew over less than an eighth of the horizon would be steep.
    let has_room = end.saturating_sub(join) > fit.horizon / 8;
    let spans_two_segments = now < old.slew.start;
    if spans_two_segments || !has_room {
        return Plan::Serve { curve: old, reach };
    }

    let (curve, is_hindered) = continued(&old, old_expiry, fit, now, join);
    if is_hindered && shortened.is_none() {
        // Readers must not run out of time while the writer plans again.
        return Plan::Shorten(join.max(now + (end - now) / 4));
    }
    Plan::Serve { curve, reach }
}

/// The estimate line itself, up to the horizon.
fn fresh(fit: &Fit, now: u64) -> Curve {
    let line = Segment {
        start: fit.base,
        line: fit.estimate,
    };
    let start = fit.horizon_end().max(now);
    let ns = fit.estimate.ceil(start - fit.base);
    Curve {
        committed: line,
        slew: line,
        tail: Segment {
            start,
            line: Line {
                ns,
                slope: fit.tail_slope(),
            },
        },
    }
}

/// Follows `old` until `join`, in its tail, and slews from there to the estimate at the horizon.
///
/// Also says whether staying above `old` until `old_expiry` keeps the curve from following the fit.
fn continued(old: &Curve, old_expiry: u64, fit: &Fit, now: u64, join: u64) -> (Curve, bool) {
    // Rounded up, so that a line from this value stays at or above the old one, rounded or not.
    let old_tail_at = |ticks: u64| old.tail.line.ceil(ticks - old.tail.start);
    let end = fit.horizon_end();
    let span = end - join;
    let join_ns = old_tail_at(join);
    // Rounding this up makes up for the reader's rounding down.
    let target_ns = fit.estimate.ceil(fit.horizon);

    let wanted = slope_between(join_ns, target_ns, span);
    let gentle = wanted.clamp(fit.estimate.slope / 2, fit.estimate.slope * 2);
    let slope = if old_expiry > join {
        gentle.max(old.tail.line.slope)
    } else {
        gentle
    };
    let end_ns = join_ns.saturating_add(scale_up(span, slope));

    let least_tail = match old_expiry.saturating_sub(end) {
        0 => 0,
        rest => slope_between(end_ns, old_tail_at(old_expiry), rest)
            .saturating_add(1)
            .min(old.tail.line.slope),
    };
    let curve = Curve {
        committed: old.segment_at(now),
        slew: Segment {
            start: join,
            line: Line { ns: join_ns, slope },
        },
        tail: Segment {
            start: end,
            line: Line {
                ns: end_ns,
                slope: fit.tail_slope().max(least_tail),
            },
        },
    };
    (curve, slope > gentle || least_tail > fit.estimate.slope)
}

/// Rounded down, and zero for a fall.
fn slope_between(from_ns: i64, to_ns: i64, ticks: u64) -> u64 {
    let rise = (i128::from(to_ns) - i128::from(from_ns)).max(0) as u128;
    u64::try_from((rise << SLOPE_SHIFT) / u128::from(ticks)).unwrap_or(u64::MAX)
}
