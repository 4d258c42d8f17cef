//! Moves a test into the guest of rigs/softroce-run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::rig;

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
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let double = build_double(directory.path());
    let output = Command::new(rig("softroce-run"))
        .args(["-e", &format!("{DOUBLE}={}", double.display())])
        .args(["-e", &format!("{OUTER_BOOT}={}", boot_id())])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", test, "--nocapture"])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{log}");
    assert!(output.status.success(), "{test} failed in the guest");
    assert!(log.contains(FINISHED), "no ignored test is called {test}");
}

fn build_double(directory: &Path) -> PathBuf {
    let library = directory.join("fake_hca_clock.so");
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-O2", "-o"])
        .args([&library, &rig("fake_hca_clock.c")])
        .args(["-Wl,--no-as-needed", "-libverbs"])
        .status();
    assert!(
        status.unwrap().success(),
        "the double needs cc and libibverbs-dev"
    );
    library
}
