//! The system clock is stepped and slewed where the daemon cannot record it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread::sleep;

use rustix::process::Signal;
use unisono_core::time::MILLISECOND;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Outcome, Process, finish};
use unisono_testkit::convert::{Moment, command, feed};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::stepper::Stepper;
use unisono_testkit::truth::raw_ns;
use unisono_testkit::{SECOND, eventually, program};

/// A lone host, since the rig does not move the stamps of packets.
fn start() -> (Cluster, Stepper) {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let stepper = Stepper::of(&mut cluster.hosts[0]);
    (cluster.started(), stepper)
}

fn convert(host: &Host, stepper: &Stepper, clock: &str, moment: &Moment) -> Outcome {
    let reading_ns = match clock {
        "system" => moment.system_ns + stepper.ahead_ns(moment.raw_ns),
        "raw" => moment.own_raw_ns,
        _ => moment.monotonic_ns,
    };
    let mut command = command(&host.state_dir(), &["--clock", clock]);
    feed(command.envs(stepper.environment()), &reading_ns.to_string())
}

#[test]
fn a_step_back_after_the_daemon_stopped_is_noticed() {
    let (mut cluster, mut stepper) = start();
    let host = &mut cluster.hosts[0];
    let early = Moment::take(&host.clock(), host);
    sleep(SECOND);
    let late = Moment::take(&host.clock(), host);
    assert_eq!(host.stop(), Some(0));
    let trace = serde_json::json!({
        "baseTimeNanoseconds": late.system_ns,
        "host_name": "h0",
        "distributedInfo": {"rank": 0},
        "traceEvents": [{"ph": "X", "ts": 0, "dur": 1}],
    });
    fs::write(host.directory.join("t.json"), trace.to_string()).unwrap();
    let mut align = Command::new(program());
    align.args(["align", "--history", "state", "--out", "out", "t.json"]);
    align
        .current_dir(&host.directory)
        .envs(stepper.environment());
    finish(&mut align).succeeded();

    // Step back so far that the late reading occurs twice, and the early one still only once.
    let history = unisono_trace::history::History::find(&host.state_dir()).unwrap();
    let end_ns = history[0]
        .spans(0..=i64::MAX)
        .last()
        .unwrap()
        .unwrap()
        .end
        .system_ns;
    stepper.step(late.system_ns - end_ns - 500 * MILLISECOND);
    convert(host, &stepper, "system", &late).refused(&["stepped by -"]);
    finish(&mut align).refused(&["stepped by -"]);
    late.check(
        &convert(host, &stepper, "monotonic", &late)
            .succeeded()
            .stdout,
    );
    early.check(&convert(host, &stepper, "system", &early).succeeded().stdout);
}

#[test]
fn a_step_back_between_two_lines_is_noticed() {
    let (cluster, mut stepper) = start();
    let host = &cluster.hosts[0];
    let first = Moment::take(&host.clock(), host);
    eventually("a history", || {
        convert(host, &stepper, "system", &first)
            .code
            .filter(|it| *it == 0)
    });
    let mut command = command(&host.state_dir(), &[]);
    command.envs(stepper.environment()).stdin(Stdio::piped());
    let mut process = Process(
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let mut input = process.0.stdin.take().unwrap();
    let mut output = BufReader::new(process.0.stdout.take().unwrap()).lines();
    writeln!(input, "{}", first.system_ns).unwrap();
    first.check(&output.next().unwrap().unwrap());

    host.signal(Signal::STOP);
    stepper.step(first.raw_ns - raw_ns() - 2000 * MILLISECOND);
    writeln!(input, "{}", first.system_ns).unwrap();
    drop(input);
    assert_eq!((output.count(), process.wait()), (0, Some(1)));
}

#[test]
fn the_bound_holds_through_a_slew_while_the_daemon_is_stalled() {
    let (mut cluster, mut stepper) = start();
    let host = &mut cluster.hosts[0];
    let (clock, mut moments) = (host.clock(), Vec::new());
    for ppm in [500, -83_333] {
        sleep(SECOND / 2);
        host.signal(Signal::STOP);
        let began_ns = raw_ns() + 20 * MILLISECOND;
        for (turn, ppm) in (0..).zip([ppm, -ppm, 0]) {
            stepper.change(began_ns + turn * 400 * MILLISECOND, 0, ppm);
        }
        while raw_ns() < began_ns + 800 * MILLISECOND {
            moments.push(Moment::take(&clock, host));
            sleep(SECOND / 10);
        }
        host.signal(Signal::CONT);
    }
    assert_eq!(host.stop(), Some(0));
    for moment in &moments {
        for clock in ["system", "raw"] {
            moment.check(&convert(host, &stepper, clock, moment).succeeded().stdout);
        }
    }
}

#[test]
fn a_killed_daemons_last_promise_holds_through_a_slew_and_yields_to_a_step() {
    let (mut cluster, mut stepper) = start();
    let host = &mut cluster.hosts[0];
    let clock = host.clock();
    let first = Moment::take(&clock, host);
    // `convert` succeeds as soon as a span is written, so the kill comes right after a write.
    eventually("a history", || {
        convert(host, &stepper, "system", &first)
            .code
            .filter(|it| *it == 0)
    });
    let recorded = Moment::take(&clock, host);
    convert(host, &stepper, "system", &recorded).succeeded();
    let last = Moment::take(&clock, host);
    host.kill();
    stepper.slew(83_333);
    sleep(SECOND / 5);
    let slewed = Moment::take(&clock, host);
    for moment in [&last, &slewed] {
        let width = moment.check(&convert(host, &stepper, "system", moment).succeeded().stdout);
        assert!(width < 600 * MILLISECOND, "{width}");
    }
    let mut much_later = Moment::take(&clock, host);
    much_later.system_ns += 3000 * MILLISECOND;
    convert(host, &stepper, "system", &much_later).refused(&["history ends"]);

    stepper.step(300 * MILLISECOND);
    convert(host, &stepper, "system", &slewed).refused(&["stepped by +0.3"]);
    recorded.check(
        &convert(host, &stepper, "system", &recorded)
            .succeeded()
            .stdout,
    );
}
