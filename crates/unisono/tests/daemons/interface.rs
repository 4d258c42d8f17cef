//! The JSON keys and exit statuses that scripts rely on.

use serde_json::{Value, json};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::unisono;
use unisono_testkit::network::Network;

#[test]
fn wait_now_and_status_follow_a_host_from_its_start() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let [root, child] = &mut cluster.hosts[..] else {
        unreachable!()
    };
    child.unisono(&["now"]).refused(&["no clock page"]);
    child.unisono(&["status"]).refused(&["no daemon answers"]);

    child.start();
    let starting = child.await_state("starting");
    assert_eq!(starting.code, Some(1));
    assert_eq!(starting.json().get("bound_ns"), Some(&Value::Null));
    child
        .unisono(&["now", "--json"])
        .refused(&["not synchronized"]);
    child
        .unisono(&["wait", "--timeout", "50ms"])
        .refused(&["no time after 50ms"]);

    root.start();
    let waited = child.unisono(&["wait", "--timeout=50s"]).succeeded();
    assert_eq!(waited.stdout, "");

    let before = root.clock().now().unwrap();
    let run_dir = format!("--run-dir={}", child.run_dir().display());
    let now = root.unisono(&["now", "--json", &run_dir]).succeeded();
    let (now, after) = (now.json(), root.clock().now().unwrap());
    let [earliest, estimate, latest] =
        ["earliest_ns", "estimate_ns", "latest_ns"].map(|key| now[key].as_i64().unwrap());
    assert!(earliest <= estimate && estimate <= latest, "{now}");
    assert!(before.earliest_ns <= latest && earliest <= after.latest_ns);
    assert_eq!(now["timeline"], before.timeline);

    for (host, parent) in [(&*root, Value::Null), (&*child, json!("h0"))] {
        let status = host.await_state("synced").succeeded().json();
        let expected = json!({
            "name": host.name,
            "root": "h0",
            "parent": parent,
            "transport": "udp",
            "timestamps": "kernel",
            "timeline": before.timeline,
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(status.get(key), Some(value), "{key} in {status}");
        }
        assert!(status["bound_ns"].is_u64(), "{status}");
    }
    let text = |command| child.unisono(&[command]).succeeded().stdout;
    assert!(text("now").contains("estimate") && text("status").contains("h0"));
    assert_eq!(child.stop(), Some(0));
}

#[test]
fn wrong_usage_exits_with_2() {
    let directory = tempfile::tempdir().unwrap();
    for line in [
        "",
        "nonsense",
        "run",
        "now --nonsense",
        "wait --timeout soon",
        "demo --seconds 0",
        "init --layout ring",
        "run --config c --transport tcp",
        "run --config c --skew-offset 3",
        "run --config c --skew-offset=-9999years",
        "run --config c --skew-ppm NaN",
    ] {
        let outcome = unisono(directory.path(), &Vec::from_iter(line.split_whitespace()));
        assert_eq!(outcome.code, Some(2), "{line}: {outcome:#?}");
        assert!(outcome.stdout.is_empty() && !outcome.stderr.is_empty());
    }
    let version = unisono(directory.path(), &["--version"]).succeeded();
    assert!(version.stdout.contains(env!("CARGO_PKG_VERSION")));
}
