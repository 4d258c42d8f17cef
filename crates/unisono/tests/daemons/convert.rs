//! `unisono convert` on the files that people have.
//!
//! In the history that release 0.1.0 wrote, host `b` is 250 ms ahead.

use std::path::Path;

use unisono_core::time::SECOND;
use unisono_testkit::command::Outcome;
use unisono_testkit::convert::convert;
use unisono_testkit::history::write_true;
use unisono_testkit::{input, stored};

const AHEAD_NS: i64 = 250_000_000;
const TOLERANCE_NS: i64 = 2000;

fn on_b(flags: &[&str], input: &str) -> Outcome {
    convert(
        &stored("history"),
        &[&["--host", "b"], flags].concat(),
        input,
    )
}

/// The earliest time, the estimate and the latest time.
#[track_caller]
fn interval(flags: &[&str], input: &str) -> [i64; 3] {
    let json = on_b(&[flags, &["--json"]].concat(), input)
        .succeeded()
        .json();
    ["earliest_ns", "estimate_ns", "latest_ns"].map(|key| json["times"][0][key].as_i64().unwrap())
}

#[test]
fn a_history_of_the_first_release_converts_as_it_did() {
    for (reading, then) in [
        (
            "1798259750000000000",
            [
                1798259749749998663,
                1798259749750000009,
                1798259749750001308,
            ],
        ),
        (
            "1798259790000000000",
            [
                1798259789749998705,
                1798259789750000005,
                1798259789750001333,
            ],
        ),
    ] {
        for (now, then) in interval(&[], reading).into_iter().zip(then) {
            assert!((now - then).abs() <= 2, "{now} was {then}");
        }
    }
    on_b(&[], "1798259876400000000").refused(&["history ends at 2026-12-26T04:37:56.360Z"]);
}

#[test]
fn the_interval_is_wider_by_the_last_digit() {
    const AT: i64 = 1_798_259_740 * SECOND;
    for (unit, stamp, reading_ns, digit_ns) in [
        ("s", "1798259740.751", AT + 751_000_000, 1_000_000),
        ("s", "1798259740.7510", AT + 751_000_000, 100_000),
        ("s", "1798259740", AT, SECOND),
        ("s", "1.79825974e9", AT, 10 * SECOND),
        ("ms", "1798259740751", AT + 751_000_000, 1_000_000),
        ("ns", "2026-12-26T04:35:40Z", AT, SECOND),
        (
            "ns",
            "2026-12-26T04:35:40.75Z",
            AT + 750_000_000,
            10_000_000,
        ),
        (
            "ns",
            "2026-12-26T04:35:40,75Z",
            AT + 750_000_000,
            10_000_000,
        ),
    ] {
        let [earliest, estimate, latest] = interval(&["--unit", unit], stamp);
        assert!(
            (estimate - (reading_ns - AHEAD_NS)).abs() < TOLERANCE_NS,
            "{stamp}"
        );
        for side_ns in [estimate - earliest, latest - estimate] {
            assert!(
                (digit_ns..digit_ns + 20_000).contains(&side_ns),
                "{stamp}: {side_ns}"
            );
        }
    }
}

#[test]
fn a_coarse_time_converts_in_the_first_and_the_last_second() {
    for second in [1_798_259_724, 1_798_259_876] {
        let [earliest, _, latest] = interval(&["--unit", "s"], &second.to_string());
        let true_ns = second * SECOND - AHEAD_NS;
        assert!(earliest < true_ns - SECOND && true_ns + SECOND < latest);
        assert!(latest - earliest < 2 * SECOND + SECOND / 5);
    }
    on_b(&["--unit", "s"], "1798259877").refused(&["history ends"]);
    on_b(&["--unit", "s"], "1.7982598e9").refused(&["history begins"]);
}

