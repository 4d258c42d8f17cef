//! The bound to UTC, with stand-ins for chronyd. system/utc.rs has the real one.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use unisono_testkit::chronyd::{FakeChronyd, Reply};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::scrape::{Scrape, with_metrics};
use unisono_testkit::truth::{Skew, realtime_ns};
use unisono_testkit::{SECOND, eventually};

const DAY_NS: i64 = 86_400_000_000_000;
const SECOND_NS: i64 = 1_000_000_000;

/// A cluster in which every host has a chronyd, not yet started.
fn with_chronyds(count: usize) -> (Cluster, Vec<FakeChronyd>) {
    let mut cluster = Cluster::new(Network::Loopback, count);
    let chronyds = Vec::from_iter((0..count).map(|_| FakeChronyd::start()));
    for (host, chronyd) in cluster.hosts.iter_mut().zip(&chronyds) {
        host.flag(format!("--chronyd={}", chronyd.address));
    }
    (cluster, chronyds)
}

fn lie(chronyd: &FakeChronyd, correction: f64) {
    let (delay, dispersion) = (0.0, 1e-6);
    chronyd.answer(move || {
        Some(Reply {
            correction,
            delay,
            dispersion,
            ..Reply::GOOD
        })
    });
}

#[test]
fn a_liar_is_outvoted_through_a_restart_and_a_failover_and_is_no_use_alone() {
    let (cluster, chronyds) = with_chronyds(4);
    lie(&chronyds[1], 3.0);
    let mut cluster = cluster.started();
    assert!(cluster.hosts[3].watch_utc(SECOND) < 50_000_000);
    cluster.hosts[1].await_warning("is outvoted, being 3");
    let json = cluster.hosts[3].unisono(&["now", "--utc", "--json"]).json();
    assert!(json["timeline"] == 0 && json["earliest_ns"].as_i64() < Some(realtime_ns()));

    lie(&chronyds[1], 90e-6);
    cluster.hosts[3].watch_utc(2 * SECOND);
    cluster.hosts[3].restart();
    assert!(cluster.hosts[3].clock().now_utc().is_ok());
    cluster.hosts[3].watch_utc(3 * SECOND);
    cluster.hosts[0].kill();
    cluster.hosts[3].watch_utc(5 * SECOND);
    assert_ne!(cluster.hosts[3].status()["root"], "h0");
    eventually("h0 to be called silent", || {
        cluster.hosts[3].status()["references"][0]["problem"]
            .as_str()?
            .find("is silent")
    });

    cluster.hosts[0].start();
    chronyds[0].answer(|| None);
    lie(&chronyds[1], 3.0);
    cluster.hosts[3].await_no_utc("no majority of the references agrees");
    cluster.hosts[3].await_no_utc("h1 reads 2.");
    chronyds[2].answer(|| None);
    cluster.hosts[3].await_no_utc("each of h0, h2 gets no answer from chronyd");
    cluster.hosts[3].await_warning("there is no bound to UTC");
    assert!(cluster.hosts[3].clock().now().is_ok());
    assert!(cluster.hosts[3].status()["utc_bound_ns"].is_null());
}

#[test]
fn a_reply_that_proves_nothing_is_refused_with_its_cause() {
    let (cluster, chronyds) = with_chronyds(2);
    let refclock = |id| Reply {
        id,
        is_server: false,
        stratum: 1,
        ..Reply::GOOD
    };
    let cases = [
        (
            Reply {
                leap: 3,
                stratum: 0,
                ..refclock([0; 4])
            },
            "is not synchronized",
        ),
        (refclock([0x7f, 0x7f, 1, 1]), "`local` mode"),
        (refclock(*b"UNIS"), "may be a loop"),
        (refclock(*b"GPS\0"), "`utc.refclock_error`"),
        (
            Reply {
                id: [127, 0, 0, 1],
                ..Reply::GOOD
            },
            "may be a loop",
        ),
        (
            Reply {
                age: 600.0,
                ..Reply::GOOD
            },
            "have long been silent",
        ),
        (
            Reply {
                status: 2,
                ..Reply::GOOD
            },
            "`opencommands`",
        ),
    ];
    chronyds[0].answer(|| None);
    let cluster = cluster.started();
    for (reply, words) in cases {
        chronyds[0].answer(move || Some(reply));
        cluster.hosts[1].await_no_utc(words);
    }
    chronyds[0].answer(move || Some(refclock(*b"GPS\0")));
    cluster.configure("utc.refclock_error = '200ms'");
    assert!(cluster.hosts[0].reload().contains("reloaded"));
    assert!((200_000_000..250_000_000).contains(&cluster.hosts[1].watch_utc(SECOND)));
}

