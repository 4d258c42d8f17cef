//! Clusters of real daemons with wrong clocks, and a judge that reads their pages from outside.
//!
//! docs/internals/testing.md shows how to use them.
#![allow(dead_code)] // Each test binary uses its own part.

pub mod allocations;
pub mod cluster;
pub mod command;
pub mod convert;
pub mod flood;
pub mod guest;
pub mod history;
pub mod host;
pub mod job;
pub mod judge;
pub mod network;
pub mod report;
pub mod scrape;
pub mod stepper;
pub mod truth;
pub mod usage;

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const SECOND: Duration = Duration::from_secs(1);

/// The top of the source tree.
pub fn checkout() -> PathBuf {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    top.canonicalize().unwrap()
}

pub fn rig(name: &str) -> PathBuf {
    checkout().join("rigs").join(name)
}

/// Builds a C file into a shared library in `directory`.
pub fn compile(source: &Path, directory: &Path) -> PathBuf {
    let library = directory
        .join(source.file_name().unwrap())
        .with_extension("so");
    let mut cc = std::process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O2", "-o"]);
    command::finish(cc.args([&library, source]).arg("-lm")).succeeded();
    library
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}
