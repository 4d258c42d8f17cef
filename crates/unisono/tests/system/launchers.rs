//! `unisono exec` under real launchers, on hosts in namespaces. Each host's clock is a second
//! ahead of the last one's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use unisono_testkit::command::finish;
use unisono_testkit::{program, rig};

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
        let outcome = finish(
            Command::new(rig(rig_name))
                .args(["3", "bash", "-euc", script])
                .current_dir(self.0.path())
                .env("HOME", self.0.path())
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
        echo left: $(srun -N3 sh -c 'ls /dev/shm/unisono-jobs-*')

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
