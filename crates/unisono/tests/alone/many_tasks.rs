//! Thousands of tasks on one host.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use unisono_testkit::command::finish;
use unisono_testkit::job::{Home, entries};
use unisono_testkit::program;

#[test]
#[ignore = "needs every core"]
fn tasks_share_one_clock_whatever_their_soft_limit_of_files() {
    let home = Home::new();
    let run = |limit: &str, count: u32| {
        let script = format!(
            r#"ulimit {limit} 1024; export PMI_SIZE=2048 MPI_LOCALNRANKS=2048
            for rank in $(seq 0 {}); do
                PMI_RANK=$rank "$0" exec --require-clock --transport udp --timeout 2min -- printenv UNISONO_RUN_DIR >>found &
            done; wait"#,
            count - 1
        );
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &script, program()])
            .current_dir(home.path());
        finish(
            shell
                .env("HOME", home.path())
                .env("UNISONO_RUN_DIR", "absent"),
        )
        .succeeded()
        .stderr
    };
    assert!(run("-n", 1).contains("raise `ulimit -Hn`"));
    assert_eq!(run("-Sn", 2048), "");
    let found = fs::read_to_string(home.path().join("found")).unwrap();
    assert_eq!(
        (
            found.lines().count(),
            HashSet::<_>::from_iter(found.lines()).len()
        ),
        (2048, 1)
    );
    assert_eq!(
        entries(&entries(&home.runs()[0])[0].join("ranks")).len(),
        2048
    );
}
