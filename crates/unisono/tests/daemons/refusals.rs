//! Each mistake gets one message that names the cause and the remedy, and exit status 1.

use std::fs::{self, File, Permissions};
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, unisono};
use unisono_testkit::network::Network;

fn lone() -> Cluster {
    Cluster::new(Network::Loopback, 1)
}

#[track_caller]
fn run_is_refused(cluster: &Cluster, words: &[&str]) {
    finish(&mut cluster.hosts[0].daemon_command()).refused(words);
}

#[test]
fn a_bad_setting() {
    for (setting, words) in [
        ("colour = 1", &["unknown field `colour`", "hosts"][..]),
        ("probes.rat = 1", &["unknown field `rat`", "rate"]),
        ("probes.rate = 'fast'", &["rate", "line"]),
        ("probes.rate = 0", &["`probes.rate` is 0", "20000"]),
        ("probes.burst = 0", &["`probes.burst` is 0"]),
        ("clock.wander_ppm = nan", &["`clock.wander_ppm`"]),
        ("estimator.epoch = '0s'", &["`estimator.epoch`"]),
        ("holdover.max_age = '9999years'", &["`holdover.max_age`"]),
        ("layout.shape = 'ring'", &["ring", "tree"]),
        ("version = 2", &["`version` is 2"]),
        ("hosts = []", &["from 1 to"]),
        ("hosts = ['h0=127.0.0.1:0']", &["port"]),
    ] {
        run_is_refused(&lone().configured(setting), words);
    }
}

#[test]
fn a_file_that_is_no_configuration() {
    let cluster = lone();
    let whole = fs::read(cluster.config()).unwrap();
    for bytes in [&b""[..], b"\xff\xfe\0", b"[[[", &whole[..whole.len() / 3]] {
        fs::write(cluster.config(), bytes).unwrap();
        run_is_refused(&cluster, &["cluster.toml"]);
    }
    fs::remove_file(cluster.config()).unwrap();
    run_is_refused(&cluster, &["cluster.toml", "unisono init"]);
}

#[test]
fn a_damaged_open_or_missing_key() {
    let cluster = lone();
    fs::write(cluster.key(), "secret").unwrap();
    run_is_refused(&cluster, &["cluster.key", "64 hexadecimal digits"]);
    fs::write(cluster.key(), "ab".repeat(32)).unwrap();
    fs::set_permissions(cluster.key(), Permissions::from_mode(0o644)).unwrap();
    run_is_refused(&cluster, &["cluster.key", "chmod 600"]);
    fs::remove_file(cluster.key()).unwrap();
    run_is_refused(&cluster, &["cluster.key", "copy it"]);
}

#[test]
fn an_unknown_name() {
    let mut cluster = lone();
    cluster.hosts[0].name = "stranger".into();
    run_is_refused(&cluster, &["stranger", "--name", "h0"]);
}

#[test]
fn a_port_in_use() {
    let cluster = lone();
    let address = cluster.hosts[0].address;
    let _holder = UdpSocket::bind(address).unwrap();
    run_is_refused(&cluster, &[&format!("port {} is in use", address.port())]);
}

#[test]
fn a_missing_device_or_library() {
    for transport in ["auto", "udp", "rdma"] {
        let mut cluster = lone();
        cluster.hosts[0]
            .flag(format!("--transport={transport}"))
            .flag("--device=absent9");
        run_is_refused(&cluster, &["absent9"]);
    }
    let mut cluster = lone().configured("rdma.verbs_library = '/nonexistent/verbs.so'");
    cluster.hosts[0].flag("--transport=rdma");
    run_is_refused(&cluster, &["/nonexistent/verbs.so", "install"]);
}

#[test]
fn a_second_daemon_and_a_truncated_page() {
    let mut cluster = lone().started();
    run_is_refused(&cluster, &["another daemon", "--run-dir"]);
    let host = &mut cluster.hosts[0];
    host.unisono(&["status"]).succeeded();

    assert_eq!(host.stop(), Some(0));
    for length in [100, 0] {
        let page = File::options()
            .write(true)
            .open(host.run_dir().join("page"));
        page.unwrap().set_len(length).unwrap();
        host.unisono(&["now"]).refused(&["truncated", "restart"]);
        host.unisono(&["wait", "--timeout=0s"])
            .refused(&["truncated"]);
    }
    host.start();
    host.await_time();
}

#[test]
fn the_key_given_as_the_configuration_is_not_printed() {
    let directory = tempfile::tempdir().unwrap();
    unisono(directory.path(), &["init", "a"]).succeeded();
    let outcome = unisono(directory.path(), &["check", "--config=cluster.key"]);
    outcome.refused(&["this is a key"]);
    let secret = fs::read_to_string(directory.path().join("cluster.key")).unwrap();
    assert!(!outcome.stderr.contains(secret.trim()));
}
