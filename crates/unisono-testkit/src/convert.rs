//! Runs `unisono convert`, and judges its lines against reads of a page.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use unisono_client::{Clock, Time};

use crate::command::Outcome;
use crate::host::Host;
use crate::program;
use crate::truth::{boottime_ns, monotonic_ns, raw_ns};

/// A host's clocks, read between two reads of cluster time.
pub struct Moment {
    pub before: Time,
    pub raw_ns: i64,
    pub system_ns: i64,
    pub monotonic_ns: i64,
    /// The raw clock and the boot clock, as this host would read them.
    pub own_raw_ns: i64,
    pub boottime_ns: i64,
    pub after: Time,
}

impl Moment {
    pub fn take(root: &Clock, host: &Host) -> Self {
        let (before, skew) = (root.now().unwrap(), host.skew);
        let (now_ns, raw_ns) = (monotonic_ns(), raw_ns());
        let boottime_ns = boottime_ns();
        let ahead_ns = skew.offset_ns + (skew.ppm * 1e-6 * raw_ns as f64) as i64;
        Self {
            before,
            raw_ns,
            monotonic_ns: now_ns + ahead_ns,
            system_ns: skew.system_ns(),
            own_raw_ns: raw_ns + ahead_ns,
            boottime_ns: boottime_ns + ahead_ns,
            after: root.now().unwrap(),
        }
    }

    /// Checks a line of `convert`, and gives the bound's width.
    #[track_caller]
    pub fn check(&self, line: &str) -> i64 {
        let words = Vec::from_iter(line.split_whitespace());
        let [estimate, earliest, latest] = [0, 1, 2].map(|at| words[at].parse::<i64>().unwrap());
        let (before, after) = (self.before, self.after);
        assert!(
            (earliest..=latest).contains(&estimate)
                && earliest <= after.latest_ns
                && latest >= before.earliest_ns,
            "{line} is not between {before:?} and {after:?}"
        );
        assert_eq!(words[3], before.timeline.to_string());
        latest - earliest
    }
}

pub fn command(history: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(program());
    command
        .args(["convert", "--history"])
        .arg(history)
        .args(flags);
    command
}

pub fn convert(history: &Path, flags: &[&str], input: &str) -> Outcome {
    feed(&mut command(history, flags), input)
}

pub fn feed(command: &mut Command, input: &str) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    command.stdin(file).output().unwrap().into()
}
