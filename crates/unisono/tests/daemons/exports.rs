//! ClockBound's files as bytes, and chrony's socket from the listening side.
//!
//! system/exports.rs has the real clients and the real chronyd.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{sleep, spawn};

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::support::cluster::Cluster;
use crate::support::command::finish;
use crate::support::host::Host;
use crate::support::network::Network;
use crate::support::truth::{Skew, realtime_ns};
use crate::support::{PATIENCE, SECOND, eventually};

/// Each file of ClockBound, and where its status is.
const SEGMENTS: [(&str, u64); 3] = [("shm", 64), ("shm0", 68), ("shm1", 92)];

/// The three files, opened once as by a client.
struct Segments([(File, u64); 3]);

impl Segments {
    fn open(dir: &Path) -> Self {
        let open = |name| eventually(name, || File::open(dir.join(name)).ok());
        Self(SEGMENTS.map(|(name, status)| (open(name), status)))
    }

    fn all_say(&self, synchronized: bool) -> bool {
        self.0.iter().all(|(file, at)| {
            let mut status = [0; 4];
            file.read_exact_at(&mut status, *at).is_ok()
                && i32::from_ne_bytes(status) == i32::from(synchronized)
        })
    }

    #[track_caller]
    fn await_all(&self, synchronized: bool) {
        eventually(&format!("synchronized to be {synchronized}"), || {
            self.all_say(synchronized).then_some(())
        });
    }
}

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

/// Version 3 has no time on a machine whose counter the kernel does not trust.
fn has_cpu_counter() -> bool {
    unisono_client::counter::Counter::detect().name() != "monotonic-raw"
}

#[test]
fn clockbound_is_withdrawn_and_its_time_never_goes_back() {
    let mut cluster = Cluster::new(Network::Loopback, 1).configured("holdover.max_age = '4s'");
    let host = &mut cluster.hosts[0];
    let dir = with_path(host, "--clockbound-dir", "clockbound");
    host.start();
    if !has_cpu_counter() {
        return await_log(host, "clients of ClockBound 3 get no time");
    }
    let segments = Segments::open(&dir);
    segments.await_all(true);

    // The daemon withdraws its time and starts over, on a new timeline.
    fs::rename(host.run_dir(), host.directory.join("gone")).unwrap();
    fs::remove_dir_all(host.directory.join("gone")).unwrap();
    await_log(host, "the time is withdrawn");
    assert!(segments.all_say(false));
    segments.await_all(true);

    host.kill();
    fs::remove_dir_all(host.run_dir()).unwrap();
    host.skew = Skew::ahead(-3_600_000_000_000, 0.0);
    host.start();
    host.await_time();
    await_log(host, "ClockBound's status is unknown for 360");
    segments.await_all(false);

    // The mend that the message names.
    host.kill();
    fs::remove_file(dir.join("unisono-timeline")).unwrap();
    host.start();
    segments.await_all(true);
}

#[test]
fn clockbound_has_one_writer_who_mends_the_files() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let [host, rival] = &mut cluster.hosts[..] else {
        unreachable!()
    };
    let dir = with_path(host, "--clockbound-dir", "clockbound");
    host.start();
    host.await_time();
    rival.flags.clone_from(&host.flags);
    finish(&mut rival.daemon_command()).refused(&["already writing", "--clockbound-dir"]);
    rival.flags = vec![format!("--clockbound-dir={}", host.config.display())];
    finish(&mut rival.daemon_command()).refused(&["cannot write", "--clockbound-dir"]);

    let is_whole = |name, length| {
        let bytes = fs::read(dir.join(name)).ok()?;
        (bytes.len() == length && bytes[..4] == 0x414D_5A4E_u32.to_ne_bytes()).then_some(())
    };
    fs::remove_file(dir.join("shm")).unwrap();
    await_log(host, "shm was deleted");
    eventually("a new file", || is_whole("shm", 72));

    let file = File::options().write(true).open(dir.join("shm0")).unwrap();
    eventually("the other writer to be noticed", || {
        file.write_all_at(&60_000_u16.to_ne_bytes(), 14).unwrap();
        host.log().contains("another program writes").then_some(())
    });
    file.set_len(0).unwrap();
    eventually("a whole file", || is_whole("shm0", 80));
}

#[test]
fn clockbound_is_open_to_all_users_and_warns_of_a_disk() {
    let mut cluster = Cluster::new(Network::Loopback, 1);
    let host = &mut cluster.hosts[0];
    let dir = with_path(host, "--clockbound-dir", "new/clockbound");
    let wrapper = ["sh", "-c", r#"umask 077 && exec "$@""#, "sh"];
    host.wrapper = wrapper.map(String::from).into();
    host.start();
    let status = eventually("time", || {
        host.try_status()
            .filter(|status| status["state"] == "synced")
    });

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [dir.parent().unwrap(), &dir, &host.run_dir()].map(mode),
        [0o755; 3]
    );
    assert_eq!(SEGMENTS.map(|(name, _)| mode(&dir.join(name))), [0o644; 3]);
    let kind = finish(Command::new("stat").args(["-f", "-c", "%T"]).arg(&dir));
    assert_eq!(
        status["warnings"].to_string().contains("not on a tmpfs"),
        kind.succeeded().stdout != "tmpfs\n"
    );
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
        // The first may have been under way already.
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

    /// For eight publications.
    #[track_caller]
    fn assert_silent(&self) {
        self.drain();
        sleep(SECOND);
        assert_eq!(self.drain(), 0);
    }
}

#[test]
fn chrony_hears_neither_a_root_nor_a_host_without_one() {
    let mut cluster = Cluster::new(Network::Loopback, 3);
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
    // On a thread of its own, whose daemons are bound by permissions even if they are root's.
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
            // A host that is starved of the CPU may hold over, and then meets the fault anew.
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
