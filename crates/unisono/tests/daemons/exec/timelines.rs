//! A job has one timeline, or no clock.

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::job::{HOLD, Home, TWO_HOSTS, end_quietly, slurm};
use unisono_testkit::network::Network;
use unisono_testkit::program;

use super::timeline;

#[test]
fn a_host_that_finds_no_other_does_not_use_its_own_daemon() {
    let (home, cluster) = (Home::new(), Cluster::new(Network::Loopback, 1).started());
    let variables = format!("UNISONO_RUN_DIR={}", cluster.hosts[0].run_dir().display());
    let run = |flags| {
        let flags = format!("{TWO_HOSTS} --name b --timeout 200ms {flags}");
        finish(home.exec(&variables, &flags).args([program(), "now"]))
    };
    run("--require-clock").refused(&["not started", "did not take this host in"]);
    let outcome = run("");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(1), ""));
    assert!(outcome.stderr.contains("warning: no clock"), "{outcome:#?}");
}

#[test]
fn the_flags_hosts_beat_a_launcher_that_knows_only_its_own() {
    let home = Home::new();
    let step = |step| slurm(&home.job(), 1, 0).replace("STEP_ID=0", &format!("STEP_ID={step}"));
    let mpirun = |number| {
        format!(
            "PMIX_NAMESPACE={number} OMPI_MCA_orte_hnp_uri={number} OMPI_COMM_WORLD_RANK=0 \
             OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_LOCAL_SIZE=1"
        )
    };
    for variables in [[0, 1].map(step), [0, 1].map(mpirun)] {
        let mut tasks = [0, 1].map(|place| {
            let flags = format!("{TWO_HOSTS} --require-clock --name {}", ["a", "b"][place]);
            home.start(&variables[place], &flags, HOLD)
        });
        let [a, b] = tasks.each_mut().map(|task| timeline(&task.line()));
        assert_eq!(a, b);
        end_quietly(&mut tasks);
    }
}

#[test]
fn a_task_of_a_job_with_unknown_hosts_starts_no_timeline_of_its_own() {
    let home = Home::new();
    for variables in [
        "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2",
        "RANK=2 WORLD_SIZE=4",
    ] {
        let outcome = finish(home.exec(variables, "--require-clock").arg("true"));
        outcome.refused(&["does not say which hosts", "--hostfile"]);
        finish(home.exec(variables, "").arg("true")).succeeded();
    }
    for run in home.runs() {
        let note = &super::notes(&run)[0];
        assert_eq!([&note["rank"], &note["world_size"]], [2, 4]);
    }
    assert_eq!(home.runs().len(), 2);

    let local = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1";
    end_quietly([&mut home.start(local, "--require-clock", "true")]);
}
