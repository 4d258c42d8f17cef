//! Clients that misuse the control socket. They hold up neither the clock nor each other.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

/// The daemon's files are left out, since it opens those of its history when it likes.
fn sockets(host: &Host) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", host.pid().as_raw_nonzero())).unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets
        .filter(|target| target.to_string_lossy().starts_with("socket:"))
        .count()
}

#[test]
fn idle_and_impatient_clients_do_not_stall_the_clock() {
    // If the root stalled, reads would fail before the clients are done.
    let cluster = Cluster::new(Network::Loopback, 2)
        .configured("holdover = { after = '500ms', max_age = '4s' }")
        .started();
    let (mut judge, root) = (cluster.judge(), &cluster.hosts[0]);
    let (socket, before) = (root.run_dir().join("control"), sockets(root));
    let connect = || UnixStream::connect(&socket).unwrap();

    let idle = Vec::from_iter((0..20).map(|_| connect()));
    thread::scope(|scope| {
        let impatient = scope.spawn(|| {
            let requests = [&b"status\n"[..], b"sta", b"", &[0xff; 4096]];
            for request in requests.iter().cycle().take(400) {
                // The daemon may have hung up already.
                let _ = connect().write_all(request);
            }
            root.try_status()
        });
        judge.watch(5 * SECOND);
        judge.watch_until("the clients", || impatient.is_finished());
        assert!(impatient.join().unwrap().is_some());
    });
    judge.watch_until("the daemon to close the connections", || {
        sockets(root) <= before
    });
    drop(idle);
    judge.report().assert_faultless();
}

#[test]
fn idle_clients_hold_up_no_other() {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    let host = &cluster.hosts[0];
    let connect = |_| UnixStream::connect(host.run_dir().join("control")).unwrap();
    let idle = Vec::from_iter((0..100).map(connect));
    for command in ["status", "delays"] {
        host.unisono(&[command]).succeeded();
    }
    drop(idle);
}

#[test]
fn a_deleted_socket_is_made_again() {
    let cluster = Cluster::new(Network::Loopback, 1).started();
    let (host, mut judge) = (&cluster.hosts[0], cluster.judge());
    fs::remove_file(host.run_dir().join("control")).unwrap();
    eventually("a status", || host.try_status());
    judge.watch(SECOND / 10).report().assert_faultless();
}
