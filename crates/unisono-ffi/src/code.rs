//! The result codes of `unisono.h`, and their messages.

use std::ffi::{CStr, c_int};

use unisono_client::Error;

pub const OK: c_int = 0;
pub const NULL: c_int = 1;
pub const INTERNAL: c_int = 17;

pub fn of(error: Error) -> c_int {
    match error {
        Error::NoPage(_) => 2,
        Error::Truncated(_) => 3,
        Error::Foreign(_) => 4,
        Error::NewerVersion(_) => 5,
        Error::OtherBoot(_) => 6,
        Error::UntrustedRunDir(_) => 7,
        Error::Io(..) => 8,
        Error::NotSynchronized => 9,
        Error::Withdrawn => 10,
        Error::Expired => 11,
        Error::OutOfRange => 12,
        Error::AmbiguousSystemTime => 13,
        Error::NoAdapterClock => 14,
        Error::OtherTimeline => 15,
        Error::TimedOut => 16,
        Error::TimeNamespace => 18,
        Error::NoUtc => 19,
        Error::UtcDisputed => 20,
        Error::AmbiguousAdapter => 21,
        _ => INTERNAL,
    }
}

pub fn message(code: c_int) -> &'static CStr {
    match code {
        OK => c"success",
        NULL => c"a required pointer is null: pass an open clock and a place for the result",
        2 => c"no clock page: start `unisono run`, or name the run directory that it uses",
        3 => c"the clock page is truncated: restart the daemon, which repairs it",
        4 => c"the clock page is damaged or foreign: check the run directory, or restart the daemon",
        5 => c"the clock page has a newer layout: upgrade libunisono",
        6 => c"the clock page is from another boot or host: start the daemon, with a local run directory",
        7 => c"another user owns or can replace the run directory: remove it, or set UNISONO_RUN_DIR",
        8 => c"cannot read the clock page or the boot id: check the run directory's permissions, and /proc",
        9 => c"the clock is not synchronized yet: wait with `unisono wait`, or see `unisono status`",
        10 => c"the daemon has withdrawn the time: see `unisono status`",
        11 => c"the published time has expired: see `unisono status`",
        12 => c"the value is outside the clock's history: convert it within a minute of taking it",
        13 => c"the system clock was stepped or unwatched around that time: take a new timestamp",
        14 => c"the daemon follows no adapter clock, or none of that name: run it over RDMA, with completion timestamps; `unisono status` lists its ports",
        15 => c"that time belongs to another timeline: take a new one",
        16 => c"that time had not certainly passed by the timeout: wait longer",
        INTERNAL => c"a bug in libunisono: please report it",
        18 => c"cannot tell how this time namespace differs from the daemon's: upgrade the daemon, mount /proc, and do not call unshare(CLONE_NEWTIME)",
        19 => c"no majority of the references gives UTC: see that they run with a synchronized chronyd; `unisono status` names what each lacks",
        20 => c"no majority of the references agrees on UTC: see `unisono status`, and check their sources",
        21 => c"this host has several adapters: name the device with unisono_device_to_cluster, or give the daemon one with --device",
        _ => c"unknown unisono result code: pass what a unisono function returned",
    }
}
