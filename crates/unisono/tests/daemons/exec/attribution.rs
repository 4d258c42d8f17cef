//! Whose clock `align` gives the traces of real jobs. All hosts have one machine's name here.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::job::{Home, TWO_HOSTS, end_quietly, slurm};
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, input, stored};

const AHEAD_MS: [i64; 2] = [0, 250];

/// Hosts `a` and `b`, of which `b` is 250 ms ahead. Each gives its variables, flags and script.
fn run_two(home: &Home, host: impl Fn(usize, i64) -> [String; 3]) {
    let start = |place: usize| {
        let (name, ahead_ms) = (["a", "b"][place], AHEAD_MS[place]);
        let [variables, flags, script] = host(place, ahead_ms);
        let flags = format!("{TWO_HOSTS} --name {name} --skew-offset={ahead_ms}ms {flags}");
        home.start(&variables, &flags, &script)
    };
    end_quietly(&mut [0, 1].map(start));
}

/// Gives a trace a process id that `exec` never saw, as in a container that it did not start.
fn forget_pid(home: &Home, file: &str) {
    let path = home.path().join(file);
    let mut trace: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    trace["traceEvents"][0]["pid"] = 0.into();
    fs::write(path, trace.to_string()).unwrap();
}

#[test]
fn the_usual_launchers_need_no_flag() {
    let home = Home::new();
    let job = home.job();
    for launcher in ["slurm", "open-mpi", "hydra", "torchrun"] {
        run_two(&home, |rank, ahead_ms| {
            let variables = match launcher {
                "slurm" => slurm(&job, 2, rank),
                "open-mpi" => format!(
                    "PMIX_NAMESPACE={job} OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1"
                ),
                "hydra" => format!("PMI_RANK={rank} PMI_SIZE=2 MPI_LOCALNRANKS=1"),
                _ => String::new(),
            };
            let worker = match launcher {
                "torchrun" => format!("RANK={rank} LOCAL_RANK=0 WORLD_SIZE=2"),
                _ => String::new(),
            };
            let script = format!("{worker} sh rank {launcher}{rank} {rank} 2 {ahead_ms}; true");
            [variables, String::new(), script]
        });
    }
    for launcher in ["slurm", "open-mpi", "hydra", "torchrun"] {
        let words = format!("--history clocks {launcher}0 {launcher}1");
        assert_eq!(home.shifts_ms(&words), [0, -250], "{launcher}");
        forget_pid(&home, &format!("{launcher}1"));
        assert_eq!(home.shifts_ms(&words), [0, -250], "{launcher}");
    }
    let summary = home.align("--history clocks hydra0").json();
    assert_eq!(
        summary["missing"],
        serde_json::json!([{"rank": 1, "host": "b"}])
    );
}

#[test]
fn twin_jobs_get_their_own_clocks() {
    let home = Home::new();
    let start = |(job, rank, ahead_ms): (&str, usize, i64)| {
        let (name, id) = (["a", "b"][rank], home.job());
        let flags = format!(
            "{TWO_HOSTS} --job {job}-{id} --name {name} --rank {rank} --skew-offset={ahead_ms}ms"
        );
        // Both jobs are under way before either traces.
        let script = format!("echo; cat; sh rank {job}{rank} {rank} 2 {ahead_ms} {name}");
        home.start("", &flags, &script)
    };
    let mut tasks = [("x", 0, 0), ("x", 1, 250), ("y", 0, 0), ("y", 1, -70)].map(start);
    tasks.iter_mut().for_each(|task| drop(task.line()));
    end_quietly(&mut tasks);
    assert_eq!(home.shifts_ms("--history clocks x0 x1"), [0, -250]);
    assert_eq!(home.shifts_ms("--history clocks y0 y1"), [0, 70]);

    forget_pid(&home, "y1");
    (home.align("--history clocks y1")).refused(&["clocks/x-", "clocks/y-", "--history"]);
    let words = format!("--history {} y1", home.runs()[1].display());
    assert_eq!(home.shifts_ms(&words), [70]);
}

#[test]
fn a_pods_number_is_not_taken_for_a_traces_rank() {
    let home = Home::new();
    run_two(&home, |pod, ahead_ms| {
        let rank = |rank| format!("sh rank r{rank} {rank} 4 {ahead_ms}");
        let script = format!("{} & {}; wait", rank(2 * pod), rank(2 * pod + 1));
        [format!("RANK={pod} WORLD_SIZE=2"), String::new(), script]
    });
    let words = "--history clocks --host 2=b --host 3=b r0 r1 r2 r3";
    assert_eq!(home.shifts_ms(words), [0, 0, -250, -250]);
    forget_pid(&home, "r1");
    (home.align(words)).refused(&["one of 4 ranks", "WORLD_SIZE of 2", "--host 1=NAME"]);
}

