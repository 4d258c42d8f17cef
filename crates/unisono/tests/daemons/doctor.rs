//! `unisono doctor`

use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::unisono;
use unisono_testkit::eventually;
use unisono_testkit::network::Network;

fn problems(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["level"] == "problem")
        .map(|finding| finding["text"].as_str().unwrap())
        .collect()
}

#[test]
fn three_hosts_close_their_triangle_and_a_silent_peer_is_a_problem() {
    let mut cluster = Cluster::new(Network::Loopback, 3).started();
    let doctor = |cluster: &Cluster| {
        let host = &cluster.hosts[2];
        host.unisono(&[
            "doctor",
            "--json",
            "--seconds=0",
            "--config",
            host.config.to_str().unwrap(),
            "--name",
            &host.name,
        ])
    };
    let outcome = eventually("a closed loop", || {
        Some(doctor(&cluster)).filter(|outcome| outcome.json()["loops"][0].is_object())
    });
    let (report, status) = (outcome.json(), cluster.hosts[2].status());
    assert_eq!(
        (outcome.code, problems(&report), &report["crossed_bounds"]),
        (Some(0), vec![], &0.into())
    );
    // The clocks are up to a second apart, and no edge can be off by more than its bound.
    assert!(report["loops"][0]["mean_ns"].as_f64().unwrap().abs() < 1e6);
    let parts: i64 = status["bound_parts"]
        .as_object()
        .unwrap()
        .values()
        .map(|part| part.as_i64().unwrap())
        .sum();
    assert!(parts >= status["bound_ns"].as_i64().unwrap() && status["bound_parts"]["edge_ns"] != 0);

    let (host, other) = (&cluster.hosts[2], &cluster.hosts[1].name);
    let config = host.config.to_str().unwrap();
    let misnamed = host.unisono(&["doctor", "--json", "--config", config, "--name", other]);
    assert!(problems(&misnamed.json())[0].contains("check --name"));

    cluster.hosts[1].kill();
    let outcome = eventually("a problem", || {
        Some(doctor(&cluster)).filter(|outcome| outcome.code == Some(1))
    });
    assert!(
        problems(&outcome.json())
            .iter()
            .any(|text| text.starts_with(&format!("{} is silent", cluster.hosts[1].name)))
    );
}

#[test]
fn it_runs_with_no_daemon_and_names_a_missing_device() {
    let directory = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| unisono(directory.path(), args);
    assert!(
        run(&["doctor"])
            .succeeded()
            .stdout
            .contains("peers and bounds were not checked")
    );
    run(&["init", "a=127.0.0.1"]).succeeded();
    let config = directory.path().join("cluster.toml");
    std::fs::write(
        &config,
        std::fs::read_to_string(&config).unwrap() + "[network]\ndevice = 'absent0'\n",
    )
    .unwrap();
    let outcome = run(&["doctor", "--json", "--config=cluster.toml", "--name=a"]);
    let report = outcome.json();
    let [device, daemon] = problems(&report)[..] else {
        panic!("{report}")
    };
    assert!(device.contains("device") && daemon.contains("no daemon answers"));
    assert_eq!(outcome.code, Some(1));
}

#[test]
fn a_dead_daemon_is_a_problem_and_no_peer_is_called_ok() {
    let mut cluster = Cluster::new(Network::Loopback, 2).started();
    cluster.hosts[1].kill();
    let (host, config) = (&cluster.hosts[1], cluster.config());
    for flags in [
        &[][..],
        &["--name=h1", "--config", config.to_str().unwrap()],
    ] {
        let outcome = host.unisono(&[&["doctor", "--json"], flags].concat());
        let report = outcome.json();
        assert_eq!(outcome.code, Some(1));
        assert!(problems(&report)[0].contains("start `unisono run`"));
        let mut findings = report["findings"].as_array().unwrap().iter();
        assert!(findings.all(|it| it["topic"] != "peer"), "{report}");
    }
}
