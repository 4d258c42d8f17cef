//! Jobs whose hosts come from a scheduler's variables, or that know only where to meet.

use std::fs;
use std::path::Path;

use unisono_testkit::command::{finish, unisono};
use unisono_testkit::job::{HOLD, Home, end_quietly, slurm};

use super::{ranks, timeline};

/// A name for loopback that `exec` cannot tell from another machine's.
const FIRST: &str = "0x7f000001";

/// Runs rank 0 on 127.77.0.1 and rank 1 on 127.77.0.2, expects one timeline, and gives the run's name and ranks.
#[track_caller]
fn run_two(home: &Home, variables: impl Fn(usize) -> String) -> (String, String) {
    let flags = |rank| format!("--require-clock --name 127.77.0.{}", rank + 1);
    let mut tasks = [0, 1].map(|rank| home.start(&variables(rank), &flags(rank), HOLD));
    let [one, other] = tasks.each_mut().map(|task| task.line());
    assert!(one != other && timeline(&one) == timeline(&other));
    end_quietly(&mut tasks);
    let [run] = home.runs().try_into().unwrap();
    (
        run.file_name().unwrap().to_str().unwrap().into(),
        ranks(&run),
    )
}

#[test]
fn mpi_finds_its_hosts_in_a_job_of_pbs_lsf_or_grid_engine() {
    for (label, scheduler, file) in [
        (
            "pbs-JOB.head-",
            "PBS_JOBID=JOB.head PBS_NODEFILE=nodes",
            "A\r\nA\r\nB\r\nB\r\nidle\r\n",
        ),
        (
            "lsf-JOB.3-",
            "LSB_JOBID=JOB LSB_JOBINDEX=3 LSB_DJOB_HOSTFILE=nodes",
            "A\nA\n",
        ),
        (
            "lsf-JOB-",
            "LSB_JOBID=JOB LSB_JOBINDEX=0 LSB_MCPU_HOSTS=A\t4\tB\t4",
            "",
        ),
        (
            "sge-JOB-",
            "JOB_ID=JOB SGE_TASK_ID=undefined PE_HOSTFILE=nodes",
            "A 4 all.q@A UNDEFINED\nB 4 all.q@B <NULL>\n",
        ),
    ] {
        let home = Home::new();
        fs::write(
            home.path().join("nodes"),
            file.replace('A', "127.77.0.1").replace('B', "127.77.0.2"),
        )
        .unwrap();
        let scheduler = scheduler
            .replace("=A\t4\tB", "=127.77.0.1\t4\t127.77.0.2")
            .replace("=JOB", &format!("={}", home.job()));
        let (name, ranks) = run_two(&home, |rank| {
            format!("{scheduler} PMI_RANK={rank} PMI_SIZE=2 MPI_LOCALNRANKS=1")
        });
        assert!(
            name.starts_with(&label.replace("JOB", &home.job())),
            "{name}"
        );
        assert_eq!(ranks, "0@127.77.0.1 1@127.77.0.2");
    }
}

#[test]
fn a_scheduler_may_start_the_tasks_itself_but_its_batch_script_is_alone() {
    let home = Home::new();
    fs::write(home.path().join("nodes"), "127.77.0.1\n127.77.0.2\n").unwrap();
    let pbs = format!("PBS_JOBID={} PBS_NODEFILE=nodes", home.job());
    run_two(&home, |node| {
        format!("{pbs} PBS_NODENUM={node} PBS_TASKNUM={}", node + 2)
    });
    end_quietly([&mut home.start(
        &format!("{pbs} PBS_NODENUM=0 PBS_TASKNUM=00000001"),
        "--require-clock",
        "true",
    )]);

    // Torque has the file only on the first host.
    let elsewhere = format!("{} PBS_NODENUM=1", pbs.replace("=nodes", "=absent"));
    finish(home.exec(&elsewhere, "--require-clock").arg("true")).refused(&["--hostfile"]);
}