#[test]
fn a_comma_that_may_be_a_decimal_one_needs_a_flag() {
    let log = "1798259740,751987 step done\n";
    for input in [log, "1798259740,751987", "1798259740,751987;step"] {
        on_b(&["--unit", "s"], input).refused(&["line 1", "--comma decimal"]);
    }
    for input in ["2026-12-26 04:35:40,512,7", "2026-12-26 04:35:40,512"] {
        on_b(&[], input).refused(&["--comma column"]);
    }
    on_b(&["--unit", "ms"], "1798259740751,987 step").refused(&["comma"]);
    let decimal = on_b(&["--unit", "s", "--comma", "decimal"], log).succeeded();
    assert_eq!(
        decimal.stdout,
        on_b(&["--unit", "s"], &log.replace(',', ".")).stdout
    );
    let [_, estimate, _] = interval(&["--unit", "s", "--comma", "decimal"], log);
    assert!((estimate - 1_798_259_740_501_987_000).abs() < TOLERANCE_NS);

    for (flags, stamp, columns) in [
        (
            &["--unit", "s", "--comma", "column"][..],
            "1798259740",
            ",42",
        ),
        (&["--unit", "s"], "1798259740", ",42,7"),
        (&["--unit", "s"], "1798259740", ",0.5"),
        (&["--unit", "s"], "1798259740.5", ",42"),
        (&["--unit", "ms"], "1798259740751", ",42"),
        (&[], "1798259740751987000", ",42 steps"),
        (&[], "2026-12-26T04:35:40Z", ",42"),
        (&[], "2026-12-26 04:35:40", ",0.53"),
        (&["--comma", "column"], "2026-12-26 04:35:40", ",512,7"),
        (&["--comma", "decimal"], "2026-12-26 04:35:40,512", ",7"),
    ] {
        let output = on_b(flags, &format!("{stamp}{columns}")).succeeded().stdout;
        assert!(
            output.ends_with(&format!(",3060711389314003{columns}\n")),
            "{output}"
        );
    }
}

#[test]
fn every_line_is_kept_whatever_ends_it() {
    const STAMP: &str = "1798259740751987000";
    let time = on_b(&[], STAMP).stdout;
    let time = time.trim_end();
    let lines = [
        "time\tloss\tnote",
        "# a comment",
        "@ step failed",
        "#0  0x00007f3a in abort ()",
        "  at loop.py, line 12",
        "",
        "@\t0.5\t\t",
        "@ done ",
    ];
    let expected = String::from_iter(lines.map(|line| {
        let separator = line.get(1..2).unwrap_or(" ");
        line.replace('@', &time.replace(' ', separator)) + "\n"
    }));
    for end in ["\n", "\r\n", "\r"] {
        let input = lines.join(end).replace('@', STAMP);
        for input in [input.clone(), format!("\u{feff}{input}{end}")] {
            let output = on_b(&[], &input).succeeded();
            assert_eq!(output.stdout, expected, "{end:?}");
            assert!(output.stderr.contains("without a timestamp: 2"));
        }
        let json = on_b(&["--json"], &input).json();
        let numbers = json["times"].as_array().unwrap().iter();
        assert_eq!(Vec::from_iter(numbers.map(|it| &it["line"])), [3, 7, 8]);
    }
    // Lines of three bytes make the input buffer end before, inside and after a CR LF.
    let many = on_b(&[], &"#\r\n".repeat(20_000)).succeeded();
    assert_eq!(many.stdout, "#\n".repeat(20_000));
}

#[test]
fn a_time_in_another_form_is_not_passed_on_as_text() {
    let output = on_b(&[], "1798259740751987000\n2026.12.26 04:35:40 step\n");
    assert_eq!((output.code, output.stdout.lines().count()), (Some(1), 1));
    assert!(output.stderr.contains("line 2") && output.stderr.contains("no timestamp"));
    on_b(&[], "noon\nnight\n").refused(&["line 1", "\"noon\" is no timestamp"]);
}

/// Each estimate, to the microsecond, from the second in which the test logs were written.
#[track_caller]
fn micros(flags: &[&str], input: &str) -> Vec<i64> {
    let json = on_b(&[flags, &["--json"]].concat(), input)
        .succeeded()
        .json();
    let since =
        |it: &serde_json::Value| it["estimate_ns"].as_i64().unwrap() - 1_798_259_740 * SECOND;
    let times = json["times"].as_array().unwrap().iter();
    times.map(|it| (since(it) + 500) / 1000).collect()
}

