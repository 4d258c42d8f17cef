//! Programs that read a page on request. go/internal/probe describes the requests.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use unisono_client::Time;
use unisono_testkit::build::c_library;
use unisono_testkit::command::{Process, succeed};
use unisono_testkit::{checkout, scratch};

pub static GO: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = scratch().join("go-probe");
    let mut go = Command::new("go");
    go.current_dir(checkout().join("go"))
        .env("CGO_ENABLED", "0")
        .args(["build", "-buildvcs=false", "-o"]);
    succeed(go.arg(&program).arg("./internal/probe"));
    program
});

pub static C: LazyLock<PathBuf> = LazyLock::new(|| {
    let (program, library) = (scratch().join("c-probe"), c_library());
    let mut cc = Command::new("cc");
    cc.current_dir(checkout())
        .args(["crates/unisono/tests/system/go/probe.c", "-o"])
        .args([&program, &library])
        .arg(format!(
            "-Wl,-rpath,{}",
            library.parent().unwrap().display()
        ));
    succeed(cc.arg("-Icrates/unisono-ffi/include"));
    program
});

pub struct Probe {
    process: Process,
    answers: BufReader<ChildStdout>,
}

impl Probe {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        Self { process, answers }
    }

    pub fn open(&mut self, run_dir: &Path) -> Result<(), i32> {
        self.ask(&format!("open {}", run_dir.display())).map(drop)
    }

    /// The error is a result code of unisono.h.
    pub fn ask(&mut self, request: &str) -> Result<Time, i32> {
        let (requests, mut line) = (self.process.0.stdin.as_mut().unwrap(), String::new());
        requests
            .write_all(format!("{request}\n").as_bytes())
            .unwrap();
        self.answers.read_line(&mut line).unwrap();
        match Vec::from_iter(line.split_whitespace())[..] {
            ["0", earliest, estimate, latest, timeline] => Ok(Time {
                earliest_ns: earliest.parse().unwrap(),
                estimate_ns: estimate.parse().unwrap(),
                latest_ns: latest.parse().unwrap(),
                timeline: timeline.parse().unwrap(),
            }),
            [code, ..] => Err(code.parse().unwrap()),
            [] => panic!("the probe ended at {request:?}"),
        }
    }
}
