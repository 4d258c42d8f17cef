//! From an adapter's wrapping tick count to cluster time.

use crate::fit::{Fit, SLOPE_SHIFT, scale_down};
use crate::hash::fnv;
use crate::history::{Entry, History};
use crate::{Error, Time};

/// Two fits of one clock agree to within this, plus 1,000 ppm of the time between them for drift.
/// A larger difference means another wrap, or a reset.
const AGREEMENT_NS: u64 = 1_000_000;

/// Converts the last occurrence of `ticks` before `now`, on the named device or else the only one.
pub(crate) fn to_cluster(
    history: &History,
    now: &Time,
    (device, ticks): (Option<&str>, u64),
) -> Result<Time, Error> {
    let device = device.map(|name| fnv(name.as_bytes()));
    let newest = history.entries().next().ok_or(Error::OutOfRange)?;
    let newest = history.for_device(device, newest);
    let (fit, mask) = (newest.adapter.fit, newest.adapter.mask);
    if mask == 0 {
        return Err(match device {
            None if newest.devices > 0 => Error::AmbiguousAdapter,
            _ => Error::NoAdapterClock,
        });
    }
    let elapsed = most_ticks_until(&fit, now.latest_ns).ok_or(Error::OutOfRange)?;
    let behind = fit.base.wrapping_add(elapsed).wrapping_sub(ticks) & mask;
    if behind > mask / 2 || newest.timeline != now.timeline {
        return Err(Error::OutOfRange);
    }
    match elapsed.checked_sub(behind) {
        Some(age) => time_at(&newest, age).ok_or(Error::Expired),
        None => before_base(history, &newest, (device, ticks), behind - elapsed)
            .ok_or(Error::OutOfRange),
    }
}

/// The most that the adapter can have counted from the fit's base until cluster time `ns`.
fn most_ticks_until(fit: &Fit, ns: i64) -> Option<u64> {
    let span = (i128::from(ns) - i128::from(fit.earliest.ns) + 1).max(0) as u128;
    let slowest = fit.earliest.slope.checked_sub(fit.tail_growth)?;
    u64::try_from((span << SLOPE_SHIFT).checked_div(slowest.into())? + 1).ok()
}

/// A fit does not hold before its base, but it tells which wrap of an older one is meant,
/// and whether the adapter was reset in between.
fn before_base(
    history: &History,
    newest: &Entry,
    (device, ticks): (Option<u64>, u64),
    lead: u64,
) -> Option<Time> {
    let (estimate, mask) = (newest.adapter.fit.estimate, newest.adapter.mask);
    let lead_ns =
        u64::try_from((u128::from(lead) * u128::from(estimate.slope)) >> SLOPE_SHIFT).ok()?;
    let rough_ns = estimate.ns.checked_sub_unsigned(lead_ns)?;
    let quarter_wrap_ns = scale_down((mask / 4).min(1 << 48), estimate.slope).unsigned_abs();
    let tolerance = (AGREEMENT_NS + lead_ns / 1000).min(quarter_wrap_ns);
    history
        .unbroken_entries(newest.timeline)
        .map(|entry| history.for_device(device, entry))
        .filter(|entry| entry.adapter.mask == mask)
        .filter_map(|entry| time_at(&entry, ticks.wrapping_sub(entry.adapter.fit.base) & mask))
        .find(|time| time.estimate_ns.abs_diff(rough_ns) <= tolerance)
}

fn time_at(entry: &Entry, age: u64) -> Option<Time> {
    let fit = &entry.adapter.fit;
    fit.time_at(age, fit.estimate.floor(age), entry.timeline)
}
