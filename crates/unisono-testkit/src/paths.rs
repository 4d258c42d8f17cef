//! Where the source tree and the build's products are.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

/// Newer versions of cargo set this while a test runs.
pub(crate) const PROGRAM_VARIABLE: &str = "CARGO_BIN_EXE_unisono";

/// The top of the source tree.
pub fn checkout() -> PathBuf {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    top.canonicalize().unwrap()
}

pub fn rig(name: &str) -> PathBuf {
    checkout().join("rigs").join(name)
}

/// A committed input of the tests.
pub fn input(name: &str) -> PathBuf {
    checkout().join("crates/unisono/tests/inputs").join(name)
}

/// A file that release 0.1.0 wrote.
pub fn stored(name: &str) -> PathBuf {
    input("0.1.0").join(name)
}

/// The path of the `unisono` under test.
pub fn program() -> &'static str {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        env::var(PROGRAM_VARIABLE).unwrap_or_else(|_| {
            // Tests and benchmarks are in `deps`, and the program is beside that directory.
            let test = env::current_exe().unwrap();
            let program = test.parent().unwrap().with_file_name("unisono");
            assert!(program.is_file(), "{} is not built", program.display());
            program.to_str().unwrap().into()
        })
    });
    &PROGRAM
}

/// `target/tmp`, for files that must be on a disk or that later runs reuse.
pub fn scratch() -> PathBuf {
    let profile = Path::new(program()).parent().unwrap();
    let scratch = profile.with_file_name("tmp");
    fs::create_dir_all(&scratch).unwrap();
    scratch
}