#[test]
fn ranks_that_change_hosts_are_placed_by_when_they_ran() {
    let home = Home::new();
    run_two(&home, |place, ahead_ms| {
        let attempt = |name, rank| {
            format!("RANK={rank} LOCAL_RANK=0 sh rank {name}{rank} {rank} 2 {ahead_ms}")
        };
        let (first, second) = (attempt("first", place), attempt("second", 1 - place));
        let script = format!("{first}; sleep 1; {second}; true");
        [String::new(), String::new(), script]
    });
    for file in ["first0", "first1", "second0", "second1"] {
        forget_pid(&home, file);
    }
    assert_eq!(home.shifts_ms("--history clocks first0 first1"), [0, -250]);
    assert_eq!(
        home.shifts_ms("--history clocks second0 second1"),
        [-250, 0]
    );
}

#[test]
fn replicas_that_are_both_rank_0_keep_their_own_hosts() {
    let home = Home::new();
    run_two(&home, |place, ahead_ms| {
        let name = ["a", "b"][place];
        let script = format!(
            "sh rank named{place} 0 2 {ahead_ms} {name} & sh rank bare{place} 0 2 {ahead_ms}; wait"
        );
        [slurm(&home.job(), 2, place), String::new(), script]
    });
    assert_eq!(home.shifts_ms("--history clocks named0 named1"), [0, -250]);
    (home.align("--history clocks bare1")).refused(&["in doubt", "--host 0=NAME"]);
}

#[test]
fn a_job_with_no_clock_does_not_get_its_neighbors() {
    let home = Home::new();
    let mut neighbor = home.start_two("", "echo; cat");
    neighbor.iter_mut().for_each(|task| drop(task.line()));
    // Two ways to get no clock: the other host never comes, or the launcher names no hosts.
    let lost = format!("{TWO_HOSTS} --job lost --name b --rank 1 --timeout 100ms");
    for (variables, flags) in [("", &*lost), ("RANK=1 WORLD_SIZE=2", "")] {
        let mut task = home.start(variables, flags, "sh rank t 1 2 0");
        assert!(task.status().success() && task.stderr().contains("no clock"));
        (home.align("--history clocks t")).refused(&["had no clock", "--require-clock"]);
    }
    end_quietly(&mut neighbor);
}

/// Writes a trace outside any job.
fn trace(home: &Home, words: &str) {
    let mut command = Command::new("sh");
    finish(
        command
            .arg("rank")
            .args(words.split(' '))
            .current_dir(home.path()),
    )
    .succeeded();
}

#[test]
fn a_job_beside_a_running_daemon_claims_no_other_jobs_traces() {
    let (home, mut cluster) = (Home::new(), Cluster::new(Network::Loopback, 1));
    (cluster.hosts[0].skew.offset_ns, cluster.hosts[0].skew.ppm) = (0, 0.0);
    let cluster = cluster.started();
    let variables = format!("UNISONO_RUN_DIR={}", cluster.hosts[0].run_dir().display());
    let mut task = home.start(&variables, "", "echo; cat");
    task.line();
    trace(&home, "of-three 0 3 0");
    trace(&home, "own 0 1 0");
    (home.align("--history clocks of-three")).refused(&["one of 3 ranks", "--host 0=NAME"]);

    super::signal(task.agent(), Signal::KILL);
    task.signal(Signal::KILL);
    std::thread::sleep(2 * SECOND);
    trace(&home, "later 0 1 0");
    assert_eq!(home.shifts_ms("--history clocks own"), [0]);
    (home.align("--history clocks later")).refused(&["--host 0=NAME"]);
}

#[test]
fn a_job_with_no_clock_aligns_by_its_hosts_running_daemon() {
    let (home, mut cluster) = (Home::new(), Cluster::new(Network::Loopback, 1));
    (cluster.hosts[0].skew.offset_ns, cluster.hosts[0].skew.ppm) = (0, 0.0);
    let cluster = cluster.started();
    let mut task = home.start(
        "RANK=1 WORLD_SIZE=2",
        "--name h0",
        "sh rank t 1 2 0 $(uname -n)",
    );
    assert!(task.status().success() && task.stderr().contains("no clock"));
    let state_dir = cluster.hosts[0].state_dir();
    let words = format!("--history clocks --history {} t", state_dir.display());
    assert_eq!(home.shifts_ms(&words), [0]);
}

fn inputs() -> Home {
    let home = Home::new();
    for (name, path) in [("history", stored("history")), ("traces", input("traces"))] {
        std::os::unix::fs::symlink(path, home.path().join(name)).unwrap();
    }
    home
}

#[test]
fn a_host_for_a_rank_is_refused_where_two_hosts_have_that_rank() {
    let home = inputs();
    let words = "--history history traces/replicas/dp0-tp0.json traces/replicas/dp1-tp0.json";
    assert_eq!(home.shifts_ms(words), [0, -250]);
    (home.align(&format!("--host 0=a {words}")))
        .refused(&["ambiguous", "--host dp0-tp0.json=NAME"]);
    let flags = "--host dp0-tp0.json=b --host traces/replicas/dp1-tp0.json=a";
    assert_eq!(home.shifts_ms(&format!("{flags} {words}")), [-250, 0]);
    (home.align(&format!("--host other.json=a {words}"))).refused(&["other.json", "not among"]);
}

#[test]
fn one_trace_of_two_hosts_is_refused() {
    let words = "--history history --rank two-hosts.json=0 --host 0=b traces/two-hosts.json";
    inputs().align(words).refused(&["are hosts", "split it"]);
}
