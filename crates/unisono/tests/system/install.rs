//! `cargo install` from a git URL.

use std::fs;
use std::path::Path;
use std::process::Command;

use unisono_testkit::checkout;
use unisono_testkit::command::{finish, succeed};

/// Commits the source tree as it stands. The same tree gives the same commit, which cargo has built.
fn snapshot(repository: &Path) {
    let _ = fs::remove_dir_all(repository);
    for args in [&["init"][..], &["add", "--all"], &["commit", "-mSnapshot"]] {
        let mut git = Command::new("git");
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@localhost")
                .env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        succeed(
            git.args(args)
                .current_dir(checkout())
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_DIR", repository)
                .env("GIT_WORK_TREE", checkout()),
        );
    }
}

#[test]
#[ignore = "needs git, and builds the program again"]
fn the_installed_program_runs_anywhere() {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (repository, root) = (scratch.join("install.git"), tempfile::tempdir().unwrap());
    snapshot(&repository);
    // Sharing only the build directory reuses the dependencies, and leaves the program under test alone.
    succeed(
        Command::new(env!("CARGO"))
            .args(["install", "--locked", "--debug", "unisono", "--git"])
            .arg(format!("file://{}", repository.display()))
            .args([Path::new("--root"), root.path()])
            .args([Path::new("--target-dir"), &scratch.join("install")])
            .env("CARGO_BUILD_BUILD_DIR", scratch.parent().unwrap())
            .current_dir(root.path()),
    );

    let program = root.path().join("bin/unisono");
    let libraries = succeed(Command::new("ldd").arg(&program));
    assert!(libraries.contains("libc."), "{libraries}");
    assert!(!libraries.contains("libib"), "{libraries}");
    let mut demo = Command::new(program);
    demo.args(["demo", "--seconds=1"]).env_clear();
    let table = finish(demo.current_dir(root.path())).succeeded().stdout;
    assert!(table.contains("Every interval held"), "{table}");
}
