//! Reading an adapter's counter, in the quickest way that its driver has.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io, mem};

use rustix::time::{ClockId, clock_gettime};

use super::device::Device;
use super::sys::ibv_context;
use super::{ClockSpec, Error};
use crate::dynamic::library;

/// `MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK`.
const WANTS_CLOCK: u64 = 1 << 8;
/// `PTP_SYS_OFFSET_EXTENDED_CYCLES`, of Linux 6.18.
const GET_CYCLES: libc::Ioctl = libc::_IOWR::<libc::ptp_sys_offset_extended>(b'=' as u32, 22);
/// No raw clock of the kernel has longer ticks, in nanoseconds.
const RAW_TICK: i64 = 64;

/// `struct mlx5dv_context`, up to the register. The provider fills only what the mask asks for.
#[repr(C)]
pub struct Mlx5Context {
    version_and_flags: [u64; 2],
    mask: u64,
    other: [u64; 8],
    register: *const u32,
}

library!(Mlx5 {
    mlx5dv_query_device: fn(*mut ibv_context, *mut Mlx5Context) -> c_int;
});

enum Method {
    /// The address of mlx5's two big-endian words. Only the low one need be timed.
    Register(usize),
    /// libibverbs, which makes three round trips over PCIe.
    Verbs,
    /// The adapter's PTP clock, where pages are too large for the driver to map the register.
    Ptp(File),
}

/// An adapter's counter.
#[derive(Clone)]
pub struct Clock {
    device: Arc<Device>,
    method: Arc<Method>,
    /// Its frequency and width, as the driver states them.
    pub spec: ClockSpec,
}

/// A count between two readings of the caller's clock.
#[derive(Clone, Copy, Debug)]
pub struct Reading<T> {
    /// The caller's clock before.
    pub before: T,
    /// The masked count.
    pub ticks: u64,
    /// The caller's clock after.
    pub after: T,
    /// The least nanoseconds from `before` to the count, and from that to `after`.
    pub margins: [i64; 2],
}

impl Clock {
    /// The error says why the counter cannot be read.
    pub(super) fn open(device: &Arc<Device>, spec: ClockSpec) -> Result<Self, String> {
        let method = match device.read_counter() {
            Ok(_) => register(device).map_or(Method::Verbs, Method::Register),
            Err(cause) => Method::Ptp(open_ptp(&device.directory).map_err(|ptp| {
                format!(
                    "cannot be read: {cause}; mlx5 maps it only where pages are 4 KiB, and elsewhere it takes Linux 6.18 and read access to the adapter's /dev/ptp ({ptp})"
                )
            })?),
        };
        let (device, method) = (device.clone(), Arc::new(method));
        Ok(Self {
            device,
            method,
            spec,
        })
    }

    /// How it is read, in words.
    pub fn method(&self) -> &'static str {
        match *self.method {
            Method::Register(_) => "its register",
            Method::Verbs => "libibverbs",
            Method::Ptp(_) => "its PTP clock",
        }
    }

    /// Reads it between two calls of `now`.
    #[inline]
    pub fn read<T>(&self, now: impl Fn() -> T) -> Result<Reading<T>, Error> {
        let (before, count, after, margins) = match &*self.method {
            &Method::Register(address) => {
                // SAFETY: the provider keeps both words mapped while the device is open.
                let word = |index| unsafe {
                    let high = std::ptr::with_exposed_provenance::<u32>(address);
                    u64::from(u32::from_be(high.add(index).read_volatile()))
                };
                let (old, before, low) = (word(0), now(), word(1));
                let after = now_after(low, &now);
                // If the high word has changed, a low one that is small was read after that.
                let high = if low >> 31 == 0 { word(0) } else { old };
                (before, Ok(high << 32 | low), after, [0; 2])
            }
            Method::Verbs => (now(), self.device.read_counter(), now(), [0; 2]),
            Method::Ptp(file) => {
                let (before, began, times) = (now(), raw_ns(), read_cycles(file));
                let (ended, after) = (raw_ns(), now());
                let [first, _, last] = *times.as_ref().unwrap_or(&[0; 3]);
                // The caller's clock may be a little slower than the kernel's.
                let least = |span: i64| (span - span / 32 - RAW_TICK).max(0);
                let margins = [least(first - began), least(ended - last)];
                (before, times.map(|it| it[1] as u64), after, margins)
            }
        };
        Ok(Reading {
            before,
            ticks: count.map_err(Error::verb("read the adapter's clock"))? & self.spec.mask,
            after,
            margins,
        })
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.device.name).finish()
    }
}

/// Calls `now` once a load from the device has given `value`.
#[inline]
fn now_after<T>(value: u64, now: impl Fn() -> T) -> T {
    std::hint::black_box(value);
    // SAFETY: a barrier changes no state. Without it, Arm may read its counter while the load is under way.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dsb ld", options(nostack, preserves_flags))
    };
    now()
}

/// The register's address, if the library that drives the device gives it.
fn register(device: &Device) -> Option<usize> {
    // SAFETY: all zeroes is valid for both structures. `dladdr` only looks an address up, and the name
    // that it gives lives as long as the provider, which an open device keeps loaded.
    unsafe {
        let context = device.context.as_ptr();
        let mut found: libc::Dl_info = mem::zeroed();
        let function = (*context).ops.post_send? as *const c_void;
        if libc::dladdr(function, &mut found) == 0 {
            return None;
        }
        let provider = OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes());
        let mut attributes = Mlx5Context {
            mask: WANTS_CLOCK,
            ..mem::zeroed()
        };
        let code =
            (Mlx5::load(provider.as_ref()).ok()?.mlx5dv_query_device)(context, &mut attributes);
        (code == 0 && attributes.mask & WANTS_CLOCK != 0)
            .then(|| attributes.register.expose_provenance())
    }
}

/// `directory` is the device's in sysfs.
fn open_ptp(directory: &Path) -> io::Result<File> {
    let mut clocks = fs::read_dir(directory.join("device/ptp"))?;
    let name = clocks.next().ok_or(io::ErrorKind::NotFound)??.file_name();
    let file = File::open(Path::new("/dev").join(name))?;
    read_cycles(&file).map(|_| file)
}

/// The raw clock, the counter, and the raw clock again.
fn read_cycles(file: &File) -> io::Result<[i64; 3]> {
    // SAFETY: all zeroes is valid, and the request gets the structure that its number names.
    let all = unsafe {
        let mut all: libc::ptp_sys_offset_extended = mem::zeroed();
        (all.n_samples, all.clockid) = (1, libc::CLOCK_MONOTONIC_RAW);
        if libc::ioctl(file.as_raw_fd(), GET_CYCLES, &raw mut all) < 0 {
            return Err(io::Error::last_os_error());
        }
        all
    };
    Ok(all.ts[0].map(|it| it.sec.wrapping_mul(1_000_000_000) + i64::from(it.nsec)))
}

/// The standard library's monotonic clock is slewed by other time daemons; this one is not.
pub(super) fn raw_ns() -> i64 {
    let now = clock_gettime(ClockId::MonotonicRaw);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}
