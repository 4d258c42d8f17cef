//! Compiles C programs against the header and the shared library, and runs them on real pages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use unisono_client::counter::Counter;
use unisono_client::writer::{
    AdapterFit, DeviceFit, Fit, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample, UtcFit,
};

const CRATE_DIR: &str = env!("CARGO_MANIFEST_DIR");
const RAW: Counter = Counter::MONOTONIC_RAW;

#[test]
fn a_c_program_uses_the_library() {
    compile_and_run("cc", &["-std=c99", "tests/caller.c"]);
}

#[test]
#[ignore = "needs root"]
fn an_open_clock_stays_right_in_every_time_namespace() {
    compile_and_run("cc", &["-std=c99", "tests/namespaces.c"]);
}

#[test]
#[ignore = "needs g++"]
fn a_cpp_program_uses_the_library() {
    compile_and_run("g++", &["-std=c++11", "-x", "c++", "tests/caller.c"]);
}

fn compile_and_run(compiler: &str, source: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    let (program, library_dir) = (dir.path().join("caller"), build_library());
    run(Command::new(compiler)
        .current_dir(CRATE_DIR)
        .args(source)
        .args([
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            "-Iinclude",
            "-lunisono",
            "-L",
        ])
        .arg(&library_dir)
        .arg("-o")
        .arg(&program));
    make_pages(dir.path());
    run(Command::new(program)
        .current_dir(&dir)
        .env("LD_LIBRARY_PATH", library_dir)
        .env("UNISONO_RUN_DIR", "serving"));
}

/// `cargo test` does not build a `cdylib`. A target directory of its own keeps this clear of other builds.
fn build_library() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libunisono");
    run(Command::new(env!("CARGO"))
        .current_dir(CRATE_DIR)
        .args(["build", "--offline", "--lib", "--target-dir"])
        .arg(&target));
    target.join("debug")
}

fn make_pages(dir: &Path) {
    let writer = |name| PageWriter::open(&dir.join(name), RAW).unwrap();
    writer("serving").publish(&publication(u64::MAX));
    writer("old").publish(&publication(u64::MAX));
    let mut old = fs::read(dir.join("old/page")).unwrap();
    for slot in [256, 768] {
        old[slot + 192..slot + 512].fill(0);
    }
    fs::write(dir.join("old/page"), old).unwrap();
    writer("expired").publish(&publication(1));
    writer("withdrawn").publish(&publication(u64::MAX));
    writer("withdrawn").withdraw();
    for name in ["starting", "truncated", "foreign"] {
        writer(name);
    }
    fs::write(dir.join("truncated/page"), b"unisono\0").unwrap();
    fs::write(dir.join("foreign/page"), vec![b'x'; 1 << 20]).unwrap();
}

fn publication(expires: u64) -> Publication {
    let base = RAW.read();
    let system_ns = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_nanos() as i64;
    let system = SystemSample {
        before: base,
        system_ns,
        after: RAW.read(),
        slack_ns: 0,
    };
    let line = |offset| Line {
        ns: base as i64 + offset,
        slope: 1 << SLOPE_SHIFT,
    };
    let fit = Fit {
        base,
        earliest: line(-1000),
        estimate: line(0),
        latest: line(1000),
        horizon: 600_000_000_000,
        tail_growth: 0,
        expires,
    };
    let adapter = AdapterFit {
        fit,
        mask: u64::MAX,
    };
    Publication {
        utc: UtcFit::Known(fit),
        timeline: 7,
        fit,
        adapter: Some(adapter),
        devices: [DeviceFit::new("mlx5_3", adapter); _],
        system,
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}
