//! `unisono exec`, with hosts on loopback and the variables that launchers set.

mod attribution;
mod schedulers;
mod timelines;

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use unisono_client::Clock;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, unisono};
use unisono_testkit::job::{HOLD, Home, NO_CLOCK, TWO_HOSTS, Task, end_quietly, entries};
use unisono_testkit::network::Network;
use unisono_testkit::truth::{Skew, realtime_ns};
use unisono_testkit::{SECOND, eventually, program};

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn is_alive(pid: u32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

fn notes(run: &Path) -> Vec<Value> {
    let hosts = entries(run).into_iter();
    let files = hosts.flat_map(|host| entries(&host.join("ranks")));
    let read = |path| serde_json::from_reader(File::open(path).unwrap()).unwrap();
    files.map(read).collect()
}

/// Such as `0@a 1@b`.
fn ranks(run: &Path) -> String {
    let show = |note: &Value| format!("{}@{}", note["rank"], note["host"].as_str().unwrap());
    Vec::from_iter(notes(run).iter().map(show)).join(" ")
}

/// Expects the history in a host's directory to hold this reading of its system clock.
#[track_caller]
fn assert_covers(host: &Path, system_ns: i64) {
    let script = format!(r#"echo {system_ns} | "$0" convert --history "$1""#);
    finish(
        Command::new("sh")
            .args(["-c", &script, program()])
            .arg(host),
    )
    .succeeded();
}

fn status_in(run_dir: &str) -> Value {
    unisono(Path::new("/"), &["status", "--json", "--run-dir", run_dir]).json()
}

fn timeline(run_dir: &str) -> u64 {
    Clock::open(run_dir).unwrap().now().unwrap().timeline
}

#[test]
fn a_slurm_step_has_one_clock_until_its_last_host_is_done() {
    let home = Home::new();
    let skews = [0, 1, 2].map(Skew::of_host);
    let began = skews.map(|skew| skew.system_ns());
    let nodes = [0, 0, 1, 2];
    let start = |(rank, node): (usize, usize)| {
        let variables = format!(
            "SLURM_JOB_ID={} SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.77.0.[1-3] SLURM_STEP_NUM_TASKS=4 \
             SLURM_STEP_TASKS_PER_NODE=2,1(x2) SLURM_PROCID={rank} SLURM_NODEID={node} SLURMD_NODENAME=127.77.0.{}",
            home.job(),
            node + 1
        );
        let Skew { offset_ns, ppm } = skews[node];
        let flags = format!("--skew-offset={offset_ns}ns --skew-ppm={ppm}");
        home.start(&variables, &flags, HOLD)
    };
    let mut tasks = Vec::from_iter(nodes.into_iter().enumerate().map(start));
    let run_dirs = Vec::from_iter(tasks.iter_mut().map(Task::line));
    let started = skews.map(|skew| skew.system_ns());
    assert_eq!(run_dirs[0], run_dirs[1]);
    assert_ne!(run_dirs[0], run_dirs[2]);
    let clocks = Vec::from_iter(run_dirs.iter().map(|each| Clock::open(each).unwrap()));
    let reads = Vec::from_iter([0, 2, 3, 2, 1].map(|rank| clocks[rank].now().unwrap()));
    for pair in reads.windows(2) {
        assert_eq!(pair[0].timeline, pair[1].timeline);
        assert!(pair[0].earliest_ns <= pair[1].latest_ns, "{reads:?}");
    }
    let offsets = [2, 3].map(|rank| status_in(&run_dirs[rank])["system_offset_ns"].as_i64());
    let apart = offsets[1].unwrap() - offsets[0].unwrap();
    assert!((apart - 2_000_000_000).abs() < 20_000_000, "{apart}");

    // Without two of its three candidates, the last host would be in holdover after two seconds.
    tasks[..3].iter_mut().for_each(Task::release);
    std::thread::sleep(3 * SECOND);
    eventually("the last host to be confirmed", || {
        (status_in(&run_dirs[3])["state"] == "synced").then_some(())
    });
    assert!(!tasks.iter_mut().any(Task::has_ended));
    let ended = skews.map(|skew| skew.system_ns());
    end_quietly(&mut tasks);

    assert!(run_dirs.iter().all(|each| !Path::new(each).exists()));
    let run = &home.runs()[0];
    assert_eq!(
        ranks(run),
        "0@127.77.0.1 1@127.77.0.1 2@127.77.0.2 3@127.77.0.3"
    );
    for (note, node) in notes(run).iter().zip(nodes) {
        assert_eq!([&note["version"], &note["world_size"]], [1, 4]);
        assert_eq!(note["job"], run.file_name().unwrap().to_str().unwrap());
        let began_ns = note["began_ns"].as_i64().unwrap();
        assert!((began[node]..started[node]).contains(&began_ns), "{note}");
        let host = run.join(note["host"].as_str().unwrap());
        assert_covers(&host, started[node]);
        assert_covers(&host, ended[node]);
    }
}

#[test]
fn jobs_on_the_same_hosts_keep_apart_and_so_do_runs_of_one() {
    let home = Home::new();
    let name = |suffix| format!("--job {}-{suffix}", home.job());
    let mut jobs = ["x", "y"].map(|suffix| home.start_two(&name(suffix), HOLD));
    let timelines = (jobs.each_mut()).map(|job| job.each_mut().map(|task| timeline(&task.line())));
    assert!(timelines.iter().all(|[a, b]| a == b) && timelines[0] != timelines[1]);
    end_quietly(&mut jobs[0]);

    let mut again = ["--name a --rank 1", "--name b --rank 0"]
        .map(|host| home.start("", &format!("{TWO_HOSTS} {host} {}", name("x")), "true"));
    end_quietly(&mut again);
    assert!(!jobs[1].iter_mut().any(Task::has_ended));
    end_quietly(&mut jobs[1]);
    let mut runs = Vec::from_iter(home.runs().iter().map(|run| ranks(run)));
    runs.sort();
    assert_eq!(runs, ["0@a 1@b", "0@a 1@b", "1@a 0@b"]);
}

#[test]
fn commands_without_a_launcher_are_jobs_by_themselves() {
    let home = Home::new();
    let mut tasks = [(); 2].map(|()| home.start("", "", HOLD));
    assert_ne!(tasks[0].line(), tasks[1].line());
    tasks.iter_mut().for_each(|task| end_quietly([task]));
    assert!(home.runs().iter().all(|run| notes(run)[0]["rank"] == 0));
}

#[test]
fn mpirun_may_leave_hosts_of_its_file_idle_and_tasks_may_start_ranks() {
    let home = Home::new();
    let file = "a=127.77.0.1 slots=1\r\nidle=127.77.0.2 slots=1 # spare\r\n\r\nc=127.77.0.3\r\n";
    fs::write(home.path().join("hosts"), file).unwrap();
    let start = |rank, flags: &str, script: &str| {
        // The Slurm variables describe the step of Open MPI's own daemons, and must be ignored.
        let variables = format!(
            "PMIX_NAMESPACE={} OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 \
             SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.77.0.9 SLURM_PROCID=7",
            home.job()
        );
        home.start(&variables, &format!("--hostfile hosts {flags}"), script)
    };
    let workers = "RANK=2 LOCAL_RANK=0 sleep 1 & RANK=3 LOCAL_RANK=1 sleep 1; wait";
    let workers = workers.replace("sleep 1", "sh -c 'until [ -e noted ]; do sleep .05; done'");
    let mut tasks = [
        start(0, "--name a --ranks-per-task 2", HOLD),
        start(1, "--name C.example", &workers),
    ];
    tasks[0].line();
    let run = &home.runs()[0];
    eventually("the workers to be noted", || {
        let both = ["c/ranks/2.json", "c/ranks/3.json"].map(|note| run.join(note).exists());
        (both == [true; 2]).then_some(())
    });
    fs::write(home.path().join("noted"), "").unwrap();
    end_quietly(&mut tasks);
    assert_eq!(ranks(run), "0@a 1@a 2@c 3@c");
    let sizes = Vec::from_iter(notes(run).iter().map(|note| note["world_size"].as_u64()));
    assert_eq!(sizes, [Some(4), Some(4), None, None]);
}

#[test]
fn the_commands_end_is_passed_on() {
    let home = Home::new();
    let run = |words: &[&str]| finish(home.exec("", NO_CLOCK).args(words));
    assert_eq!(run(&["sh", "-c", "exit 42"]).code, Some(42));
    assert_eq!(
        run(&["printf", "%s|", "--help", "a b"]).stdout,
        "--help|a b|"
    );
    assert_eq!(run(&["./missing"]).code, Some(127));
    assert_eq!(run(&["/"]).code, Some(126));
    let mut killed = home.start("", NO_CLOCK, "kill -KILL $$");
    assert_eq!(killed.status().signal(), Some(Signal::KILL.as_raw()));
    let usage = |flags| finish(home.exec("", flags).arg("true")).code;
    for flags in ["--hosts g[5-1]", "--hosts a=", "--job ../x", "--timeout 2h"] {
        assert_eq!(usage(flags), Some(2), "{flags}");
    }
    assert_eq!(run(&[]).code, Some(2));
}

#[test]
fn signals_reach_the_command() {
    let home = Home::new();
    let script = "trap 'echo usr1' USR1; trap 'exit 7' TERM; echo $$; while :; do sleep .05; done";
    let mut task = home.start("", NO_CLOCK, script);
    task.line();
    task.signal(Signal::USR1);
    assert_eq!(task.line(), "usr1");
    task.signal(Signal::TERM);
    assert_eq!(task.status().code(), Some(7));

    let mut task = home.start("", NO_CLOCK, script);
    let command = task.line().parse().unwrap();
    task.signal(Signal::KILL);
    eventually("the command to die", || (!is_alive(command)).then_some(()));
}

#[test]
fn a_failed_task_does_not_wait_for_hosts_that_wait_for_it() {
    let home = Home::new();
    let [mut a, mut b] = home.start_two("", r#"echo "$UNISONO_RUN_DIR"; read -r _"#);
    let (root, run_dir) = (a.line(), b.line());
    a.release();
    assert_eq!(a.status().code(), Some(1));
    // Nothing kills the host agent here, so the clock stays.
    assert_eq!(status_in(&root)["timeline"], timeline(&run_dir));
    b.signal(Signal::TERM);
    assert_eq!(b.status().signal(), Some(Signal::TERM.as_raw()));
    eventually("the root to go", || {
        (!Path::new(&root).exists()).then_some(())
    });
}

#[test]
fn a_missing_host_warns_and_ends_the_job_only_if_asked() {
    let home = Home::new();
    let run = |flags: &str| {
        let flags = format!("{TWO_HOSTS} --timeout 200ms {flags}");
        finish(home.exec("", &flags).args(["echo", "ran"]))
    };
    for (flags, word) in [
        ("--name a", "b did not join"),
        ("--name c", "no host is called"),
        ("--name b --key-file missing", "missing"),
        ("--name b", "TCP ports"),
    ] {
        let outcome = run(flags).succeeded();
        let warned = outcome.stderr.starts_with("unisono: warning: no clock: ");
        assert!(warned && outcome.stderr.contains(word), "{outcome:#?}");
        assert_eq!(outcome.stdout, "ran\n");
        run(&format!("{flags} --require-clock")).refused(&["not started", word]);
    }

    // The hosts find each other although another program has their first choice of port.
    let warning = run("--name b").stderr;
    let port = warning.split(['[', ',']).find_map(|word| word.parse().ok());
    let _other = TcpListener::bind(("127.77.0.1", port.unwrap())).unwrap();
    end_quietly(&mut home.start_two("", "true"));
}

#[test]
fn the_hosts_that_came_get_a_clock() {
    let home = Home::new();
    let mut tasks = home.start_two("--hosts c=127.77.0.3 --timeout 4s", HOLD);
    let [a, b] = tasks.each_mut().map(Task::line);
    for run_dir in [&a, &b] {
        unisono(home.path(), &["wait", "--run-dir", run_dir]).succeeded();
    }
    assert_eq!(timeline(&a), timeline(&b));
    assert!(tasks[0].stderr().contains("c did not join within 4s"));
}

#[test]
fn the_key_is_private_and_must_be_the_same() {
    let home = Home::new();
    let keys = ["1", "2"].map(|digit| digit.repeat(64));
    let start = |key: &str, flags: &str| {
        let flags = format!("{TWO_HOSTS} --rank 0 {flags}");
        home.start(&format!("UNISONO_KEY={key}"), &flags, HOLD)
    };
    let mut a = start(&keys[0], "--name a");
    let mut stranger = start(&keys[1], "--name b --timeout 3s");
    stranger.release();
    assert!(stranger.status().success());
    assert!(stranger.stderr().contains("a has another key"));
    let mut b = start(&keys[0], "--name b");
    let run_dir = PathBuf::from(a.line());
    let job_key = fs::read_to_string(run_dir.with_file_name("job.key")).unwrap();
    for pid in a.agent_and_daemon() {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        assert!(!line.contains(&keys[0]) && !line.contains(job_key.trim()));
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&run_dir.with_file_name("job.key")), 0o600);
    end_quietly([&mut a, &mut b]);
    let variables = finish(
        home.exec(&format!("UNISONO_KEY={}", keys[0]), "")
            .arg("env"),
    );
    let variables = variables.succeeded().stdout;
    assert!(variables.contains("PATH=") && !variables.contains(&keys[0]));

    let made = home.path().join(".local/state/unisono/exec.key");
    assert!(!made.exists());
    end_quietly([&mut home.start("", "", "true")]);
    assert_eq!(mode(&made), 0o600);
}

#[test]
fn the_clock_outlives_signals_meant_for_the_job() {
    let home = Home::new();
    let service = "NOTIFY_SOCKET=absent WATCHDOG_USEC=1000 WATCHDOG_PID=1";
    let mut task = home.start(service, "--require-clock", HOLD);
    let run_dir = task.line();
    let (first, [agent, daemon]) = (timeline(&run_dir), task.agent_and_daemon());
    let variables = fs::read_to_string(format!("/proc/{daemon}/environ")).unwrap();
    assert!(!variables.contains("NOTIFY_") && !variables.contains("WATCHDOG_"));
    let config = fs::read_to_string(Path::new(&run_dir).with_file_name("job.toml")).unwrap();
    assert!(config.contains(r#"retention = "10years""#));
    for each in [Signal::USR1, Signal::INT, Signal::HUP, Signal::TERM] {
        signal(agent, each);
        signal(daemon, each);
    }
    // A restart would leave a gap in the history.
    let signaled = realtime_ns();
    std::thread::sleep(SECOND / 2);
    assert_covers(&entries(&home.runs()[0])[0], signaled);
    assert_eq!(task.agent_and_daemon()[1], daemon);

    signal(daemon, Signal::KILL);
    eventually("another daemon to serve", || {
        let status = unisono(home.path(), &["status", "--run-dir", &run_dir]);
        (task.agent_and_daemon()[1] != daemon && status.code == Some(0)).then_some(())
    });
    assert_eq!(timeline(&run_dir), first);

    let [_, daemon] = task.agent_and_daemon();
    signal(agent, Signal::KILL);
    assert_eq!(task.status().code(), Some(1));
    assert!(task.stderr().contains("the clock was lost"));
    eventually("the daemon to stop", || (!is_alive(daemon)).then_some(()));
    finish(home.exec("", "").arg("true")).succeeded();
    assert!(!Path::new(&run_dir).exists());
}

#[test]
fn a_daemon_that_cannot_start_says_why_at_once() {
    let home = Home::new();
    let flags = "--device absent0 --timeout 1h --require-clock";
    finish(home.exec("", flags).arg("true")).refused(&["absent0", "daemon.log"]);
}

#[test]
fn running_daemons_are_used_if_every_host_has_one() {
    let (home, cluster) = (Home::new(), Cluster::new(Network::Loopback, 2).started());
    let run_dir = |place: usize| cluster.hosts[place].run_dir().display().to_string();
    let start = |rank, flags: &str, run_dir: &str| {
        let flags = format!(
            "{TWO_HOSTS} --name {} --rank {rank} {flags}",
            ["a", "b"][rank]
        );
        home.start(&format!("UNISONO_RUN_DIR={run_dir}"), &flags, HOLD)
    };
    let mut tasks = [0, 1].map(|rank| start(rank, "", &run_dir(rank)));
    assert_eq!(tasks.each_mut().map(Task::line), [0, 1].map(run_dir));
    let ended = cluster.hosts[1].skew.system_ns();
    end_quietly(&mut tasks);
    let run = &home.runs()[0];
    assert_eq!(ranks(run), "0@h0 1@h1");
    for (note, host) in notes(run).iter().zip(&cluster.hosts) {
        assert_eq!(note["history"], host.state_dir().to_str().unwrap());
        assert!(host.try_status().is_some(), "{} was stopped", host.name);
    }
    assert_covers(&run.join("b"), ended);

    let mut named = start(1, &format!("--run-dir {}", run_dir(1)), "absent");
    assert_eq!(named.line(), run_dir(1));
    end_quietly([&mut named]);

    let mut tasks = [start(0, "", &run_dir(0)), start(1, "", "absent")];
    let [a, b] = tasks.each_mut().map(|task| timeline(&task.line()));
    assert!(a == b && a != timeline(&run_dir(0)));
    end_quietly(&mut tasks);
}
