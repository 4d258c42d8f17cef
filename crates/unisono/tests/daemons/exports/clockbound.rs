//! Who may write ClockBound's files, and what becomes of those that an earlier daemon left.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use unisono_testkit::chronyd::{FakeChronyd, Reply};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{SECOND, eventually};

use super::await_log;
use super::segments::{NAMES, Segments, Tmpfs, has_cpu_counter};

const SLEW: &str = "--clockbound-slew-ppm=500";

fn serving() -> [bool; 3] {
    [true, true, has_cpu_counter()]
}

#[test]
fn there_is_one_writer_who_repairs_the_files() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 2));
    let [host, rival] = &mut cluster.hosts[..] else {
        unreachable!()
    };
    let dir = tmpfs.give(host);
    host.flag(SLEW).start();
    let segments = Segments::open(&dir);
    segments.await_statuses(serving());
    rival.flags.clone_from(&host.flags);
    finish(&mut rival.daemon_command()).refused(&["already writing", "--clockbound-dir"]);
    assert_eq!(segments.statuses(), serving());
    rival.flags = vec![format!("--clockbound-dir={}/shm", dir.display())];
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
fn the_files_are_open_to_all_users() {
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    let wrapper = ["sh", "-c", r#"umask 077 && exec "$@""#, "sh"];
    host.wrapper = wrapper.map(String::from).into();
    host.start();
    host.await_time();

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [dir.parent().unwrap(), &dir, &host.run_dir()].map(mode),
        [0o755; 3]
    );
    assert_eq!(NAMES.map(|name| mode(&dir.join(name))), [0o644; 3]);
}

#[test]
fn a_directory_on_a_disk_is_refused_and_what_it_holds_is_withdrawn() {
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let kind = finish(Command::new("stat").args(["-fc%T"]).arg(disk.path()));
    if kind.succeeded().stdout == "tmpfs\n" {
        return eprintln!("skipped: the build directory is not on a disk");
    }
    let (tmpfs, mut cluster) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let host = &mut cluster.hosts[0];
    let dir = tmpfs.give(host);
    host.flag(SLEW).start();
    Segments::open(&dir).await_statuses(serving());
    host.kill();
    // Release 0.1.0 accepted a directory on a disk, and would have left these files in it.
    let left = disk.path().join("left");
    finish(Command::new("cp").arg("-r").args([&dir, &left])).succeeded();

    let (new, link) = (disk.path().join("new/clockbound"), dir.join("link"));
    std::os::unix::fs::symlink(disk.path(), &link).unwrap();
    for refused in [&new, &link, &left] {
        host.flags = vec![format!("--clockbound-dir={}", refused.display())];
        finish(&mut host.daemon_command()).refused(&["not on a tmpfs", "--clockbound-dir"]);
    }
    assert_eq!(fs::read_dir(&disk).unwrap().count(), 1);
    assert_eq!(Segments::open(&left).statuses(), [false; 3]);
}

#[test]
fn a_daemon_that_cannot_start_still_withdraws_records_that_are_not_its_own() {
    let (tmpfs, mut first) = (Tmpfs::new(), Cluster::new(Network::Loopback, 1));
    let dir = tmpfs.give(&mut first.hosts[0]);
    first.hosts[0].flag(SLEW).start();
    let segments = Segments::open(&dir);
    segments.await_statuses(serving());
    first.hosts[0].kill();
    let records = NAMES.map(|name| fs::read(dir.join(name)).unwrap());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let metrics = format!("--metrics={}", taken.local_addr().unwrap());
    let chrony = format!("--chrony-sock={}", "x".repeat(200));
    let mut second = Cluster::new(Network::Loopback, 1);
    let (own, other) = (&first.hosts[0], &mut second.hosts[0]);
    other.flags.clone_from(&own.flags);
    let fails = |command: &mut Command| assert_eq!(finish(command).code, Some(1));
    fails(own.daemon_command().arg(&metrics));
    assert_eq!(segments.statuses(), serving());

    let withdraws = |start: &dyn Fn()| {
        for (name, record) in NAMES.iter().zip(&records) {
            fs::write(dir.join(name), record).unwrap();
        }
        start();
        assert_eq!(segments.statuses()[1..], [false; 2]);
    };
    withdraws(&|| fails(other.daemon_command().arg(&metrics)));
    withdraws(&|| fails(other.daemon_command().arg(&chrony)));
    withdraws(&|| {
        let _taken = UdpSocket::bind(other.address).unwrap();
        fails(&mut other.daemon_command());
    });
    withdraws(&|| {
        fs::remove_file(dir.join("shm")).unwrap();
        fs::create_dir(dir.join("shm")).unwrap();
        fails(&mut other.daemon_command());
    });
}

#[test]
fn by_default_the_files_hold_utc_or_say_unknown() {
    let (tmpfs, chronyd) = (Tmpfs::new(), FakeChronyd::start());
    chronyd.answer(|| None);
    let mut cluster = Cluster::new(Network::Loopback, 2);
    cluster.hosts[0].flag(format!("--chronyd={}", chronyd.address));
    let dir = tmpfs.give_for_utc(cluster.hosts[1].flag("--clockbound-slew-ppm=500"));
    let mut cluster = cluster.started();
    cluster.hosts[1].await_warning("--clockbound-time cluster");
    let (segments, all) = (Segments::open(&dir), [true, true, has_cpu_counter()]);
    assert_eq!(segments.statuses(), [false; 3]);

    chronyd.answer(|| Some(Reply::GOOD));
    segments.await_statuses(all);
    cluster.hosts[1].restart();
    // Cluster time is 0.4 s ahead.
    for _ in 0..300 {
        let (before, time, after) = (realtime_ns(), segments.time(), realtime_ns());
        let holds = time.is_none_or(|it| *it.start() <= after && before <= *it.end());
        assert!(holds && segments.statuses() == all);
        assert!(segments.system_bound().unwrap().1 < 200_000_000);
        std::thread::sleep(SECOND / 100);
    }
    chronyd.answer(|| None);
    segments.await_statuses([false; 3]);
}
