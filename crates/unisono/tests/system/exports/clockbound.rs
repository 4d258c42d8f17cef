//! AWS's own clients as users of `--clockbound-dir`, through rigs/clockbound-clients.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use unisono_client::Clock;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::Process;
use unisono_testkit::network::Network;
use unisono_testkit::report::Samples;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{PATIENCE, SECOND, rig};

const UNKNOWN: i64 = 0;
const SYNCHRONIZED: i64 = 1;
const HOSTS: [usize; 3] = [0, 1, 2];
const TARGET_HALF_WIDTH_NS: i64 = 20_000;

/// What the client of one version on one host has given.
#[derive(Default)]
struct Seen {
    statuses: BTreeSet<i64>,
    last_status: i64,
    half_widths: Samples,
}

/// Checks that no read with a known status lies before an earlier read of any client or page.
struct Clients {
    program: Process,
    answers: Lines<BufReader<ChildStdout>>,
    pages: Vec<Clock>,
    floor_ns: i64,
    /// By host and version.
    seen: BTreeMap<(usize, i64), Seen>,
}

impl Clients {
    fn start(program: &Path, cluster: &Cluster, tmpfs: &Path) -> Self {
        let mut command = Command::new(program);
        command.args(cluster.hosts.iter().map(|host| tmpfs.join(&host.name)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut program = Process(command.spawn().unwrap());
        Self {
            answers: BufReader::new(program.0.stdout.take().unwrap()).lines(),
            program,
            pages: Vec::from_iter(cluster.hosts.iter().map(|host| host.clock())),
            floor_ns: i64::MIN,
            seen: BTreeMap::new(),
        }
    }

    fn round(&mut self) {
        self.read_pages();
        writeln!(self.program.0.stdin.as_ref().unwrap()).unwrap();
        loop {
            let line = self.answers.next().expect("a client failed").unwrap();
            let numbers = Vec::from_iter(line.split_whitespace().map(|word| word.parse().unwrap()));
            let [place, version, status, earliest, latest] = numbers[..] else {
                return self.read_pages();
            };
            if status != UNKNOWN {
                self.judge(earliest, latest, &line);
            }
            let seen = self.seen.entry((place as usize, version)).or_default();
            seen.statuses.insert(status);
            seen.last_status = status;
            seen.half_widths.push((latest - earliest) / 2);
        }
    }

    fn read_pages(&mut self) {
        for place in HOSTS {
            let time = self.pages[place].now().unwrap();
            self.judge(time.earliest_ns, time.latest_ns, "a page");
        }
    }

    fn judge(&mut self, earliest: i64, latest: i64, what: &str) {
        let gap = self.floor_ns.saturating_sub(latest);
        assert!(gap <= 0, "{gap} ns before an earlier read: {what}");
        self.floor_ns = self.floor_ns.max(earliest);
    }

    #[track_caller]
    fn watch_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while {
            self.round();
            !done(self)
        } {
            assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
            sleep(Duration::from_millis(2));
        }
    }

    fn watch(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.round();
            sleep(Duration::from_millis(2));
        }
    }

    fn on<'a>(&'a self, places: &'a [usize]) -> impl Iterator<Item = &'a Seen> {
        let chosen = self
            .seen
            .iter()
            .filter(|((place, _), _)| places.contains(place));
        chosen.map(|(_, seen)| seen)
    }

    /// Prints and forgets what was seen. On these hosts, every read must have been synchronized.
    #[track_caller]
    fn assert_steady(&mut self, phase: &str, places: &[usize]) -> BTreeMap<(usize, i64), Seen> {
        println!("{phase}\nhost version  half-width      widest  statuses");
        for ((place, version), seen) in &self.seen {
            let [median, widest] = [50, 100].map(|at| seen.half_widths.percentile(at).unwrap());
            println!(
                "h{place}{version:>10}{median:>12} {widest:>11}  {:?}",
                seen.statuses
            );
        }
        assert!(
            self.on(places)
                .all(|seen| seen.statuses == [SYNCHRONIZED].into())
        );
        std::mem::take(&mut self.seen)
    }
}

fn build_clients() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("clockbound-clients");
    let status = Command::new(env!("CARGO"))
        .current_dir(rig("clockbound-clients"))
        .args(["build", "--quiet", "--locked", "--target-dir"])
        .arg(&target)
        .status();
    assert!(status.unwrap().success());
    target.join("debug/clockbound-clients")
}

#[test]
#[ignore = "needs root, iproute2, AWS's crates, and a CPU counter that the kernel trusts"]
fn clockbound_clients_keep_order_and_status_through_a_restart_and_a_failover() {
    let program = build_clients();
    let tmpfs = tempfile::tempdir_in("/dev/shm").unwrap();
    // If the first election is repeated, clients wait for `max_age`, so it must be below `PATIENCE`.
    let mut cluster =
        Cluster::new(Network::Testnet, HOSTS.len()).configured("holdover.max_age = '45s'");
    for host in &mut cluster.hosts {
        let dir = tmpfs.path().join(&host.name);
        host.flag(format!("--clockbound-dir={}", dir.display()))
            .flag("--clockbound-time=cluster")
            .flag("--clockbound-slew-ppm=500");
    }
    let mut cluster = cluster.started();
    let root = cluster.await_root(&mut cluster.judge(), &HOSTS).place;
    let others = Vec::from_iter(HOSTS.into_iter().filter(|&place| place != root));
    let mut clients = Clients::start(&program, &cluster, tmpfs.path());
    clients.watch_until("all clients to be synchronized", |clients| {
        clients
            .on(&HOSTS)
            .all(|seen| seen.last_status == SYNCHRONIZED)
    });
    clients.seen.clear();

    // A busy machine widens any bound, so one stretch within the target is enough.
    let stretch = std::env::var("UNISONO_STRETCH")
        .map_or(SECOND, |text| humantime::parse_duration(&text).unwrap());
    clients.watch_until("a stretch of narrow intervals", |clients| {
        clients.watch(stretch);
        let time = clients.pages[root].now().unwrap();
        let system_distance = (time.estimate_ns - realtime_ns()).abs();
        let seen = clients.assert_steady("undisturbed", &HOSTS);
        seen.iter().all(|(&(_, version), seen)| {
            let limit = match version {
                3 => TARGET_HALF_WIDTH_NS,
                _ => system_distance + 1_000_000,
            };
            seen.half_widths.percentile(95).unwrap() < limit
        })
    });

    // The pause makes sure that the clients read what a dead daemon left.
    cluster.hosts[others[0]].kill();
    clients.watch(SECOND / 2);
    cluster.hosts[others[0]].start();
    clients.watch_until("the new daemon to be synced", |_| {
        let status = cluster.hosts[others[0]].try_status();
        status.is_some_and(|status| status["state"] == "synced" && status["parent"].is_string())
    });
    clients.assert_steady("a restart", &HOSTS);

    // By the time the root's records are void, so are those that the restarted host's first daemon wrote.
    cluster.hosts[root].kill();
    clients.watch_until("the dead root's records to be void", |clients| {
        clients.on(&[root]).all(|seen| seen.last_status == UNKNOWN)
    });
    clients.watch_until("a successor", |_| {
        let status = cluster.hosts[others[0]].try_status().unwrap();
        status["state"] == "synced" && status["root"] != cluster.hosts[root].name.as_str()
    });
    clients.assert_steady("a failover", &others);
}
