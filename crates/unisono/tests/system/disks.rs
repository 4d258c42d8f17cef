//! State directories that cannot be written. Each is a tmpfs in its daemon's own mount namespace.

use std::fs;
use std::path::PathBuf;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

const FULL: &str = r#"mount -t tmpfs -o size=4k none "$0" && head -c 4096 /dev/zero >"$0/filler""#;
const READ_ONLY: &str = r#"mount -t tmpfs -o size=4k,ro none "$0""#;
const ROOM_FOR_ONE_FILE: &str = r#"mount -t tmpfs -o size=4k none "$0""#;

fn mount(host: &mut Host, script: &str) {
    fs::create_dir(host.state_dir()).unwrap();
    let (script, state) = (format!(r#"{script} && exec "$@""#), host.state_dir());
    let wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        &script,
        state.to_str().unwrap(),
    ];
    host.wrapper = wrapper.map(String::from).into();
}

/// The state directory as the daemon sees it.
fn mounted(host: &Host) -> PathBuf {
    let (pid, state) = (host.pid().as_raw_nonzero(), host.state_dir());
    format!("/proc/{pid}/root{}", state.display()).into()
}

#[test]
#[ignore = "needs root"]
fn a_candidate_that_cannot_store_its_vote_keeps_time_and_says_so() {
    for (script, cause) in [(FULL, "No space"), (READ_ONLY, "Read-only")] {
        let mut cluster = Cluster::new(Network::Loopback, 3);
        mount(&mut cluster.hosts[0], script);
        let cluster = cluster.started();
        let (mut judge, host) = (cluster.judge(), &cluster.hosts[0]);
        judge.watch_until("a warning", || host.log().contains(cause));
        judge.watch(2 * SECOND);
        cluster.await_root(&mut judge, &[0, 1, 2]);
        judge.report().assert_uninterrupted();
        assert_eq!(host.log().matches("cannot write").count(), 1);

        if script == FULL {
            fs::remove_file(mounted(host).join("filler")).unwrap();
            eventually("the vote to be stored", || {
                let vote = fs::read_to_string(mounted(host).join("h0.ballot")).ok();
                vote.filter(|vote| vote.contains("term"))
            });
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_fixed_root_starts_on_a_full_disk() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    cluster.hosts.iter_mut().for_each(|host| mount(host, FULL));
    let cluster = cluster.started();
    cluster.judge().watch(SECOND).report().assert_faultless();
}

#[test]
#[ignore = "needs root"]
fn a_root_is_elected_after_every_disk_has_filled() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
    for host in &mut cluster.hosts {
        mount(host, ROOM_FOR_ONE_FILE);
    }
    let mut cluster = cluster.started();
    let mut judge = cluster.judge();
    let root = cluster.await_root(&mut judge, &[0, 1, 2]).place;
    for host in &cluster.hosts {
        let vote = mounted(host).join(format!("{}.ballot", host.name));
        eventually("a vote", || {
            fs::read(&vote).ok().filter(|bytes| !bytes.is_empty())
        });
        fs::write(mounted(host).join("more"), "x").unwrap_err();
    }
    cluster.hosts[root].kill();
    cluster.await_root(&mut judge, &[(root + 1) % 3, (root + 2) % 3]);
    judge.report().assert_uninterrupted();
}