#[test]
fn pods_meet_at_the_master_and_may_share_a_name() {
    for numbering in [
        "MASTER_ADDR=first WORLD_SIZE=3 RANK=",
        "MASTER_ADDR=first WORLD_SIZE=3 JOB_COMPLETION_INDEX=",
        "PET_MASTER_ADDR=first PET_NNODES=3 WORLD_SIZE=24 PET_NODE_RANK=",
        "PET_RDZV_ENDPOINT=first:29400 PET_NNODES=2:3 PET_NODE_RANK=",
    ] {
        let home = Home::new();
        let numbering = numbering.replace("first", FIRST);
        let start = |rank| {
            home.start(
                &format!("MASTER_PORT={} {numbering}{rank}", home.job()),
                "--require-clock --name pod",
                HOLD,
            )
        };
        let mut tasks = [2, 0, 1].map(start);
        let timelines = tasks.each_mut().map(|task| timeline(&task.line()));
        assert_eq!(timelines, [timelines[0]; 3]);
        end_quietly(&mut tasks);
        assert_eq!(ranks(&home.runs()[0]), "0@pod 1@pod-2 2@pod-3");
    }
}

#[test]
fn hosts_that_number_no_tasks_still_meet_or_get_no_clock() {
    for variables in [
        "MASTER_PORT=JOB MASTER_ADDR=FIRST WORLD_SIZE=2 NODE_RANK=",
        "PET_RDZV_ENDPOINT=FIRST:JOB PET_NNODES=2 UNUSED=",
    ] {
        let home = Home::new();
        let variables = variables
            .replace("FIRST", FIRST)
            .replace("JOB", &home.job());
        let start = |(node, name)| {
            home.start(
                &format!("{variables}{node}"),
                &format!("--require-clock --name {name}"),
                HOLD,
            )
        };
        let mut tasks = [(0, FIRST), (1, "other")].map(start);
        let [one, other] = tasks.each_mut().map(|task| timeline(&task.line()));
        assert_eq!(one, other);
        end_quietly(&mut tasks);
        assert_eq!(ranks(&home.runs()[0]), "");
    }
    finish(Home::new().exec("NNODES=2", "--require-clock").arg("true")).refused(&["--hostfile"]);
}

#[test]
fn torchruns_workers_meet_at_the_master() {
    let home = Home::new();
    let start = |rank: usize| {
        let variables = format!(
            "TORCHELASTIC_RUN_ID=none MASTER_ADDR={FIRST} MASTER_PORT={} WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 RANK={rank} GROUP_RANK={}",
            home.job(),
            rank / 2
        );
        home.start(
            &variables,
            &format!("--require-clock --name {}", ["a", "b"][rank / 2]),
            HOLD,
        )
    };
    let mut tasks = [3, 1, 2, 0].map(start);
    let timelines = tasks.each_mut().map(|task| timeline(&task.line()));
    assert_eq!(timelines, [timelines[0]; 4]);
    end_quietly(&mut tasks);
    assert_eq!(ranks(&home.runs()[0]), "0@a 1@a 2@b 3@b");
}

#[test]
fn a_daemon_starts_over_when_its_shared_memory_is_cleared() {
    let home = Home::new();
    let script = |rank, ahead_ms| format!("{HOLD}; sh rank r{rank} {rank} 2 {ahead_ms}");
    let mut tasks = [(0, 0), (1, 250)].map(|(rank, ahead_ms)| {
        let variables = slurm(&home.job(), 2, rank);
        home.start(
            &variables,
            &format!("--require-clock --skew-offset={ahead_ms}ms"),
            &script(rank, ahead_ms),
        )
    });
    let [_, run_dir] = tasks.each_mut().map(|task| task.line());
    let first = timeline(&run_dir);
    let _ = fs::remove_dir_all(Path::new(&run_dir).parent().unwrap());
    unisono(
        home.path(),
        &["wait", "--timeout", "30s", "--run-dir", &run_dir],
    )
    .succeeded();
    assert_eq!(timeline(&run_dir), first);
    end_quietly(&mut tasks);
    assert_eq!(home.shifts_ms("--history clocks r0 r1"), [0, -250]);
}

#[test]
fn a_host_says_so_if_some_of_its_tasks_did_not_find_it() {
    let home = Home::new();
    let variables = "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2";
    let outcome = finish(home.exec(variables, "--timeout 4s").arg("true")).succeeded();
    assert!(
        outcome.stderr.contains("only 1 of this host's 2 tasks"),
        "{outcome:#?}"
    );
}
