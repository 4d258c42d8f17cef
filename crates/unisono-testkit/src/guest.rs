//! Moves a test into the guest of rigs/softroce-run.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::build::compile_with;
use crate::paths::{PROGRAM_VARIABLE, program, rig, scratch};

/// Set in the guest, to the path of the adapter clock's double.
const DOUBLE: &str = "UNISONO_TEST_GUEST_DOUBLE";
/// Set in the guest, to the boot id of the machine that runs it.
const OUTER_BOOT: &str = "UNISONO_TEST_OUTER_BOOT";
const FINISHED: &str = "the test ran to its end in the guest";

/// Whether this is the guest's own kernel, whose clock a test may change.
pub fn is_inside() -> bool {
    env::var(OUTER_BOOT).is_ok_and(|outer| outer != boot_id())
}

fn boot_id() -> String {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    text.unwrap().trim().into()
}

/// Runs `body` in a new guest, by running the ignored test called `test` again there.
///
/// `body` gets the path of rigs/fake_hca_clock.c as a library.
pub fn run(test: &str, body: impl FnOnce(&Path)) {
    if let Some(double) = env::var_os(DOUBLE) {
        body(Path::new(&double));
        return println!("{FINISHED}");
    }
    let directory = tempfile::tempdir_in(scratch()).unwrap();
    let verbs = ["-Wl,--no-as-needed", "-libverbs"];
    let double = compile_with(&rig("fake_hca_clock.c"), directory.path(), &verbs);
    let output = Command::new(rig("softroce-run"))
        .args(["-e", &format!("{DOUBLE}={}", double.display())])
        .args(["-e", &format!("{OUTER_BOOT}={}", boot_id())])
        .args(["-e", &format!("{PROGRAM_VARIABLE}={}", program())])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", test, "--nocapture"])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{log}");
    assert!(output.status.success(), "{test} failed in the guest");
    assert!(log.contains(FINISHED), "no ignored test is called {test}");
}