#[test]
fn a_server_that_is_a_host_listed_by_name_never_gives_a_reading() {
    let (cluster, chronyds) = with_chronyds(1);
    let port = cluster.hosts[0].address.port();
    let id = [127, 0, 0, 1];
    chronyds[0].answer(move || Some(Reply { id, ..Reply::GOOD }));
    // The first reading counts only if the host has cluster time by then, as it has at a reload.
    let named = format!("hosts = ['h0=localhost:{port}']");
    let cluster = cluster.configured(&named).started();
    let (host, clock) = (&cluster.hosts[0], cluster.hosts[0].clock());
    assert!(host.reload().contains("reloaded"));
    for _ in 0..150 {
        assert!(clock.now_utc().is_err());
        sleep(SECOND / 100);
    }
    host.unisono(&["wait", "--utc", "--timeout=100ms"])
        .refused(&["may be a loop"]);
    chronyds[0].answer(|| Some(Reply::GOOD));
    host.unisono(&["wait", "--utc"]).succeeded();
    assert!(clock.now_utc().is_ok());
}

#[test]
fn a_named_reference_with_a_stated_error_needs_no_chronyd_and_wrong_clocks_show_everywhere() {
    let settings = "utc.references = [' H3']\nutc.system_clock_error.h3 = '1ms'";
    let mut cluster = Cluster::with_layout(Network::Loopback, 4, "tree").configured(settings);
    for (host, ahead_ns) in cluster.hosts.iter_mut().zip([600 * SECOND_NS, 0, 5000, 0]) {
        host.skew = Skew::ahead(ahead_ns, 0.0);
    }
    let cluster = with_metrics(cluster).started();
    let (root, host) = (&cluster.hosts[0], &cluster.hosts[1]);
    assert!(host.watch_utc(SECOND) >= 1_000_000);
    let ahead_ns = host.clock().now().unwrap().estimate_ns - realtime_ns();
    assert!(ahead_ns.abs() < 100_000_000, "{ahead_ns}");
    root.await_warning("system clock is 600");
    assert!(
        !host.status()["warnings"]
            .to_string()
            .contains("system clock")
    );

    let shows = |args: &[&str], words: &[&str]| {
        eventually(&format!("{args:?} to show {words:?}"), || {
            let text = host.unisono(args).stdout;
            words.iter().all(|it| text.contains(it)).then_some(())
        })
    };
    shows(&["status"], &["utc           ±", "reference     H3 ±"]);
    shows(&["status", "--all"], &["+600", "(wrong)"]);
    shows(
        &["report", "--out", "-"],
        &["Wrong system clock: h0 (+600", "Widest bound to UTC"],
    );
    shows(
        &["doctor"],
        &[
            "the system clock of h0 is off by 600",
            "own sources are right",
        ],
    );
    Scrape::until(root, "UTC", |scrape| {
        scrape.get("system_clock_wrong") == Some(1.0) && scrape.get("utc_bound_seconds").is_some()
    });
}

