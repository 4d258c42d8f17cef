//! How far this process's monotonic clocks are ahead of the host's.
//!
//! A process changes its time namespace unawares, by a fork or a restore, and only `/proc` tells the offset. But the
//! coarse system clock leads the coarse monotonic clock by an exact amount, which changes only with the namespace or
//! when the system clock is set. So `/proc` is read again only when that lead has changed.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};

use crate::counter::{Counter, clock_ns};

const NAMESPACES: &str = "/proc/self/ns";
/// The kernel's fixed name for the host's own namespace.
const INITIAL: &str = "time:[4026531834]";
/// A tick of the kernel between the two coarse reads spoils one try.
const TRIES: usize = 3;

// Any pair of values that were once stored is sound, so these two need no lock.
static OFFSET: AtomicI64 = AtomicI64::new(0);
/// How far the system clock is ahead of the monotonic clock outside any namespace.
static HOST_LEAD: AtomicI64 = AtomicI64::new(i64::MIN);
/// Whether the kernel has no time namespaces. The lead is then not checked, since it may be
/// inexact, as it is on gVisor.
static KERNEL_HAS_NONE: AtomicBool = AtomicBool::new(false);

/// The offset in nanoseconds, unless `/proc` does not show it. It seldom takes a system call.
pub fn offset_ns() -> Option<i64> {
    read_raw().map(|(_, offset)| offset)
}

/// Reads `CLOCK_MONOTONIC_RAW`, and the offset that is in that reading.
#[inline]
pub(crate) fn read_raw() -> Option<(u64, i64)> {
    let cached = || {
        let (offset, host_lead) = (OFFSET.load(Acquire), HOST_LEAD.load(Acquire));
        let raw = Counter::MONOTONIC_RAW.read();
        (KERNEL_HAS_NONE.load(Relaxed) || lead().wrapping_add(offset) == host_lead)
            .then_some((raw, offset))
    };
    (0..TRIES).find_map(|_| cached()).or_else(read_anew)
}

#[cold]
fn read_anew() -> Option<(u64, i64)> {
    let offset = offset_in_proc()?;
    let (raw, lead) = (Counter::MONOTONIC_RAW.read(), lead());
    (offset_in_proc()? == offset).then(|| {
        OFFSET.store(offset, Release);
        HOST_LEAD.store(lead.wrapping_add(offset), Release);
        (raw, offset)
    })
}

#[inline]
fn lead() -> i64 {
    clock_ns(libc::CLOCK_REALTIME_COARSE).wrapping_sub(clock_ns(libc::CLOCK_MONOTONIC_COARSE))
}

fn offset_in_proc() -> Option<i64> {
    let namespaces = Path::new(NAMESPACES);
    let own = match fs::read_link(namespaces.join("time")) {
        Err(error) if error.kind() == ErrorKind::NotFound && namespaces.join("net").exists() => {
            KERNEL_HAS_NONE.store(true, Relaxed);
            return Some(0);
        }
        own => own.ok()?,
    };
    if own == Path::new(INITIAL) {
        return Some(0);
    }
    // The file describes the namespace that children get, which `unshare` makes another.
    let text = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let is_own = fs::read_link(namespaces.join("time_for_children")).ok()? == own;
    monotonic_offset(&text).filter(|_| is_own)
}

/// The first line holds the clock's name or number, seconds and nanoseconds.
fn monotonic_offset(text: &str) -> Option<i64> {
    let mut numbers = text.split_whitespace().skip(1).map(str::parse::<i64>);
    let (seconds, nanos) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
}
