//! Who may use a state directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{eventually, program};
use unisono_trace::history::History;

/// A vote file as release 0.1.0 wrote it, without the padding.
const OLD_VOTE: &str = r#"{"version":1,"term":41,"vote":0}"#;

/// `init` gives every cluster the same name, and these also share their hosts' names.
fn lone() -> Cluster {
    Cluster::new(Network::Loopback, 1)
}

fn run(host: &Host, home: &Path) -> Command {
    let mut command = Command::new(program());
    command
        .args(["run", "--stop-with-parent", "--name", &host.name])
        .args([Path::new("--config"), &host.config])
        .args([Path::new("--run-dir"), &host.run_dir()])
        .env("XDG_STATE_HOME", home);
    command
}

/// Starts a daemon with no `--state-dir`, and gives the directory that it took.
fn start(host: &Host, home: &Path) -> (Process, PathBuf) {
    let mut daemon = Process(run(host, home).stderr(Stdio::null()).spawn().unwrap());
    let status = eventually("a status", || {
        assert_eq!(daemon.0.try_wait().unwrap(), None);
        host.try_status()
    });
    (daemon, status["state_dir"].as_str().unwrap().into())
}

fn stored_term(host: &Host) -> u64 {
    let vote = fs::read(host.state_dir().join(format!("{}.ballot", host.name))).unwrap();
    serde_json::from_slice::<serde_json::Value>(&vote).unwrap()["term"]
        .as_u64()
        .unwrap()
}

#[test]
fn two_clusters_each_keep_a_default_directory_of_their_own() {
    let (home, clusters) = (tempfile::tempdir().unwrap(), [lone(), lone()]);
    let start = |place: usize| start(&clusters[place].hosts[0], home.path());
    let (first, second) = (start(0).1, start(1).1);
    assert_eq!(first, home.path().join("unisono/h0"));
    assert_ne!(first, second);

    let together = [start(1), start(0)];
    assert_eq!((&together[0].1, &together[1].1), (&second, &first));
    drop(together);
    fs::remove_dir_all(first).unwrap();
    assert_eq!(start(1).1, second);
}

#[test]
fn convert_does_not_take_one_clusters_default_history_for_anothers() {
    let (home, clusters) = (tempfile::tempdir().unwrap(), [lone(), lone()]);
    let state = home.path().join("state");
    let daemons = clusters
        .each_ref()
        .map(|cluster| start(&cluster.hosts[0], &state));
    let convert = |history: &[&str], time: &str| {
        let script = r#"time=$1; shift; echo "$time" | "$0" convert --host h0 "$@""#;
        finish(
            Command::new("sh")
                .args(["-c", script, program(), time])
                .args(history)
                .env("UNISONO_RUN_DIR", home.path())
                .env("XDG_STATE_HOME", &state),
        )
    };
    let time = eventually("both histories to cover a time", || {
        let time = std::time::SystemTime::now() - unisono_testkit::SECOND / 2;
        let time = humantime::format_rfc3339_nanos(time).to_string();
        let covers = |path: &Path| convert(&["--history", path.to_str().unwrap()], &time).code;
        (daemons.iter().all(|(_, path)| covers(path) == Some(0))).then_some(time)
    });
    drop(daemons);
    convert(&[], &time).refused(&["h0@2"]);
}

#[test]
fn a_cluster_keeps_its_directory_with_a_new_key_or_a_moved_file() {
    let (home, mut cluster) = (tempfile::tempdir().unwrap(), lone());
    let directory = start(&cluster.hosts[0], home.path()).1;
    fs::copy(lone().key(), cluster.key()).unwrap();
    assert_eq!(start(&cluster.hosts[0], home.path()).1, directory);

    let moved = cluster.config().with_file_name("moved.toml");
    fs::rename(cluster.config(), &moved).unwrap();
    cluster.hosts[0].config = moved;
    assert_eq!(start(&cluster.hosts[0], home.path()).1, directory);
}

