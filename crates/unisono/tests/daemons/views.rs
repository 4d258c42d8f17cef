//! `top` and `report` as commands. Their own modules test what they draw.

use std::fs;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::unisono;
use unisono_testkit::eventually;
use unisono_testkit::network::Network;

#[track_caller]
fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
    for outside in ["<script", "<link", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn a_report_shows_a_live_cluster_and_then_the_failover_in_its_history() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let mut judge = cluster.judge();
    let old = cluster.await_root(&mut judge, &[0, 1, 2]).place;
    let (host, link) = (
        &cluster.hosts[2],
        format!("title=\"h{old} → h{}: p50", (old + 1) % 3),
    );
    let page = eventually("a report with delays and history", || {
        host.unisono(&["report"]).succeeded();
        let page = fs::read_to_string(host.directory.join("report.html")).unwrap();
        let wanted = ["3 of 3", &link, "<polyline"];
        wanted
            .iter()
            .all(|text| page.contains(text))
            .then_some(page)
    });
    assert_shows(
        &page,
        &["Live cluster", "of h2 alone", "class=\"edge\" style"],
    );

    cluster.hosts[old].kill();
    let new = cluster.await_root(&mut judge, &[(old + 1) % 3, (old + 2) % 3]);
    let directory = cluster.config().parent().unwrap().to_owned();
    let report = |flags: &[&str]| {
        unisono(
            &directory,
            &[&["report", "--history", ".", "--out", "-"], flags].concat(),
        )
    };
    let failover = format!("<b>h{}</b> takes over from h{old}, in term", new.place);
    let page = eventually("the failover to be on record", || {
        Some(report(&["--since", "1h"]).succeeded().stdout)
            .filter(|page| page.contains(&failover) && page.contains("Worst p99"))
    });
    assert_shows(&page, &[" → h", "class=\"edge\" style"]);
    report(&["--until", "2001-01-01 00:00:00"]).refused(&["no time in this period"]);
}

#[test]
fn a_report_of_a_simulation_dates_its_failover() {
    let directory = tempfile::tempdir().unwrap();
    let scenario = "version = 1\nnodes = 4\nduration = '10s'\nsettings.probes.rate = 100\n\
        [[faults]]\nkind = 'crash'\nhosts = [0]\nat = '3s'\n";
    fs::write(directory.path().join("<b>.toml"), scenario).unwrap();
    let outcome = unisono(
        directory.path(),
        &["report", "--sim", "<b>.toml", "--out", "-"],
    );
    let page = outcome.succeeded().stdout;
    assert_shows(
        &page,
        &[
            "Simulated",
            "&lt;b&gt;.toml",
            "host0 (silent)",
            "takes over from host0",
            "→ host3: p50",
        ],
    );
    let (_, failovers) = page.split_once("<ol class=\"failovers\"><li>").unwrap();
    let second: f64 = failovers.split(' ').next().unwrap().parse().unwrap();
    assert!((3.0..7.0).contains(&second), "{second}");
}

#[test]
fn the_views_refuse_what_they_cannot_show() {
    let directory = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| unisono(directory.path(), args);
    run(&["top"]).refused(&["needs a terminal", "status --all"]);
    run(&["report"]).refused(&["no daemon answers"]);
    run(&["report", "--history", "."]).refused(&["holds no history"]);
    run(&["report", "--sim", "nowhere"]).refused(&["datacenter"]);
    let brief = ["report", "--sim=datacenter", "--nodes=2", "--out=no/such"];
    run(&brief).refused(&["cannot write", "--out"]);
    for wrong in [
        &["top", "--interval=0s"][..],
        &["report", "--since=yesterday"],
        &["report", "--nodes=3"],
        &["report", "--sim=datacenter", "--history=."],
    ] {
        assert_eq!(run(wrong).code, Some(2), "{wrong:?}");
    }
    assert!(!directory.path().join("report.html").exists());
}
