//! The C interface to the cluster clock. `include/unisono.h` documents each function.
//!
//! # Safety
//!
//! Every pointer must be null or valid for its type, and a clock must come from `unisono_open` and be open.
//! Results go out through `MaybeUninit`, since C callers need not initialize them.
#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc)]

mod code;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use unisono_client::{Clock, Error, Stamp, SystemInterval, Time};

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Runs `call` so that no panic reaches C, and stores its result.
#[inline(always)]
fn deliver<T>(out: Out<T>, call: impl FnOnce() -> Result<T, Error>) -> c_int {
    let Some(out) = out else { return code::NULL };
    let result = catch_unwind(AssertUnwindSafe(|| match call() {
        Ok(value) => {
            out.write(value);
            code::OK
        }
        Err(error) => code::of(error),
    }));
    result.unwrap_or(code::INTERNAL)
}

#[inline(always)]
fn query<T>(
    clock: Option<&Clock>,
    out: Out<T>,
    call: impl FnOnce(&Clock) -> Result<T, Error>,
) -> c_int {
    clock.map_or(code::NULL, |clock| deliver(out, || call(clock)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn unisono_open(
    run_dir: *const c_char,
    clock: Out<Option<Box<Clock>>>,
) -> c_int {
    let Some(clock) = clock else {
        return code::NULL;
    };
    clock.write(None);
    deliver(Some(clock), || {
        let opened = if run_dir.is_null() {
            Clock::open_default()
        } else {
            // SAFETY: the caller passes a C string.
            Clock::open(OsStr::from_bytes(
                unsafe { CStr::from_ptr(run_dir) }.to_bytes(),
            ))
        };
        Ok(Some(Box::new(opened?)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_now(clock: Option<&Clock>, out: Out<Time>) -> c_int {
    match (clock.and_then(Clock::now_if_plain), out) {
        (Some(time), Some(out)) => {
            out.write(time);
            code::OK
        }
        (_, out) => now_in_general(clock, out),
    }
}

/// A function of its own, so that the usual read needs no stack frame.
#[cold]
#[inline(never)]
extern "C" fn now_in_general(clock: Option<&Clock>, out: Out<Time>) -> c_int {
    query(clock, out, Clock::now)
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_now_utc(clock: Option<&Clock>, out: Out<Time>) -> c_int {
    match (clock.and_then(Clock::now_utc_if_plain), out) {
        (Some(time), Some(out)) => {
            out.write(time);
            code::OK
        }
        (_, out) => now_utc_in_general(clock, out),
    }
}

#[cold]
#[inline(never)]
extern "C" fn now_utc_in_general(clock: Option<&Clock>, out: Out<Time>) -> c_int {
    query(clock, out, Clock::now_utc)
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_close(clock: Option<Box<Clock>>) {
    drop(clock);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn unisono_wait_until_past(
    clock: Option<&Clock>,
    time: *const Time,
    timeout_ns: u64,
    out: *mut MaybeUninit<Time>,
) -> c_int {
    // SAFETY: the caller passes null or a valid time. It is copied first, because `out` may point at it.
    let Some(time) = (unsafe { time.as_ref() }).copied() else {
        return code::NULL;
    };
    let mut unwanted = MaybeUninit::uninit();
    // SAFETY: the caller passes null or room for a time.
    let out = unsafe { out.as_mut() }.unwrap_or(&mut unwanted);
    query(clock, Some(out), |clock| {
        clock.wait_until_past(&time, Duration::from_nanos(timeout_ns))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_definitely_before(a: Option<&Time>, b: Option<&Time>) -> c_int {
    a.zip(b).is_some_and(|(a, b)| a.definitely_before(b)).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_definitely_after(a: Option<&Time>, b: Option<&Time>) -> c_int {
    a.zip(b).is_some_and(|(a, b)| a.definitely_after(b)).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_stamp(clock: Option<&Clock>, out: Out<Stamp>) -> c_int {
    query(clock, out, |clock| Ok(clock.stamp()))
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_stamp_to_cluster(
    clock: Option<&Clock>,
    stamp: u64,
    out: Out<Time>,
) -> c_int {
    query(clock, out, |clock| {
        clock.stamp_to_cluster(Stamp::from_bits(stamp))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_system_to_cluster(
    clock: Option<&Clock>,
    system_ns: i64,
    out: Out<Time>,
) -> c_int {
    query(clock, out, |clock| clock.system_to_cluster(system_ns))
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_adapter_to_cluster(
    clock: Option<&Clock>,
    ticks: u64,
    out: Out<Time>,
) -> c_int {
    query(clock, out, |clock| clock.adapter_to_cluster(ticks))
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_adapter_to_system(
    clock: Option<&Clock>,
    ticks: u64,
    out: Out<SystemInterval>,
) -> c_int {
    query(clock, out, |clock| clock.adapter_to_system(ticks))
}

/// Runs `convert` with a device's name. No device has one that is not UTF-8.
///
/// # Safety
/// `device` is null or a C string.
unsafe fn query_device<T>(
    (clock, device): (Option<&Clock>, *const c_char),
    out: Out<T>,
    convert: impl FnOnce(&Clock, &str) -> Result<T, Error>,
) -> c_int {
    if device.is_null() {
        return code::NULL;
    }
    // SAFETY: the caller vouches for the string.
    let name = unsafe { CStr::from_ptr(device) }.to_string_lossy();
    query(clock, out, |clock| convert(clock, &name))
}

/// # Safety
/// `device` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unisono_device_to_cluster(
    clock: Option<&Clock>,
    device: *const c_char,
    ticks: u64,
    out: Out<Time>,
) -> c_int {
    // SAFETY: the caller keeps the same contract.
    unsafe {
        query_device((clock, device), out, |it, name| {
            it.device_to_cluster(name, ticks)
        })
    }
}

/// # Safety
/// `device` is null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn unisono_device_to_system(
    clock: Option<&Clock>,
    device: *const c_char,
    ticks: u64,
    out: Out<SystemInterval>,
) -> c_int {
    // SAFETY: the caller keeps the same contract.
    unsafe {
        query_device((clock, device), out, |it, name| {
            it.device_to_system(name, ticks)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn unisono_strerror(code: c_int) -> *const c_char {
    code::message(code).as_ptr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code() {
        let mut out = MaybeUninit::<u64>::uninit();
        assert_eq!(deliver(Some(&mut out), || panic!("a bug")), code::INTERNAL);
    }
}
