//! `unisono demo`, and what it leaves behind.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use unisono_testkit::command::{Process, finish};
use unisono_testkit::{eventually, program};

fn demo(temporary: &Path, seconds: &str) -> Command {
    let mut command = Command::new(program());
    command
        .args(["demo", "--seconds", seconds])
        .env("TMPDIR", temporary);
    command
}

/// How many processes have an argument inside `directory`.
fn daemons_in(directory: &Path) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok())
        .filter(|line| line.contains(directory.to_str().unwrap()))
        .count()
}

#[track_caller]
fn assert_clean(temporary: &Path) {
    assert_eq!(daemons_in(temporary), 0);
    assert_eq!(temporary.read_dir().unwrap().count(), 0);
}

/// Signals a running demo's process group, as a terminal does, and gives its exit status.
fn interrupted(temporary: &Path, signal: Signal) -> Option<i32> {
    let mut command = demo(temporary, "600");
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    let mut demo = Process(command.process_group(0).spawn().unwrap());
    let mut lines = BufReader::new(demo.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("Synchronized")));
    assert_eq!(daemons_in(temporary), 5);
    kill_process_group(Pid::from_child(&demo.0), signal).unwrap();
    demo.wait()
}

#[test]
fn it_shows_each_hosts_error_and_bound() {
    let temporary = tempfile::tempdir().unwrap();
    let table = finish(&mut demo(temporary.path(), "1")).succeeded().stdout;
    let rows = table
        .lines()
        .filter(|line| line.contains("ppm") && line.contains('±'));
    assert_eq!(rows.count(), 4, "{table}");
    assert_clean(temporary.path());
}

#[test]
fn it_finds_the_slow_rank_that_the_wrong_clocks_hide() {
    let temporary = tempfile::tempdir().unwrap();
    let text = finish(demo(temporary.path(), "1").arg("stragglers"))
        .succeeded()
        .stdout;
    assert!(
        text.contains("rank 0 is late by 7") && text.contains("16 collectives"),
        "{text}"
    );
    // On a busy machine the other ranks may be late too, and spoil the verdict.
    assert!(
        text.lines()
            .any(|it| it.starts_with("   1  ") && it.ends_with("enumerate(DataLoader)")),
        "{text}"
    );
    assert_clean(temporary.path());
}

#[test]
fn it_cleans_up_on_ctrl_c() {
    let temporary = tempfile::tempdir().unwrap();
    assert_eq!(interrupted(temporary.path(), Signal::INT), Some(1));
    assert_clean(temporary.path());
}

#[test]
fn its_daemons_end_even_when_it_is_killed() {
    let temporary = tempfile::tempdir().unwrap();
    assert_eq!(interrupted(temporary.path(), Signal::KILL), None);
    eventually("the daemons to end", || {
        (daemons_in(temporary.path()) == 0).then_some(())
    });
}
