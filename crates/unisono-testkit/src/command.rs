//! Runs the command line as a script would.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use crate::{eventually, program};

/// A process that cannot outlive its test.
#[derive(Debug)]
pub struct Process(pub Child);

impl Process {
    /// The exit status, or none if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually("a process to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs unisono in `directory`, which also holds its default run and state directories.
#[track_caller]
pub fn unisono(directory: &Path, args: &[&str]) -> Outcome {
    run_in(directory, Path::new(program()), args)
}

#[track_caller]
pub(crate) fn run_in(directory: &Path, program: &Path, args: &[&str]) -> Outcome {
    finish(
        Command::new(program)
            .args(args)
            .current_dir(directory)
            .env("UNISONO_RUN_DIR", directory.join("run"))
            .env("XDG_STATE_HOME", directory.join("state")),
    )
}

/// Runs a command that should end soon.
#[track_caller]
pub fn finish(command: &mut Command) -> Outcome {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let command = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap());
    let code = Process(command.spawn().unwrap()).wait();
    let text = |mut file: File| {
        let mut text = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut text).unwrap();
        text
    };
    Outcome {
        code,
        stdout: text(stdout),
        stderr: text(stderr),
    }
}

/// Runs a command for as long as it takes, and gives all that it wrote to standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [text, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {text}{errors}");
    text.into()
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Standard output, which must be one JSON object.
    #[track_caller]
    pub fn json(&self) -> Value {
        let object = serde_json::from_str(&self.stdout).ok();
        assert!(object.as_ref().is_some_and(Value::is_object), "{self:#?}");
        object.unwrap()
    }

    /// Expects status 1, no output, and one message with all of `words`.
    #[track_caller]
    pub fn refused(&self, words: &[&str]) {
        let messages = self
            .stderr
            .lines()
            .filter(|line| line.starts_with("unisono: "));
        assert!(
            self.code == Some(1)
                && self.stdout.is_empty()
                && self.stderr.starts_with("unisono: ")
                && messages.count() == 1
                && words.iter().all(|word| self.stderr.contains(word)),
            "expected one message with {words:?}: {self:#?}"
        );
    }
}
