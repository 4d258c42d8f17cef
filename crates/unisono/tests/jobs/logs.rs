//! `unisono logs`, on hosts whose clocks are known to be wrong.

use std::fmt::Write;
use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;
use unisono_testkit::history::write_wrong;
use unisono_testkit::input;

use crate::command::run;

/// 2026-12-11T14:40:00Z.
const START_NS: i64 = 1_797_000_000_000_000_000;
const MS: i64 = 1_000_000;

/// `gpu1` has the true time, and `gpu2` is 3 s ahead. Both have a history of a minute.
fn hosts(logs: &[(&str, &[u8])]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (host, ahead_ns) in [("gpu1", 0), ("gpu2", 3000 * MS)] {
        let state_dir = directory.path().join("clocks").join(host);
        write_wrong(
            &state_dir,
            (host, ahead_ns),
            host,
            START_NS + ahead_ns,
            (-1..480).map(|it| it * 125 * MS),
        );
    }
    for (name, text) in logs {
        fs::write(directory.path().join(name), text).unwrap();
    }
    directory
}

/// Each line's mark and its text.
fn marked(output: &str) -> Vec<(char, &str)> {
    output
        .lines()
        .map(|it| (it.as_bytes()[31].into(), it.split_once("| ").unwrap().1))
        .collect()
}

#[test]
fn lines_come_in_the_true_order_and_a_traceback_stays_whole() {
    let one = "banner\n2026-12-11 14:40:10,500 INFO waiting\n[rank0]:[E1211 14:40:12.250000000 pg.cpp:9] peer closed\n";
    let two = "I1211 14:40:13.100000 7 a.cc:1] step\r\n2026-12-11T16:40:14.000+02:00 ERROR out of memory\r\n\
        Traceback (most recent call last):\r\n\r\nValueError: not 2026-12-11 14:40:30\r\n1797000020.500 bye";
    let directory = hosts(&[("gpu1.log", one.as_bytes()), ("err", two.as_bytes())]);
    let merged = run(
        &directory,
        "logs --history clocks --host err=gpu2 gpu1.log err",
    )
    .succeeded();
    let (one, two) = (Vec::from_iter(one.lines()), Vec::from_iter(two.lines()));
    let expected = [
        (' ', two[0]),
        ('+', one[0]),
        (' ', one[1]),
        (' ', two[1]),
        ('+', two[2]),
        ('+', two[3]),
        ('+', two[4]),
        (' ', one[2]),
        (' ', two[5]),
    ];
    assert_eq!(marked(&merged.stdout), expected);
    assert!(
        merged
            .stdout
            .starts_with("2026-12-11T14:40:10.100000000Z   gpu2 | I1211")
    );
    assert!(
        merged.stderr.starts_with(
            "unisono: gpu2 failed first, at 2026-12-11T14:40:11.000000000Z, in line 2 of err"
        ),
        "{merged:?}"
    );
}

#[test]
fn only_a_real_error_fails_a_host_and_the_earliest_counts() {
    let harmless = "[W1211 14:40:05.000 a.cpp:1] NCCL_ASYNC_ERROR_HANDLING is deprecated\n\
        2026-12-11T14:40:06.000Z INFO retried after error: busy\n2026-12-11T14:40:07.000Z TORCH_ERROR_LEVEL=1 LOG_LEVEL=ERROR note: E is even\n\
        2026-12-11T14:40:10.200Z ERROR peer closed\n";
    for error in [
        "[error] boom",
        "slurmstepd: error: oom-kill",
        "Bus error (core dumped)",
        "torch.OutOfMemoryError: no",
        "[crit] disk full",
        "INFO worker: Segmentation fault",
        "7: F x.cc:92] no device",
    ] {
        let log = format!(
            "2026-12-11T14:40:13.400Z ERROR second rank\n2026-12-11T14:40:13.000Z {error}\n"
        );
        let directory = hosts(&[
            ("gpu1.log", harmless.as_bytes()),
            ("gpu2.log", log.as_bytes()),
        ]);
        let told = run(directory, "logs --history clocks gpu1.log gpu2.log")
            .succeeded()
            .stderr;
        assert!(
            told.starts_with("unisono: gpu2 failed first, at 2026-12-11T14:40:10.000"),
            "{told}"
        );
        assert!(
            told.contains("then gpu1, at 2026-12-11T14:40:10.200"),
            "{told}"
        );
    }
}

#[test]
fn an_order_that_the_times_do_not_prove_is_marked() {
    let one = b"2026-12-11T14:40:10.100Z a\n2026-12-11T14:40:11.100Z b\n2026-12-11T14:40:11.200Z c\nTraceback (most recent call last):\n";
    let two = b"2026-12-11T14:40:13.101Z d\n2026-12-11T14:40:14.104Z e\n2026-12-11T14:40:20.000Z ERROR f\n";
    let merged = run(
        hosts(&[("gpu1.log", one), ("gpu2.log", two)]),
        "logs --history clocks gpu1.log gpu2.log",
    )
    .succeeded();
    assert_eq!(
        String::from_iter(marked(&merged.stdout).iter().map(|it| it.0)),
        "~~   + "
    );
    // The traceback has no time, so it may have come after the other host's error.
    assert!(
        merged
            .stderr
            .contains("do not prove which host failed first")
            && merged.stderr.contains("gpu1, at some time after"),
        "{merged:?}"
    );
}

