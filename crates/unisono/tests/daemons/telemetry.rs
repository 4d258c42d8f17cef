//! `delays`, `status --all` and `ping`, asked on a leaf of a tree.

use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::eventually;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;

fn rows<'a>(answer: &'a Value, key: &str) -> &'a [Value] {
    answer[key].as_array().unwrap()
}

/// The skews are milliseconds, so a median under half of one shows that they are taken out.
fn is_plausible(delay: &Value) -> bool {
    let figures = ["min_ns", "p50_ns", "p99_ns", "max_ns"].map(|key| delay[key].as_i64());
    let is_share = |loss: f64| (0.0..=1.0).contains(&loss);
    figures.is_sorted()
        && figures[1].is_some_and(|median| (1..500_000).contains(&median))
        && delay["bound_ns"].as_i64() > Some(0)
        && delay["loss"].as_f64().is_some_and(is_share)
}

fn delays_cover_the_layout(leaf: &Host) {
    let edges = [(0, 1), (0, 2), (0, 3), (1, 4), (1, 5), (2, 5)];
    eventually("both ways of every edge", || {
        let table = leaf.unisono(&["delays", "--json"]).json();
        let has = |from: usize, to: usize| {
            let is_it = |link: &&Value| {
                link["from"] == format!("h{from}") && link["to"] == format!("h{to}")
            };
            let links = Vec::from_iter(rows(&table, "links").iter().filter(is_it));
            matches!(links[..], [link] if is_plausible(link))
        };
        let has_all = edges
            .iter()
            .all(|&(one, other)| has(one, other) && has(other, one));
        (has_all && table["complete"] == true).then_some(())
    });

    let table = leaf.unisono(&["delays"]).succeeded().stdout;
    assert!(
        table.starts_with("from  to") && table.contains("\nh0    h3"),
        "{table}"
    );
    let csv = leaf.unisono(&["delays", "--csv"]).succeeded().stdout;
    assert!(
        csv.starts_with("from,to,min_ns,p50_ns,") && csv.contains("\n\"h0\",\"h3\","),
        "{csv}"
    );
    assert!(
        csv.lines().all(|line| line.split(',').count() == 14),
        "{csv}"
    );
    assert_eq!(leaf.unisono(&["delays", "--csv", "--json"]).code, Some(2));
}

fn a_parent_knows_the_link_that_its_child_measures(parent: &Host) {
    let status = eventually("the link to h5", || {
        let status = parent.try_status()?;
        let link = rows(&status, "links")
            .iter()
            .find(|it| it["peer"] == "h5")?;
        let is_known = is_plausible(&link["outbound"]) && is_plausible(&link["inbound"]);
        (is_known && status["estimated_error_ns"].is_i64()).then_some(status)
    });
    assert_eq!(status["state_dir"].as_str(), parent.state_dir().to_str());
}

fn ping_reaches_a_host_that_is_no_neighbor(leaf: &Host) {
    assert!(
        !rows(&leaf.status(), "links")
            .iter()
            .any(|it| it["peer"] == "h4")
    );
    let echo = leaf.unisono(&["ping", "H4", "--json", "--timeout=30s"]);
    let echo = echo.succeeded().json();
    assert_eq!((&echo["from"], &echo["to"]), (&"h5".into(), &"h4".into()));
    assert!(
        is_plausible(&echo["forward"]) && is_plausible(&echo["return"]),
        "{echo}"
    );
    let text = leaf.unisono(&["ping", "h1"]).succeeded().stdout;
    assert!(
        text.contains("forward  h5    h1") && text.contains("return   h1    h5"),
        "{text}"
    );

    leaf.unisono(&["ping", "h9"])
        .refused(&["no host is called \"h9\""]);
    leaf.unisono(&["ping", "h5"]).refused(&["h5 is this host"]);
    leaf.unisono(&["ping", "h1\nstatus"])
        .refused(&["not a host name"]);
}

#[test]
fn a_leaf_answers_for_the_cluster_before_and_after_a_failover() {
    let mut cluster = Cluster::with_layout(Network::Loopback, 6, "tree").started();
    let leaf = &cluster.hosts[5];
    delays_cover_the_layout(leaf);
    for parent in [1, 2] {
        a_parent_knows_the_link_that_its_child_measures(&cluster.hosts[parent]);
    }
    ping_reaches_a_host_that_is_no_neighbor(leaf);
    let root = eventually("all hosts to be synced", || {
        let listing = leaf.unisono(&["status", "--all", "--json"]);
        let table = listing.json();
        assert_eq!(rows(&table, "hosts").len(), 6);
        let is_root = |host: &Host| table["source"] == host.name.as_str();
        cluster
            .hosts
            .iter()
            .position(is_root)
            .filter(|_| listing.code == Some(0))
    });

    cluster.hosts[root].kill();
    let (leaf, dead) = (&cluster.hosts[5], &cluster.hosts[root].name);
    let listing = eventually("the old root alone to be silent", || {
        let listing = leaf.unisono(&["status", "--all"]);
        let message = format!("some hosts are silent: {dead};");
        listing.stderr.contains(&message).then_some(listing)
    });
    assert_eq!((listing.code, listing.stdout.lines().count()), (Some(1), 7));
    leaf.unisono(&["ping", dead, "--timeout=1s"])
        .refused(&["no probe to", dead]);
}

#[test]
fn without_a_root_a_host_says_that_it_knows_only_itself() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    cluster.hosts[1].start();
    cluster.hosts[1].await_state("starting");
    let listing = cluster.hosts[1].unisono(&["status", "--all", "--json"]);
    assert!(listing.code == Some(1) && listing.stderr.contains("the root gives no telemetry"));
    let table = listing.json();
    let states = Vec::from_iter(rows(&table, "hosts").iter().map(|host| &host["state"]));
    assert_eq!(states, ["silent", "starting"]);
}
