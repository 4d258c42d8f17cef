//! Jobs whose hosts have machines' names, process ids and disks of their own.

use std::fs;
use std::process::Command;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::job::{Home, end_quietly, slurm};
use unisono_testkit::network::Network;

const AHEAD_MS: [i64; 2] = [0, 250];

/// Runs two Slurm tasks on machines with these names, in which the same ids are given out.
fn run_on(home: &Home, machines: [&str; 2], script: impl Fn(usize, i64) -> String) {
    let start = |rank: usize| {
        let name = r#"hostname "$0" && "$@""#;
        let wrapper = [
            "unshare",
            "-upf",
            "--mount-proc",
            "sh",
            "-c",
            name,
            machines[rank],
        ];
        let flags = format!(
            "--state-dir clocks/{rank} --skew-offset={}ms",
            AHEAD_MS[rank]
        );
        let variables = slurm(&home.job(), 2, rank);
        home.start_under(&wrapper, &variables, &flags, &script(rank, AHEAD_MS[rank]))
    };
    end_quietly(&mut [0, 1].map(start));
}

#[test]
#[ignore = "needs root"]
fn machines_of_one_name_do_not_share_a_history() {
    let home = Home::new();
    run_on(&home, ["worker"; 2], |rank, ahead_ms| {
        let spawned = format!("sh rank spawned{rank} {} 4 {ahead_ms} worker", 2 * rank);
        format!("{spawned} & sh rank r{rank} {rank} 2 {ahead_ms} worker; wait")
    });
    assert_eq!(home.shifts_ms("--history clocks r0 r1"), [0, -250]);
    assert_eq!(home.shifts_ms("--history clocks/0 r0"), [0]);
    (home.align("--history clocks/0 --host 1=worker r1")).refused(&["no history", "--history"]);
    for traces in ["r0 r1", "spawned1"] {
        (home.align(&format!("--history clocks/0 {traces}"))).refused(&["no history", "--history"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_host_that_has_anothers_machines_name_does_not_get_its_trace() {
    let (home, machines) = (Home::new(), ["127.77.0.2", "127.77.0.1"]);
    run_on(&home, machines, |rank, ahead_ms| {
        format!("sh rank r{rank} {} 4 {ahead_ms} $(hostname)", 2 * rank)
    });
    assert_eq!(home.shifts_ms("--history clocks r0 r1"), [0, -250]);
}

#[test]
#[ignore = "needs root"]
fn a_permanent_clusters_traces_go_by_their_machines_unless_those_share_a_name() {
    for machines in [["gpu1", "gpu2"], ["worker", "worker"]] {
        let (home, mut cluster) = (Home::new(), Cluster::new(Network::Loopback, 2));
        for (host, (machine, ahead_ms)) in
            cluster.hosts.iter_mut().zip(machines.iter().zip(AHEAD_MS))
        {
            let wrapper = [
                "unshare",
                "-u",
                "sh",
                "-c",
                r#"hostname "$0" && exec "$@""#,
                machine,
            ];
            host.wrapper = wrapper.map(String::from).into();
            (host.skew.offset_ns, host.skew.ppm) = (ahead_ms * 1_000_000, 0.0);
        }
        let cluster = cluster.started();
        let words = ["rank", "t", "1", "2", "250", machines[1]];
        finish(Command::new("sh").args(words).current_dir(home.path())).succeeded();
        let with =
            |host: usize| format!("--history {} t", cluster.hosts[host].state_dir().display());
        home.align(&with(0))
            .refused(&[machines[1], "--host 1=NAME"]);
        let flag = if machines[0] == machines[1] {
            "--host 1=h1 "
        } else {
            ""
        };
        assert_eq!(home.shifts_ms(&format!("{flag}{}", with(1))), [-250]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_rank_in_a_container_of_its_own_is_known_by_its_process() {
    let home = Home::new();
    run_on(&home, ["gpu1", "gpu2"], |rank, ahead_ms| {
        format!("unshare -upf sh -c 'hostname box; sh rank r{rank} {rank} 2 {ahead_ms} box; true'")
    });
    assert_eq!(home.shifts_ms("--history clocks r0 r1"), [0, -250]);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_a_warning_or_a_failure() {
    let run = |flags: &str| {
        let home = Home::new();
        fs::create_dir(home.path().join("clocks")).unwrap();
        let mount = r#"mount -t tmpfs -o size=64k none clocks && exec "$@""#;
        let wrapper = ["unshare", "--mount", "sh", "-c", mount, "sh"];
        // The history could still grow within the page that it has, so the script empties it first.
        let script = "sleep 1; for file in clocks/*/*/history/*; do : >$file; done
            cat /dev/zero >clocks/filler 2>/dev/null; sleep 2";
        let mut task = home.start_under(&wrapper, "", flags, script);
        (task.status().code(), task.stderr())
    };
    for (flags, code) in [("", 0), ("--require-clock", 1)] {
        let (status, message) = run(flags);
        assert_eq!(status, Some(code), "{message}");
        assert!(message.contains("No space left"), "{message}");
    }
}
