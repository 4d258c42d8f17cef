//! `unisono exec` under real launchers, on hosts in namespaces. Each host's clock is a second
//! ahead of the last one's.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use unisono_testkit::command::finish;
use unisono_testkit::{input, program, rig};

/// Runs its arguments under `unisono exec`, with a clock that is wrong by the host's number.
const EXEC: &str = r#"#!/bin/sh
exec ./unisono exec --require-clock --skew-offset="$(hostname | tr -dc 0-9)s" "$@"
"#;
/// The last host outlasts the others by more than it takes to go into holdover.
const LAST_HOST_REPORTS: &str = r#"#!/bin/sh
[ "$(hostname)" = node3 ] || exit 0
sleep 3
for _ in $(seq 300); do
    ./unisono status --json >"$1" && grep -q '"state":"synced"' "$1" && exit
    sleep 0.1
done
exit 1
"#;

/// The home and working directory of a user, on all hosts.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let open = |mode| Permissions::from_mode(mode);
        fs::set_permissions(directory.path(), open(0o777)).unwrap();
        // The build directory may be closed to that user.
        fs::copy(program(), directory.path().join("unisono")).unwrap();
        for (name, script) in [("exec", EXEC), ("report", LAST_HOST_REPORTS)] {
            fs::write(directory.path().join(name), script).unwrap();
            fs::set_permissions(directory.path().join(name), open(0o755)).unwrap();
        }
        Self(directory)
    }

    /// Runs a script on the head node of three hosts, and gives its output.
    #[track_caller]
    fn run(&self, rig_name: &str, script: &str) -> String {
        self.run_with(rig_name, &[], script)
    }

    #[track_caller]
    fn run_with(&self, rig_name: &str, variables: &[(&str, &str)], script: &str) -> String {
        let outcome = finish(
            Command::new(rig(rig_name))
                .args(["3", "bash", "-euc", script])
                .current_dir(self.0.path())
                .env("HOME", self.0.path())
                .envs(variables.iter().copied())
                .env_remove("XDG_STATE_HOME"),
        );
        assert!(!outcome.stderr.contains("unisono: "), "{outcome:#?}");
        outcome.succeeded().stdout
    }

    /// What `report` wrote. Its clock is two seconds ahead of the root's.
    #[track_caller]
    fn reported_timeline(&self, file: &str) -> u64 {
        let status: Value =
            serde_json::from_slice(&fs::read(self.0.path().join(file)).unwrap()).unwrap();
        let offset_ns = status["system_offset_ns"].as_i64().unwrap();
        // The last host is a second ahead of the median.
        assert!((offset_ns - 1_000_000_000).abs() < 20_000_000, "{status}");
        status["timeline"].as_u64().unwrap()
    }
}

