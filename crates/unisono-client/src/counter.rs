//! The host's free-running counter, which the page maps to cluster time.
#![allow(unsafe_code)]

use std::fs;

const CLOCKSOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// A counter that no program can slew or step, and that all CPUs share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(u8);

impl Counter {
    /// `CLOCK_MONOTONIC_RAW`, in nanoseconds, which every host has.
    pub const MONOTONIC_RAW: Self = Self(1);
    pub(crate) const CPU: Self = Self(cpu::CODE);

    /// The CPU's own counter if the kernel keeps time with it, else `CLOCK_MONOTONIC_RAW`.
    pub fn detect() -> Self {
        match fs::read_to_string(CLOCKSOURCE) {
            Ok(source) if cpu::trusted(source.trim()) => Self::CPU,
            _ => Self::MONOTONIC_RAW,
        }
    }

    /// Reads the counter, after all earlier loads.
    #[inline]
    pub fn read(self) -> u64 {
        if self == Self::MONOTONIC_RAW {
            monotonic_raw()
        } else {
            cpu::read_ordered()
        }
    }

    /// `tsc`, `cntvct` or `monotonic-raw`.
    pub fn name(self) -> &'static str {
        if self == Self::MONOTONIC_RAW {
            "monotonic-raw"
        } else {
            cpu::NAME
        }
    }

    /// Reads the counter once every CPU can see all earlier stores.
    #[cfg(feature = "writer")]
    pub(crate) fn read_after_stores(self) -> u64 {
        cpu::drain_stores();
        self.read()
    }

    /// The number that stands for this counter in the page.
    #[inline]
    pub(crate) fn code(self) -> u64 {
        self.0.into()
    }

    /// Marks a stamp with its counter, so that one of the other counter falls out of range.
    #[inline]
    pub(crate) fn stamp_mark(self) -> u64 {
        u64::from(self == Self::MONOTONIC_RAW) << 63
    }
}

/// Reads the CPU's own counter without waiting for earlier instructions.
pub(crate) use cpu::read_unordered;

/// Zero, which the CPU cannot know before it has `ticks`.
///
/// No memory fence orders a load after a counter read. An address that depends on the reading does.
#[inline]
pub(crate) fn zero_after(ticks: u64) -> usize {
    cpu::zero_after(ticks) as usize
}

/// Reads `CLOCK_REALTIME`, in nanoseconds.
pub(crate) fn system_ns() -> i64 {
    clock_ns(libc::CLOCK_REALTIME)
}

pub(crate) fn monotonic_raw() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC_RAW) as u64
}

#[allow(clippy::unnecessary_cast)] // The fields are narrower on 32-bit targets.
pub(crate) fn clock_ns(clock: libc::clockid_t) -> i64 {
    // SAFETY: all zeros is a valid timespec, and the call writes only to it.
    // It cannot fail for the clocks used in this crate.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as i64 * 1_000_000_000 + time.tv_nsec as i64
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::asm;

    pub const CODE: u8 = 2;
    pub const NAME: &str = "tsc";

    pub fn trusted(clocksource: &str) -> bool {
        // The kernel also uses a TSC that halts in deep idle states, until it sees it halt.
        let invariant = || {
            std::fs::read_to_string("/proc/cpuinfo")
                .is_ok_and(|info| info.split_whitespace().any(|flag| flag == "nonstop_tsc"))
        };
        clocksource == "tsc" && invariant()
    }

    #[inline]
    pub fn read_ordered() -> u64 {
        let (low, high): (u64, u64);
        // SAFETY: writes only the two named registers. Without `nomem`, the compiler keeps its place among loads.
        unsafe {
            asm!("lfence", "rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags));
        }
        high << 32 | low
    }

    #[inline]
    pub fn read_unordered() -> u64 {
        // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    #[inline]
    pub fn zero_after(mut ticks: u64) -> u64 {
        // SAFETY: changes only its register and the flags. Unlike `xor`, `and` keeps the dependency.
        unsafe { asm!("and {0}, 0", inout(reg) ticks, options(pure, nomem, nostack)) };
        ticks
    }

    #[cfg(feature = "writer")]
    pub fn drain_stores() {
        // SAFETY: a barrier changes no state.
        unsafe { asm!("mfence", options(nostack, preserves_flags)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::asm;

    pub const CODE: u8 = 3;
    pub const NAME: &str = "cntvct";

    pub fn trusted(clocksource: &str) -> bool {
        clocksource == "arch_sys_counter"
    }

    #[inline]
    pub fn read_ordered() -> u64 {
        let ticks;
        // SAFETY: Linux lets user space read this register. Without `nomem`, the compiler keeps its place among loads.
        unsafe {
            asm!("isb", "mrs {0}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags));
        }
        ticks
    }

    #[inline]
    pub fn read_unordered() -> u64 {
        let ticks;
        // SAFETY: Linux lets user space read this register.
        unsafe {
            asm!("mrs {0}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags))
        };
        ticks
    }

    #[inline]
    pub fn zero_after(mut ticks: u64) -> u64 {
        // SAFETY: changes only its register.
        unsafe {
            asm!("eor {0}, {0}, {0}", inout(reg) ticks, options(pure, nomem, nostack, preserves_flags))
        };
        ticks
    }

    #[cfg(feature = "writer")]
    pub fn drain_stores() {
        // SAFETY: a barrier changes no state.
        unsafe { asm!("dsb ish", options(nostack, preserves_flags)) };
    }
}

/// Elsewhere the kernel's raw clock stands in for the CPU's counter.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod cpu {
    use std::sync::atomic::{Ordering, fence};

    pub const CODE: u8 = 1;
    pub const NAME: &str = "monotonic-raw";

    pub fn trusted(_clocksource: &str) -> bool {
        false
    }

    pub(crate) use super::{monotonic_raw as read_ordered, monotonic_raw as read_unordered};

    pub fn zero_after(_ticks: u64) -> u64 {
        fence(Ordering::SeqCst);
        0
    }

    #[cfg(feature = "writer")]
    pub fn drain_stores() {
        fence(Ordering::SeqCst);
    }
}