#[test]
fn a_key_that_came_by_a_reload_marks_the_directory_too() {
    let mut cluster = lone().started();
    fs::copy(lone().key(), cluster.key()).unwrap();
    let (moved, host) = (
        cluster.config().with_file_name("moved.toml"),
        &mut cluster.hosts[0],
    );
    let files = |host: &Host| fs::read_dir(host.state_dir()).unwrap().flatten();
    let is_key = |file: &fs::DirEntry| file.file_name().to_string_lossy().starts_with("key-");
    assert!(host.reload().contains("reloaded"));
    eventually("a mark", || files(host).filter(is_key).nth(1));
    host.stop();
    fs::rename(&host.config, &moved).unwrap();
    host.config = moved;
    host.start();
    host.await_state("synced");
}

#[test]
fn a_directory_that_is_deleted_in_use_is_made_again_and_the_loss_is_told() {
    let cluster = lone().started();
    let host = &cluster.hosts[0];
    let has_history = || History::find(&host.state_dir()).ok();
    eventually("a history", has_history);
    fs::remove_dir_all(host.state_dir()).unwrap();
    eventually("another", has_history);
    let loss = eventually("the loss", || {
        Some(host.try_status()?["history_failure"].as_str()?.to_owned())
    });
    assert!(loss.contains("deleted"), "{loss}");
}

#[test]
fn a_file_in_the_control_sockets_place_is_kept() {
    let cluster = lone();
    let (host, control) = (
        &cluster.hosts[0],
        cluster.hosts[0].run_dir().join("control"),
    );
    fs::create_dir(host.run_dir()).unwrap();
    fs::write(&control, "mine").unwrap();
    let outcome = finish(&mut host.daemon_command());
    assert!(outcome.code == Some(1) && outcome.stderr.contains("--run-dir"));
    assert_eq!(fs::read_to_string(control).unwrap(), "mine");
}

#[test]
fn a_given_directory_is_refused_to_another_cluster_until_it_is_released() {
    let (mut owner, other) = (lone().started(), lone());
    let (directory, host) = (owner.hosts[0].state_dir(), &other.hosts[0]);
    let refused = || {
        let mut command = run(host, &host.directory);
        finish(command.arg("--state-dir").arg(&directory)).refused(&[
            directory.to_str().unwrap(),
            "another key",
            "*.cluster",
        ]);
    };
    refused();
    owner.hosts[0].stop();
    refused();

    for entry in fs::read_dir(&directory).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|end| end == "cluster") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    std::os::unix::fs::symlink(&directory, host.state_dir()).unwrap();
    other.started();
}

#[test]
fn a_directory_serves_one_daemon_of_a_host_and_any_hosts_of_its_cluster() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    let shared = cluster.hosts[0].state_dir();
    fs::create_dir(&shared).unwrap();
    for host in &cluster.hosts[1..] {
        std::os::unix::fs::symlink(&shared, host.state_dir()).unwrap();
    }
    cluster = cluster.started();

    // The same host once more, on another port and run directory.
    let (twin, host) = (lone(), &cluster.hosts[0]);
    fs::copy(cluster.key(), twin.key()).unwrap();
    finish(
        run(&twin.hosts[0], &host.directory)
            .arg("--state-dir")
            .arg(&shared),
    )
    .refused(&["another daemon of h0", shared.to_str().unwrap()]);
}

#[test]
fn a_stored_vote_is_kept_through_reloads_out_of_the_candidates_and_back() {
    let mut cluster = Cluster::new(Network::Loopback, 3).configured("failover.candidates = 1");
    let host = &mut cluster.hosts[2];
    fs::create_dir(host.state_dir()).unwrap();
    let vote = format!("{OLD_VOTE:<127}\n");
    fs::write(host.state_dir().join("h2.ballot"), vote).unwrap();
    host.start();
    host.await_state("starting");
    for candidates in [3, 1, 3] {
        cluster.configure(&format!("failover.candidates = {candidates}"));
        assert!(cluster.hosts[2].reload().contains("reloaded"));
    }
    cluster.hosts[0].start();
    let root = cluster.await_root(&mut cluster.judge_of(&[0, 2]), &[0, 2]);
    assert!(
        root.term > 41 && stored_term(&cluster.hosts[2]) > 41,
        "{root:?}"
    );
}