#[test]
fn the_usual_forms_of_time_convert() {
    let log = |name| std::fs::read_to_string(input("logs").join(name)).unwrap();
    assert_eq!(micros(&[], &log("offsets.log")), [501_987; 4]);
    assert_eq!(micros(&[], &log("continuation.log")), [501_987, 1_501_987]);
    for flags in [&[][..], &["--zone", "UTC", "--year", "2026"]] {
        assert_eq!(
            micros(flags, &log("local-forms.log")),
            [501_000, 501_000, 501_987]
        );
    }
    for (line, kept) in [
        ("2026-12-26 13:35:40.751987 a", " a"),
        ("2026-12-26t04:35:40.751987z a", " a"),
        ("2026-12-25 23:35:40.751987 -0500 a", " a"),
        ("2026-12-26 06:35:40.751987+02,a", ",a"),
        ("2026-12-26 10:05:40.751987+05:30\ta", "\ta"),
        ("2026-12-26 04:35:40.751987 UTC a", " a"),
        ("2026-12-26 13:35:40.751987 -3 a", " -3 a"),
        ("2026/12/26 13:35:40.751987: a", " : a"),
        ("\"2026-12-26 13:35:40,751987\",a", ",a"),
        ("\"1798259740.751987\";a", ";a"),
        ("[ 1798259740.751987] a", " a"),
        ("[26/Dec/2026:04:35:40.751987 +0000] a", " a"),
        ("Dec 26 13:35:40.751987 b a", " b a"),
        ("[Sat Dec 26 13:35:40.751987 2026] a", " a"),
        ("I20261226 13:35:40.751987 7 a", " I 7 a"),
        ("[rank1]:[W1226 13:35:40.751987000 a]", " [rank1]:[W a]"),
        ("\x1b[32m2026-12-26 13:35:40.751987 a", " \x1b[32m a"),
        ("[2026-12-26 13:35:40.751987 a]", " [ a]"),
    ] {
        let flags = ["--zone", "asia/tokyo", "--unit", "s"];
        assert_eq!(micros(&flags, line), [501_987], "{line}");
        let output = on_b(&flags, line).stdout;
        assert!(
            output.ends_with(&format!("3060711389314003{kept}\n")),
            "{output}"
        );
    }
    on_b(&[], "2026-12-26 13:35:40 a").refused(&["no zone", "--zone"]);
    on_b(&["--zone=UTC"], "2026-12-26 04:35:40 PM a").refused(&["no timestamp"]);
    on_b(&["--zone=UTC"], "2026-12-26 04:35:40 CET a").refused(&["in CET", "--zone"]);
    on_b(&[], "2026-12-26 04:35:40 PST a").refused(&["in PST", "--zone"]);
    let in_utc = on_b(&[], "2026-12-26 04:35:40Z a").succeeded().stdout;
    for line in [
        "2026-12-26 05:35:40 CET a",
        "Sat Dec 26 05:35:40 CET 2026 a",
        "2026-12-26 07:35:40 +03 a",
    ] {
        assert_eq!(
            on_b(&["--zone=Europe/Berlin"], line).succeeded().stdout,
            in_utc
        );
    }
    let split = on_b(&["--column=t", "--unit=s"], "t,v\n1798259740,751,3\n");
    assert!(
        split.code == Some(1) && split.stderr.contains("more columns"),
        "{split:?}"
    );
    on_b(&["--zone=UTC"], "2026-02-30 04:35:40 a").refused(&["line 1"]);
}

#[test]
fn a_local_time_that_the_history_has_twice_is_refused() {
    // Berlin's clocks went back from 03:00 to 02:00 at this instant.
    const CHANGE: i64 = 1_792_890_000 * SECOND;
    let state = tempfile::tempdir().unwrap();
    let uptimes = (0..=6000).map(|it| it * SECOND);
    write_true(state.path(), "boot", CHANGE - 4000 * SECOND, uptimes);
    let at = |time, flags: &[&str]| convert(state.path(), flags, &format!("2026-10-25 {time}"));
    let berlin = ["--zone", "Europe/Berlin"];
    at("02:10:00", &berlin).refused(&["fits twice"]);
    let only = at("02:50:00", &berlin).succeeded().stdout;
    assert!(
        only.starts_with(&(CHANGE - 600 * SECOND).to_string()),
        "{only}"
    );
    at("00:50:00", &[]).refused(&["--zone"]);
}