#[test]
fn a_smeared_leap_second_widens_the_bound_on_the_days_that_are_stated() {
    let today = UNIX_EPOCH + Duration::from_nanos(realtime_ns() as u64);
    let today = &humantime::format_rfc3339(today).to_string()[..10];
    let cluster = with_chronyds(1);
    let (cluster, _chronyds) = (
        cluster
            .0
            .configured("utc.smeared_leap = '2016-12-31'")
            .started(),
        cluster.1,
    );
    assert!(cluster.hosts[0].watch_utc(SECOND / 2) < SECOND_NS);
    cluster.configure(&format!("utc.smeared_leap = {today}"));
    cluster.hosts[0].reload();
    eventually("a wider bound", || {
        (cluster.hosts[0].watch_utc(SECOND / 4) > SECOND_NS).then_some(())
    });
}

#[test]
fn a_leap_second_stays_inside_the_bound_even_of_a_daemon_that_is_dead() {
    for (leap, step_ns) in [(1, -SECOND_NS), (2, SECOND_NS)] {
        let (cluster, chronyds) = with_chronyds(3);
        // A timeline is not needed to be near UTC, so the references put midnight 16 s from now.
        let midnight = realtime_ns() + 16 * SECOND_NS;
        let ahead_ns = DAY_NS - midnight % DAY_NS;
        let at = midnight - step_ns.max(0);
        let truth = move |real_ns: i64| real_ns + ahead_ns + i64::from(real_ns >= at) * step_ns;
        for chronyd in &chronyds {
            chronyd.answer(move || {
                let now = realtime_ns();
                let leap =
                    [leap, 3, 0][usize::from(now >= at) + usize::from(now >= at + 2 * SECOND_NS)];
                let correction = (truth(now) - now) as f64 / 1e9;
                Some(Reply {
                    leap,
                    correction,
                    ..Reply::GOOD
                })
            });
        }
        let mut cluster = cluster.started();
        let clocks = [1, 2].map(|place| cluster.hosts[place].clock());
        eventually("UTC", || {
            clocks.iter().try_for_each(|it| it.now_utc().map(drop)).ok()
        });
        cluster.hosts[2].kill();
        let mut widest = 0;
        while realtime_ns() < midnight + 4 * SECOND_NS {
            let (before, [live, dead], after) = (
                realtime_ns(),
                clocks.each_ref().map(|it| it.now_utc()),
                realtime_ns(),
            );
            let live = live.unwrap();
            let (least, most) = (
                truth(before).min(truth(after)),
                truth(before).max(truth(after)),
            );
            for time in dead.into_iter().chain([live]) {
                assert!(
                    time.earliest_ns <= most && least <= time.latest_ns,
                    "{least} {time:?}"
                );
            }
            widest = widest.max(live.latest_ns - live.earliest_ns);
            sleep(SECOND / 200);
        }
        assert!(widest >= 2 * SECOND_NS);
        cluster.hosts[2].start();
        eventually("a narrow bound again", || {
            clocks[0]
                .now_utc()
                .ok()
                .filter(|it| it.latest_ns - it.earliest_ns < SECOND_NS / 5)
        });
    }
}

#[test]
fn bad_settings_for_utc_are_refused_with_the_mend() {
    let cluster = Cluster::new(Network::Loopback, 4);
    let (path, good) = (
        cluster.config(),
        fs::read_to_string(cluster.config()).unwrap(),
    );
    for (settings, words) in [
        ("references = ['h9']", "no host is called"),
        ("references = []", "from 1 to 9"),
        ("references = ['h1', 'H1']", "each once"),
        (
            "system_clock_error.h3 = '1us'",
            "add it to `utc.references`",
        ),
        ("system_clock_error.h0 = '0s'", "must be from"),
        ("system_clock_error = { h0 = '1s', H0 = '1us' }", "twice"),
        ("smeared_leap = 'June'", "must be a date"),
    ] {
        fs::write(&path, format!("{good}\n[utc]\n{settings}\n")).unwrap();
        (cluster.hosts[0].unisono(&["check", "--config", path.to_str().unwrap()]))
            .refused(&[words]);
    }
}