#[test]
fn hundreds_of_logs_that_are_slightly_out_of_order_lose_no_line() {
    let (directory, mut rng, mut words) = (
        hosts(&[]),
        fastrand::Rng::with_seed(1),
        "logs --history clocks".to_owned(),
    );
    for file in 0..300 {
        let mut text = String::new();
        for line in 0..100 {
            let true_ns = START_NS + 5000 * MS + line * 200 * MS + rng.i64(..).rem_euclid(900 * MS);
            let shown = UNIX_EPOCH + Duration::from_nanos((true_ns + file % 2 * 3000 * MS) as u64);
            writeln!(text, "{} {true_ns}", humantime::format_rfc3339_nanos(shown)).unwrap();
        }
        // Longer than an entry, and than what is read ahead.
        text += &"  at frame\n".repeat(if file == 7 { 20_000 } else { 0 });
        let name = format!("job-{file}-gpu{}.out", 1 + file % 2);
        fs::write(directory.path().join(&name), text).unwrap();
        write!(words, " {name}").unwrap();
    }
    let output = run(&directory, &words).succeeded().stdout;
    let lines = marked(&output);
    let times = Vec::from_iter(
        lines
            .iter()
            .flat_map(|it| it.1.rsplit_once(' ')?.1.parse::<i64>().ok()),
    );
    assert!(times.len() == 30_000 && times.is_sorted());
    let first = lines.iter().position(|it| it.0 == '+').unwrap();
    assert!(
        lines.len() == 50_000
            && lines[first..][..20_000]
                .iter()
                .all(|it| it.1 == "  at frame")
    );
}

#[test]
fn a_time_outside_the_history_is_kept_marked_and_fails_the_command() {
    let log = b"2026-12-11T14:40:10.000Z a\n2026-12-11T14:50:00.000Z b\n";
    let directory = hosts(&[
        ("gpu1.log", log),
        ("gpu2.log", &log[27..]),
        ("notes", b"no time\n"),
        ("empty", b""),
    ]);
    let merged = run(&directory, "logs --history clocks notes gpu1.log empty");
    assert_eq!(
        String::from_iter(marked(&merged.stdout).iter().map(|it| it.0)),
        " ?+"
    );
    assert!(
        merged.code == Some(1)
            && merged.stderr.contains("line 2")
            && merged.stderr.contains("no line has a time in notes,"),
        "{merged:?}"
    );
    run(
        &directory,
        "logs --history clocks --host gpu2.log=gpu2 gpu2.log",
    )
    .refused(&["gpu2.log", "does not cover"]);
    run(&directory, "logs --history clocks notes").refused(&["no line begins with a time"]);
}

#[test]
fn the_log_of_a_real_crash_opens_with_no_flag() {
    let merged = run(input("slow-jobs/hang"), "logs --history clocks logs").succeeded();
    let files = fs::read_dir(input("slow-jobs/hang/logs")).unwrap();
    let lines: usize = files
        .map(|it| {
            fs::read_to_string(it.unwrap().path())
                .unwrap()
                .lines()
                .count()
        })
        .sum();
    assert_eq!(merged.stdout.lines().count(), lines);
    assert!(
        merged
            .stderr
            .contains("may have ended sooner, with no error: node3 at "),
        "{merged:?}"
    );
}

#[test]
fn a_missing_host_or_zone_is_asked_for() {
    let directory = hosts(&[("train.log", b"Dec 11 15:40:13 x\n")]);
    run(
        &directory,
        "logs --history clocks --host train.log=gpu2 train.log",
    )
    .refused(&["--zone"]);
    run(
        &directory,
        "logs --history clocks --zone Europe/Berlin train.log",
    )
    .refused(&["--host train.log=NAME"]);
    run(
        &directory,
        "logs --history clocks --zone Asia/Tokyo train.log",
    )
    .refused(&["no history is near", "--zone"]);
    let merged = run(
        &directory,
        "logs --history clocks --zone Europe/Berlin --host train.log=gpu2 train.log",
    );
    assert_eq!(
        merged.succeeded().stdout,
        "2026-12-11T14:40:10.000000000Z   gpu2 | Dec 11 15:40:13 x\n"
    );
}

#[test]
fn a_ranks_label_gives_its_host_by_the_notes_of_exec() {
    let (job, directory) = (input("slow-jobs/healthy"), tempfile::tempdir().unwrap());
    let run_dir = fs::read_dir(job.join("clocks"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let note: serde_json::Value =
        serde_json::from_slice(&fs::read(run_dir.join("node3/run.json")).unwrap()).unwrap();
    let ns = note["ended_ns"].as_i64().unwrap() - 2000 * MS;
    fs::write(directory.path().join("one"), format!("[rank2]:{ns} a\n")).unwrap();
    fs::write(
        directory.path().join("both"),
        format!("2: {ns} a\n3: {ns} b\n"),
    )
    .unwrap();
    let merge = |name: &str| {
        run(
            &directory,
            &format!("logs --history {} {name}", run_dir.display()),
        )
    };
    assert!(
        merge("one")
            .succeeded()
            .stdout
            .contains(" node3 | [rank2]:")
    );
    fs::write(
        directory.path().join("last"),
        format!("[rank2]:{ns} ERROR a\n"),
    )
    .unwrap();
    fs::write(directory.path().join("killed"), "").unwrap();
    let told = merge("last killed").succeeded().stderr;
    assert!(
        told.contains("may be: killed\n") && told.ends_with("sooner: node1, node2, node4\n"),
        "{told}"
    );
    merge("both").refused(&["rank 3, which ran on node4", "one log for each host"]);
}
