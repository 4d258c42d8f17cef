//! Steps and slews the clocks of chosen processes, with `rigs/stepper.c`. It needs x86-64.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::build::compile;
use crate::host::Host;
use crate::rig;
use crate::truth::raw_ns;

const PLAN_BYTES: u64 = 4096;

/// One plan, which all processes under it follow, also if it changes while they run.
pub struct Stepper {
    library: PathBuf,
    path: PathBuf,
    plan: File,
    /// Each is the instant on `CLOCK_MONOTONIC_RAW`, the step, and the slew from then on.
    changes: Vec<[i64; 3]>,
}

impl Stepper {
    pub fn new(directory: &Path) -> Self {
        let path = directory.join("stepper.plan");
        let plan = File::create(&path).unwrap();
        plan.set_len(PLAN_BYTES).unwrap();
        Self {
            library: compile(&rig("stepper.c"), directory),
            path,
            plan,
            changes: Vec::new(),
        }
    }

    /// Takes effect at the host's next start.
    pub fn of(host: &mut Host) -> Self {
        let stepper = Self::new(&host.directory);
        host.environment.extend(stepper.environment());
        stepper
    }

    /// What puts a process under the plan.
    pub fn environment(&self) -> [(String, String); 2] {
        [("LD_PRELOAD", &self.library), ("STEPPER", &self.path)]
            .map(|(name, path)| (name.into(), path.display().to_string()))
    }

    /// Steps the system clock now, and ends any slew.
    pub fn step(&mut self, step_ns: i64) {
        self.change(raw_ns(), step_ns, 0);
    }

    /// Slews the system and monotonic clocks from now until the next change.
    pub fn slew(&mut self, ppm: i64) {
        self.change(raw_ns(), 0, ppm);
    }

    /// Steps and starts a slew, at an instant of `CLOCK_MONOTONIC_RAW` that is not before the last change.
    pub fn change(&mut self, at_ns: i64, step_ns: i64, ppm: i64) {
        let change = [at_ns, step_ns, ppm];
        self.write(2 + 3 * self.changes.len(), &change);
        self.changes.push(change);
        self.write(0, &[self.changes.len() as i64]);
    }

    /// How far ahead of the machine's the system clock is, at an instant of `CLOCK_MONOTONIC_RAW`.
    pub fn ahead_ns(&self, raw_ns: i64) -> i64 {
        let (mut until_ns, mut ahead_ns) = (raw_ns, 0);
        for &[at_ns, step_ns, ppm] in self.changes.iter().rev() {
            if at_ns <= raw_ns {
                ahead_ns += step_ns + (until_ns - at_ns) * ppm / 1_000_000;
                until_ns = at_ns;
            }
        }
        ahead_ns
    }

    fn write(&self, place: usize, words: &[i64]) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        let offset = 8 * place as u64;
        assert!(offset + bytes.len() as u64 <= PLAN_BYTES);
        self.plan.write_all_at(&bytes, offset).unwrap();
    }
}
