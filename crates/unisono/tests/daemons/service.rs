//! What the daemon tells a service manager, and the manual that packages ship.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Instant;

use rustix::process::{Signal, WaitOptions, waitpid};
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, unisono};
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::truth::monotonic_ns;
use unisono_testkit::{PATIENCE, SECOND, eventually};

/// Stands in for systemd.
struct Manager(UnixDatagram);

impl Manager {
    fn of(host: &mut Host) -> Self {
        let path = host.directory.join("notify");
        host.env("NOTIFY_SOCKET", path.display());
        Self(UnixDatagram::bind(path).unwrap())
    }

    /// The next message with a line that starts with `start`.
    #[track_caller]
    fn await_line(&self, start: &str) -> String {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "{start} never came");
            let message = self.next().expect(start);
            if message.lines().any(|line| line.starts_with(start)) {
                return message;
            }
        }
    }

    fn falls_silent(&self) -> bool {
        self.0.set_read_timeout(Some(SECOND / 2)).unwrap();
        (0..20).any(|_| self.next().is_none())
    }

    fn next(&self) -> Option<String> {
        let mut message = [0; 4096];
        match self.0.recv(&mut message) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            length => Some(String::from_utf8(message[..length.unwrap()].into()).unwrap()),
        }
    }
}

/// Stops the daemon's first thread, and no other, while `act` runs.
#[allow(unsafe_code)]
fn with_probe_loop_stopped<T>(host: &Host, act: impl FnOnce() -> T) -> T {
    let pid = host.pid().as_raw_nonzero().get();
    // SAFETY: with no address and no data, these requests touch none of this process's memory.
    let trace = |request| assert_eq!(unsafe { libc::ptrace(request, pid, 0usize, 0usize) }, 0);
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    waitpid(Some(host.pid()), WaitOptions::empty()).unwrap();
    let outcome = act();
    trace(libc::PTRACE_DETACH);
    outcome
}

#[test]
fn systemd_hears_of_readiness_state_life_and_reloads() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let manager = Manager::of(&mut cluster.hosts[1]);
    cluster.hosts[1].env("WATCHDOG_USEC", 400_000).start();

    // Ready and alive with no root in sight.
    assert!(manager.await_line("READY=1").contains("STATUS=starting\n"));
    unisono_client::Clock::open(cluster.hosts[1].run_dir()).unwrap();
    assert_eq!(manager.await_line("WATCHDOG=1"), "WATCHDOG=1\n");
    cluster.hosts[0].start();
    assert!(!manager.await_line("STATUS=synced").contains("READY"));

    let reload = || {
        let before = monotonic_ns() / 1000;
        cluster.hosts[1].signal(Signal::HUP);
        let message = manager.await_line("RELOADING=1");
        let (_, stamp) = message.trim().split_once("MONOTONIC_USEC=").unwrap();
        assert!((before..=monotonic_ns() / 1000).contains(&stamp.parse().unwrap()));
        manager.await_line("READY=1")
    };
    let good = fs::read(cluster.config()).unwrap();
    fs::write(cluster.config(), "version = 0").unwrap();
    assert!(reload().contains("the last reload was refused"));
    fs::write(cluster.config(), good).unwrap();
    assert!(!reload().contains("refused"));

    // A pipe with no writer hangs the reload. The daemon lives, but is not ready until it gives up.
    fs::remove_file(cluster.config()).unwrap();
    finish(Command::new("mkfifo").arg(cluster.config())).succeeded();
    cluster.hosts[1].signal(Signal::HUP);
    manager.await_line("RELOADING=1");
    assert_eq!(manager.await_line("WATCHDOG=1"), "WATCHDOG=1\n");
    assert!(manager.await_line("READY=1").contains("refused"));

    assert!(with_probe_loop_stopped(&cluster.hosts[1], || manager.falls_silent()));
}

#[test]
fn a_deaf_or_missing_manager_does_not_hold_up_the_time() {
    let mut cluster = Cluster::new(Network::Loopback, 2);
    let missing = cluster.hosts[0].directory.join("missing");
    cluster.hosts[0].env("NOTIFY_SOCKET", missing.display());
    let deaf = Manager::of(&mut cluster.hosts[1]);
    let fill = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        let address = deaf.0.local_addr().unwrap();
        let sent = (0..100_000).take_while(|_| sender.send_to_addr(b"", &address).is_ok());
        sent.count()
    };
    // One sender may fill its own buffer first, so the queue is full only when a new one can send nothing.
    eventually("a full queue", || (fill() == 0).then_some(()));
    for host in &mut cluster.hosts {
        host.env("WATCHDOG_USEC", 1000);
    }

    let cluster = cluster.started();
    let log = cluster.hosts[0].log();
    assert_eq!(log.matches("cannot notify systemd").count(), 1, "{log}");
    deaf.await_line("READY=1");
    deaf.await_line("STATUS=synced");
}

#[test]
fn every_public_command_has_a_man_page_and_completions() {
    let directory = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| unisono(directory.path(), args);
    let read = |file: &str| fs::read_to_string(directory.path().join(file)).expect(file);
    run(&["manual", "--out", "."]).succeeded();

    let help = run(&["--help"]).succeeded().stdout;
    let rows = help.split_once("Options:\n").unwrap().0.lines();
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    assert!(names.contains(&"run"), "{names:?}");
    let bash = read("bash-completion/completions/unisono");
    let fish = read("fish/vendor_completions.d/unisono.fish");
    let zsh = read("zsh/site-functions/_unisono");
    for name in names {
        let escaped = format!("unisono-{name}(1)").replace('-', "\\-");
        assert!(read("man/man1/unisono.1").contains(&escaped), "{name}");
        assert!(read(&format!("man/man1/unisono-{name}.1")).contains(".SH SYNOPSIS"));
        assert!(bash.contains(&format!("unisono,{name})")), "{name}");
        assert!(fish.contains(&format!("-a \"{name}\"")), "{name}");
        assert!(zsh.contains(&format!("'{name}:")), "{name}");
    }
    assert!(read("man/man1/unisono-fabric-path.1").contains("\\-\\-dlid"));
    assert!(!bash.contains("unisono,manual)"));
    run(&["manual", "--out", "man/man1/unisono.1"]).refused(&["cannot write", "--out"]);
}
