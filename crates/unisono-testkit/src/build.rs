//! Builds the libraries that tests load, and that `cargo test` does not build.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::succeed;
use crate::paths::{checkout, scratch};

/// Builds a C file into a shared library in `directory`.
pub(crate) fn compile(source: &Path, directory: &Path) -> PathBuf {
    compile_with(source, directory, &["-lm"])
}

/// `flags` follow the source, so they may name libraries.
pub fn compile_with(source: &Path, directory: &Path, flags: &[&str]) -> PathBuf {
    let library = directory
        .join(source.file_name().unwrap())
        .with_extension("so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O2", "-o"]);
    succeed(cc.args([&library, source]).args(flags));
    library
}

/// `libunisono.so` of this source tree. The tests of `unisono-ffi` build it in the same place.
pub fn c_library() -> PathBuf {
    let target = scratch().join("libunisono");
    succeed(
        Command::new(env!("CARGO"))
            .current_dir(checkout())
            .args(["build", "--offline", "-p", "unisono-ffi", "--target-dir"])
            .arg(&target),
    );
    target.join("debug/libunisono.so")
}