#[test]
fn a_named_column_is_converted_in_its_place() {
    let table = "note,\" Time\",n\n\"a,\n\"\"b\"\"\",\"@\",1\n\n5\" disk,@,2\nnone,,3\n";
    for separator in [",", "\t", ";"] {
        let time = on_b(&[], "2026-12-26T04:35:40.75Z").stdout;
        let time = time.trim_end().replace(' ', ",");
        let expected = (table.replace("\"@\"", "@").replace('@', &time))
            .replace(",n\n", ",earliest,latest,timeline,n\n")
            .replace(",,3", ",,,,,3");
        let input = table
            .replace('@', "2026-12-26 04:35:40.75Z")
            .replace('\n', "\r\n");
        let output = on_b(&["--column", "time"], &input.replace(',', separator)).succeeded();
        assert_eq!(output.stdout, expected.replace(',', separator));
    }
    on_b(&["--column", "t"], "a,b\n").refused(&["no column \"t\""]);
    for (rows, cause) in [
        ("1,noon", "no timestamp"),
        ("1", "fewer"),
        ("\"1,2", "quote"),
    ] {
        on_b(&["--column=t", "--json"], &format!("a,t\n{rows}\n")).refused(&["line 2", cause]);
    }
}

#[test]
fn a_history_of_the_first_release_refuses_the_newer_clocks_by_name() {
    for clock in ["raw", "boottime"] {
        on_b(&["--clock", clock], "1890000000000").refused(&["0.1.0", clock]);
    }
}

/// Cluster time when the first boot began.
const EPOCH: i64 = 1_700_000_000 * SECOND;

/// Records a boot that began `began_s` after the first, between two of its uptimes.
fn record(state: &Path, boot: &str, began_s: i64, uptimes_s: [i64; 2]) {
    let uptimes_ns = ([0].into_iter().chain(uptimes_s[0]..=uptimes_s[1])).map(|it| it * SECOND);
    write_true(state, boot, EPOCH + began_s * SECOND, uptimes_ns);
}

#[test]
fn a_monotonic_reading_that_two_boots_could_hold_needs_its_boot() {
    for directories in [["state", "state"], ["job1", "job2"]] {
        let top = tempfile::tempdir().unwrap();
        record(&top.path().join(directories[0]), "aa-11", 0, [20, 100]);
        record(&top.path().join(directories[1]), "bb-22", 200, [5, 10]);
        record(&top.path().join(directories[1]), "bb-22", 200, [30, 40]);
        record(&top.path().join(directories[1]), "cc-33", 250, [45, 50]);
        let at = |uptime: &str, boot: &[&str]| {
            let flags = [&["--clock", "monotonic", "--unit", "s"], boot].concat();
            convert(top.path(), &flags, uptime)
        };
        let since_s = |outcome: Outcome| {
            outcome.succeeded().stdout[..10].parse::<i64>().unwrap() - EPOCH / SECOND
        };
        at("35.5", &[]).refused(&["--boot", "aa-11", "bb-22"]);
        assert_eq!(since_s(at("35.5", &["--boot", "aa-11"])), 35);
        assert_eq!(since_s(at("35.5", &["--boot", "BB22"])), 235);
        at("35.5", &["--boot", "dd"]).refused(&["\"dd\"", "aa-11", "bb-22", "cc-33"]);
        // Neither uptime is recorded on the second boot, but it may have had both: 25.5 s is in a
        // gap of its history, and 42.5 s is after the end.
        at("25.5", &[]).refused(&["aa-11", "bb-22"]);
        at("42.5", &[]).refused(&["aa-11", "bb-22", "cc-33"]);
        assert_eq!(since_s(at("70.5", &[])), 70);
        let by_system = convert(top.path(), &["--unit", "s"], "1700000235.5");
        assert_eq!(since_s(by_system), 235);
    }
}

#[test]
fn a_line_that_starts_with_a_count_is_kept() {
    let input = "3 errors\n1798259740.751987 ok\n1024 samples\n";
    let output = on_b(&["--unit=s"], input).succeeded().stdout;
    assert!(output.starts_with("3 errors\n1798259740.5019"), "{output}");
    assert!(output.ends_with(" ok\n1024 samples\n"), "{output}");
    on_b(&[], input).refused(&["line 1", "check --unit"]);
}
