//! chrony's socket from the listening side. The modules read ClockBound's files as bytes.
//!
//! system/exports.rs has the real clients and the real chronyd.

mod clockbound;
mod segments;
mod system_clock;
mod timelines;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::thread::{sleep, spawn};

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{PATIENCE, SECOND, eventually};

/// Gives the host a flag that names a path in its directory.
fn with_path(host: &mut Host, flag: &str, name: &str) -> PathBuf {
    let path = host.directory.join(name);
    host.flag(format!("{flag}={}", path.display()));
    path
}

#[track_caller]
fn await_log(host: &Host, words: &str) {
    eventually(words, || host.log().contains(words).then_some(()));
}

/// Stands in for chronyd.
struct Refclock(UnixDatagram);

impl Refclock {
    fn bind(path: &Path) -> Self {
        let _ = fs::remove_file(path);
        Self(UnixDatagram::bind(path).unwrap())
    }

    /// Drops the samples that wait, and says how many there were.
    fn drain(&self) -> usize {
        self.0.set_nonblocking(true).unwrap();
        std::iter::from_fn(|| self.0.recv(&mut [0; 64]).ok()).count()
    }

    /// The offset in a fresh sample, which must be dated by the real system clock.
    fn next_offset_ns(&self) -> i64 {
        self.drain();
        self.0.set_nonblocking(false).unwrap();
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut sample, began) = ([0; 64], realtime_ns());
        // The first sample may have been taken before this call, so the second one counts.
        for _ in 0..2 {
            assert_eq!(self.0.recv(&mut sample).unwrap(), 40);
        }
        let (words, _) = sample.as_chunks();
        let micros = i64::from_ne_bytes(words[0]) * 1_000_000 + i64::from_ne_bytes(words[1]);
        assert!((began / 1000..=realtime_ns() / 1000).contains(&micros));
        assert_eq!(sample[24..36], [0; 12]);
        assert_eq!(sample[36..40], 0x534F_434B_u32.to_ne_bytes());
        (f64::from_ne_bytes(words[2]) * 1e9) as i64
    }

    /// Expects no sample for a second, in which the daemon publishes eight times.
    #[track_caller]
    fn assert_silent(&self) {
        self.drain();
        sleep(SECOND);
        assert_eq!(self.drain(), 0);
    }
}

#[test]
fn chrony_hears_neither_a_reference_nor_a_root_nor_a_host_without_one() {
    let mut cluster = Cluster::new(Network::Loopback, 4).configured("utc.references = ['h3']");
    let bind = |host| Refclock::bind(&with_path(host, "--chrony-sock", "chrony.sock"));
    let refclocks = Vec::from_iter(cluster.hosts.iter_mut().map(bind));
    let mut cluster = cluster.started();
    let (mut judge, mut alive) = (cluster.judge(), vec![0, 1, 2]);

    for _ in 0..2 {
        let root = cluster.await_root(&mut judge, &alive).place;
        alive.retain(|&place| place != root);
        for &place in &alive {
            let offset = refclocks[place].next_offset_ns();
            let clock = cluster.hosts[place].clock();
            let (before, time, after) = (realtime_ns(), clock.now().unwrap(), realtime_ns());
            let plausible =
                time.earliest_ns - after - 1_000_000..time.latest_ns - before + 1_000_000;
            assert!(plausible.contains(&offset), "{offset}, {plausible:?}");
        }
        refclocks[root].assert_silent();
        refclocks[3].assert_silent();
        assert!(
            cluster.hosts[root]
                .log()
                .contains("while this host is the root")
        );
        cluster.hosts[root].kill();
    }
    let last = &cluster.hosts[alive[0]];
    await_log(last, "until this host is synchronized again");
    last.await_state("holdover");
    refclocks[alive[0]].assert_silent();
}

#[test]
fn each_fault_of_chronys_socket_is_logged_once_and_outlived() {
    // This thread gives up root's right to ignore file permissions, and its daemons inherit that.
    let test = spawn(|| {
        if rustix::process::geteuid().is_root() {
            remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE).unwrap();
        }
        let mut cluster = Cluster::new(Network::Loopback, 2);
        let overlong = format!("--chrony-sock={}", "x".repeat(200));
        finish(cluster.hosts[1].daemon_command().arg(overlong)).refused(&["shorter --chrony-sock"]);
        let path = with_path(&mut cluster.hosts[1], "--chrony-sock", "chrony.sock");
        let cluster = cluster.started();
        let host = &cluster.hosts[1];
        let expect = |fault: &str| {
            await_log(host, fault);
            sleep(SECOND / 2);
            let log = host.log();
            // A host that is starved of the CPU may hold over, and then logs the fault again.
            let pauses = log.matches("synchronized again").count();
            assert!(log.matches(fault).count() <= 1 + pauses);
        };
        let is_reported = || {
            host.status()["warnings"]
                .to_string()
                .contains("chrony's socket")
        };

        expect("is missing");
        eventually("a warning in the status", || is_reported().then_some(()));
        let staged = path.with_extension("new");
        let unwritable = Refclock::bind(&staged);
        fs::set_permissions(&staged, Permissions::from_mode(0o500)).unwrap();
        fs::rename(staged, &path).unwrap();
        expect("is not writable");
        assert_eq!(unwritable.drain(), 0);

        let refclock = Refclock::bind(&path);
        refclock.next_offset_ns();
        drop(refclock);
        expect("nothing listens");
        let refclock = Refclock::bind(&path);
        eventually("the warning to go", || {
            refclock.next_offset_ns();
            (!is_reported()).then_some(())
        });
    });
    test.join().unwrap();
}
