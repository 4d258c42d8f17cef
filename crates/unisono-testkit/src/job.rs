//! Jobs under `unisono exec`, with hosts on loopback and the variables that launchers set.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::command::{Outcome, Process, unisono};
use crate::{eventually, program};

/// `sh rank FILE RANK WORLD_SIZE AHEAD_MS [HOST_NAME]` stands for a rank whose system clock is
/// that far ahead. It writes a trace as PyTorch does.
const RANK: &str = r#"
sleep 0.7
ts=$(($(date +%s%N) / 1000 + $4 * 1000))
sleep 0.7
echo "{\"distributedInfo\": {\"rank\": $2, \"world_size\": $3}, ${5:+\"host_name\": \"$5\",}
  \"traceEvents\": [{\"ph\": \"X\", \"cat\": \"cpu_op\", \"pid\": $$, \"ts\": $ts, \"dur\": 50}]}" >"$1"
"#;
pub const TWO_HOSTS: &str = "--hosts a=127.77.0.1 --hosts b=127.77.0.2";
/// Says where its clock is, and ends when its input does.
pub const HOLD: &str = r#"echo "$UNISONO_RUN_DIR"; cat"#;
/// For tests in which the clock plays no part.
pub const NO_CLOCK: &str = "--run-dir absent --timeout 0s";

/// A working directory and a home, which all hosts share.
pub struct Home(TempDir);

pub struct Task {
    pub process: Process,
    stderr: NamedTempFile,
}

impl Home {
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::write(home.path().join("rank"), RANK).unwrap();
        home
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A job number that no other test has.
    pub fn job(&self) -> String {
        let name = self.path().file_name().unwrap().to_str().unwrap();
        name.trim_start_matches(".tmp").into()
    }

    /// `variables` and `flags` are split at spaces.
    pub fn exec(&self, variables: &str, flags: &str) -> Command {
        self.exec_under(&[], variables, flags)
    }

    /// `wrapper` is a command that runs its further arguments.
    fn exec_under(&self, wrapper: &[&str], variables: &str, flags: &str) -> Command {
        let mut words = wrapper.iter().copied().chain([program()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path())
            .env("UNISONO_RUN_DIR", self.path().join("absent"))
            .envs(variables.split(' ').filter_map(|each| each.split_once('=')))
            .args(["exec", "--transport=udp"])
            .args(flags.split_whitespace())
            .arg("--");
        command
    }

    pub fn start(&self, variables: &str, flags: &str, script: &str) -> Task {
        self.start_under(&[], variables, flags, script)
    }

    pub fn start_under(
        &self,
        wrapper: &[&str],
        variables: &str,
        flags: &str,
        script: &str,
    ) -> Task {
        let stderr = NamedTempFile::new().unwrap();
        let child = (self
            .exec_under(wrapper, variables, flags)
            .args(["sh", "-c", script]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(stderr.reopen().unwrap())
        .spawn();
        let process = Process(child.unwrap());
        Task { process, stderr }
    }

    /// Hosts `a` and `b`, with ranks 0 and 1.
    pub fn start_two(&self, flags: &str, script: &str) -> [Task; 2] {
        ["--name a --rank 0", "--name b --rank 1"]
            .map(|host| self.start("", &format!("{TWO_HOSTS} {host} {flags}"), script))
    }

    /// Runs `align --json` into a new directory. `words` are split at spaces.
    #[track_caller]
    pub fn align(&self, words: &str) -> Outcome {
        let out = tempfile::tempdir_in(self.path()).unwrap().keep();
        let words = format!("align --json --out {} {words}", out.display());
        unisono(self.path(), &Vec::from_iter(words.split(' ')))
    }

    /// What `align` adds to each trace, to the nearest millisecond.
    #[track_caller]
    pub fn shifts_ms(&self, words: &str) -> Vec<i64> {
        let summary = self.align(words).succeeded().json();
        let traces = summary["traces"].as_array().unwrap().iter();
        let shifts = traces.map(|trace| trace["shift_ns"].as_f64().unwrap());
        shifts.map(|ns| (ns / 1e6).round() as i64).collect()
    }

    /// The directory of each run, the oldest first.
    pub fn runs(&self) -> Vec<PathBuf> {
        entries(&self.path().join("clocks"))
    }
}

impl Task {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        // Byte by byte, to leave the next line unread.
        let mut output = BufReader::with_capacity(1, self.process.0.stdout.as_mut().unwrap());
        output.read_line(&mut line).unwrap();
        assert!(line.ends_with('\n'), "no output: {}", self.stderr());
        line.trim_end().into()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    pub fn release(&mut self) {
        self.process.0.stdin = None;
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }

    pub fn status(&mut self) -> ExitStatus {
        eventually("a task to end", || self.process.0.try_wait().unwrap())
    }

    /// The host agent that this task started.
    pub fn agent(&self) -> u32 {
        first_child(self.process.0.id()).unwrap()
    }

    pub fn agent_and_daemon(&self) -> [u32; 2] {
        let agent = self.agent();
        [agent, eventually("a daemon", || first_child(agent))]
    }
}

fn first_child(pid: u32) -> Option<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    children.split_whitespace().next()?.parse().ok()
}

/// Lets the tasks end, and expects success with no warning.
#[track_caller]
pub fn end_quietly<'a>(tasks: impl IntoIterator<Item = &'a mut Task>) {
    let mut tasks = Vec::from_iter(tasks);
    tasks.iter_mut().for_each(|task| task.release());
    for task in tasks {
        let status = task.status();
        assert_eq!((status.code(), &*task.stderr()), (Some(0), ""));
    }
}

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).unwrap();
    let mut paths = Vec::from_iter(listing.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// What `srun` gives task `rank` of a step with one task on each of the first `count` addresses.
pub fn slurm(job: &str, count: usize, rank: usize) -> String {
    format!(
        "SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.77.0.[1-{count}] SLURM_STEP_NUM_TASKS={count} \
         SLURM_STEP_TASKS_PER_NODE=1(x{count}) SLURM_PROCID={rank} SLURM_NODEID={rank} SLURMD_NODENAME=127.77.0.{}",
        rank + 1
    )
}