#[test]
#[ignore = "needs root, Slurm and MUNGE"]
fn slurm_runs_jobs_side_by_side_and_signals_them() {
    let home = Home::new();
    let output = home.run(
        "slurm-run",
        r#"
        srun -N3 -n4 ./exec --state-dir one -- ./report one.json &
        srun -N3 ./exec --state-dir two -- ./report two.json
        wait $!
        (cd one/slurm-* && echo */ranks/*)
        echo left: $(srun -N3 sh -c 'ls /dev/shm')

        # Slurm sends this signal to the host agents and the daemons too.
        srun -N3 -J signaled ./exec -- sh -c '
            trap "./unisono status >/dev/null && exit 5" USR1
            touch $(hostname).ready
            while :; do sleep 0.1; done' &
        until [ -e node1.ready ] && [ -e node2.ready ] && [ -e node3.ready ]; do sleep 0.1; done
        scancel --signal=USR1 --name=signaled
        wait $! || echo signaled: $?

        srun -N3 --kill-on-bad-exit ./exec -- sh -c '[ $SLURM_PROCID != 1 ] || exit 9; sleep 1000' ||
            echo ended
        "#,
    );
    assert_eq!(
        output,
        "node1/ranks/0.json node1/ranks/1.json node2/ranks/2.json node3/ranks/3.json\n\
         left:\nsignaled: 5\nended\n"
    );
    assert_ne!(
        home.reported_timeline("one.json"),
        home.reported_timeline("two.json")
    );
}

#[test]
#[ignore = "needs root and Open MPI"]
fn mpirun_runs_a_job_on_hosts_that_share_no_key_file() {
    let home = Home::new();
    let output = home.run(
        "hosts-run",
        r#"
        printf 'node1 slots=2\nnode2 slots=1\nnode3 slots=1\n' >hosts
        export UNISONO_KEY=$(od -An -N32 -vtx1 /dev/urandom | tr -d ' \n')
        launch() {
            mpirun --allow-run-as-root --mca plm_rsh_agent on-host --bind-to none --hostfile hosts \
                -x UNISONO_KEY -np "$1" ./exec --hostfile hosts "${@:2}"
        }
        launch 4 -- ./report status.json
        (cd clocks/mpi-* && echo */ranks/*)
        # This leaves node3 idle.
        launch 3 -- sh -c '[ $OMPI_COMM_WORLD_RANK != 2 ] || exit 9; sleep 1000' || echo failed: $?
        "#,
    );
    assert_eq!(
        output,
        "node1/ranks/0.json node1/ranks/1.json node2/ranks/2.json node3/ranks/3.json\nfailed: 9\n"
    );
    home.reported_timeline("status.json");
    assert!(!home.0.path().join(".local").exists());
}

/// For scripts in which every task runs `./unisono now --json`.
#[track_caller]
fn assert_timelines(output: &str, tasks: usize, timelines: usize) {
    let read = |line| {
        serde_json::from_str::<Value>(line).unwrap()["timeline"]
            .as_u64()
            .unwrap()
    };
    let found = Vec::from_iter(output.lines().map(read));
    assert_eq!(
        (found.len(), HashSet::<_>::from_iter(&found).len()),
        (tasks, timelines),
        "{output}"
    );
}

#[test]
#[ignore = "needs root and MPICH"]
fn mpich_runs_jobs_side_by_side_and_inside_pbs() {
    let home = Home::new();
    let output = home.run(
        "hosts-run",
        r#"
        printf 'node1:2\nnode2:1\nnode3:1\n' >hosts
        printf '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec on-host "$@"\n' >ssh
        chmod +x ssh
        launch="mpiexec.hydra -launcher ssh -launcher-exec ./ssh -rmk user -f hosts -n 4"
        $launch ./exec --hostfile hosts -- sh -c './unisono now --json >>one; ./report status.json' &
        $launch ./exec --hostfile hosts -- ./unisono now --json >two
        wait $!
        for run in clocks/*; do (cd $run && echo */ranks/*); done

        # Only the first host has the scheduler's file.
        on-host node1 "cp hosts /dev/shm/nodes
            PBS_JOBID=7.head PBS_NODEFILE=/dev/shm/nodes $launch ./exec -- ./unisono now --json" >three
        (cd clocks/pbs-7.head-* && echo */ranks/*)
        "#,
    );
    let ranks = "node1/ranks/0.json node1/ranks/1.json node2/ranks/2.json node3/ranks/3.json\n";
    assert_eq!(output, ranks.repeat(3));
    home.reported_timeline("status.json");
    let jobs =
        ["one", "two", "three"].map(|it| fs::read_to_string(home.0.path().join(it)).unwrap());
    jobs.iter().for_each(|it| assert_timelines(it, 4, 1));
    assert_timelines(&jobs.concat(), 12, 3);
}

#[test]
#[ignore = "needs root, Slurm and MUNGE"]
fn slurms_names_for_nodes_need_not_resolve() {
    let script = "srun -N3 ./exec -- ./unisono now --json; test -d clocks/*/pool-3";
    assert_timelines(
        &Home::new().run_with("slurm-run", &[("RIG_NODES", "pool-")], script),
        3,
        1,
    );
}

/// Defines `task HOST RANK COUNT WRAPPER`, which starts a task of a Slurm step of three hosts
/// with COUNT tasks each, and `finish`, which waits for all. A task fails if its daemon must look up names.
const TASKS: &str = r#"
    echo 'grep -q node3=10.77.0.3: $UNISONO_RUN_DIR/../job.toml && ./unisono status >/dev/null && ./unisono now --json' >check
    task() {
        on-host node$1 "export SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NODELIST='node[1-3]' SLURM_NODEID=$(($1 - 1)) \
            SLURM_STEP_NUM_TASKS=$((3 * $3)) SLURM_STEP_TASKS_PER_NODE='$3(x3)' SLURM_PROCID=$2
            $4 ./exec -- sh check" &
        tasks="${tasks:-} $!"
    }
    finish() { for task in $tasks; do wait $task; done; tasks=; }
"#;

#[test]
#[ignore = "needs root"]
fn hosts_keep_time_over_the_addresses_on_which_they_met() {
    for name in ["loopback-first", "docker0", "only-first"] {
        let file = input(&format!("hosts/etc-hosts.{name}"));
        let script = format!(
            "{TASKS}
            cat {} >/run/rig/hosts
            for host in 1 2 3; do
                on-host node$host 'ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0'
                task $host $((host - 1)) 1 ''
            done
            finish",
            file.display()
        );
        assert_timelines(&Home::new().run("hosts-run", &script), 3, 1);
    }
}

#[test]
#[ignore = "needs root and Python"]
fn a_slow_name_server_leaves_no_host_without_a_clock() {
    let script = format!(
        r#"{TASKS}
        echo 127.0.0.1 localhost >/run/rig/hosts
        echo nameserver 127.0.0.1 >resolv.conf
        for host in 1 2 3; do
            on-host node$host "mount --bind resolv.conf /etc/resolv.conf"
            read -r < <(on-host node$host "python3 {} 4.5" 2>/dev/null)
        done
        for host in 1 2 3; do task $host $((host - 1)) 1 ''; done
        finish"#,
        rig("slow_dns.py").display()
    );
    assert_timelines(&Home::new().run("hosts-run", &script), 3, 1);
}

#[test]
#[ignore = "needs root"]
fn tasks_in_containers_with_a_private_dev_shm_share_their_hosts_clock() {
    let script = format!(
        r#"{TASKS}
        printf '#!/bin/sh\nmount -t tmpfs shm /dev/shm && "$@"\n' >contain
        for rank in 0 1 2 3 4 5; do
            task $((rank / 2 + 1)) $rank 2 'unshare -Urmpf --mount-proc sh contain'
        done
        finish"#
    );
    assert_timelines(&Home::new().run("hosts-run", &script), 6, 1);
}

#[test]
#[ignore = "needs root"]
fn two_users_who_are_each_root_in_a_container_get_clocks_of_their_own() {
    let script = r#"
        for user in 41001 41002; do
            mkdir $user && chown $user $user
            on-host node1 "cd $user; HOME=\$PWD setpriv --reuid $user --regid $user --clear-groups unshare -Ur \
                ../unisono exec --require-clock --job same -- sh -c '
                    ../unisono now --json; touch ready
                    until [ -e ../41001/ready ] && [ -e ../41002/ready ]; do sleep 0.1; done'" &
        done
        wait"#;
    assert_timelines(&Home::new().run("hosts-run", script), 2, 2);
}
