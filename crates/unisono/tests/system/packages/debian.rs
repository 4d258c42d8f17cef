//! The Debian package. packaging/test-service runs it under systemd, which takes too long for here.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use unisono_testkit::build::c_library;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, succeed};
use unisono_testkit::network::Network;
use unisono_testkit::{checkout, program};

/// Packages the program under test, once.
fn package() -> &'static Path {
    static PACKAGE: OnceLock<PathBuf> = OnceLock::new();
    PACKAGE.get_or_init(|| {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let library = c_library();
        let built = tempfile::tempdir().unwrap();
        for file in [Path::new(program()), &library, &library.with_extension("a")] {
            symlink(file, built.path().join(file.file_name().unwrap())).unwrap();
        }
        let path = succeed(
            Command::new(checkout().join("scripts/build-deb"))
                .args([Path::new("--from"), built.path()])
                .args([Path::new("--out"), &scratch.join("debian")])
                .env("DPKG_DEB_COMPRESSOR_TYPE", "none"),
        );
        path.trim_end().into()
    })
}

/// A new root directory with nothing but the package in it.
fn installed() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    // With /run hidden, the package's scripts cannot reach this machine's systemd.
    let script = r#"mount -n -t tmpfs tmpfs /run
        mkdir -p "$1/var/lib/dpkg"
        dpkg --root="$1" --log=/dev/null --force-script-chrootless,depends,unsafe-io --install "$2""#;
    succeed(with_own_mounts(script).args([root.path(), package()]));
    root
}

fn with_own_mounts(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]);
    command
}

#[test]
#[ignore = "needs root, debhelper, systemd, pkg-config and g++"]
fn its_examples_compile_and_read_its_daemon() {
    let root = installed();
    let usr = root.path().join("usr");
    let machine = succeed(Command::new("cc").arg("-print-multiarch"));
    let libraries = usr.join("lib").join(machine.trim());
    let flags = succeed(
        Command::new("pkg-config")
            .args(["--cflags", "--libs"])
            .arg(concat!("unisono = ", env!("CARGO_PKG_VERSION")))
            .env("PKG_CONFIG_SYSROOT_DIR", root.path())
            .env("PKG_CONFIG_LIBDIR", libraries.join("pkgconfig")),
    );
    let mut cluster = Cluster::new(Network::Loopback, 1);
    cluster.hosts[0].program = usr.join("bin/unisono");
    let cluster = cluster.started();
    let clock = cluster.hosts[0].clock();

    let run = |compiler, standard, source| {
        let program = root.path().join("example");
        succeed(
            Command::new(compiler)
                .args([standard, "-Wall", "-Wextra", "-pedantic", "-Werror", "-o"])
                .args([
                    &program,
                    &usr.join("share/doc/unisono/examples").join(source),
                ])
                .args(flags.split_whitespace()),
        );
        let mut example = Command::new(program);
        example.env("LD_LIBRARY_PATH", &libraries);
        let missing = finish(example.env("UNISONO_RUN_DIR", root.path()));
        assert!(missing.code == Some(1) && missing.stderr.contains("no clock page"));
        let before = clock.now().unwrap();
        example.env("UNISONO_RUN_DIR", cluster.hosts[0].run_dir());
        let text = finish(&mut example).succeeded().stdout;
        let numbers = text.split_whitespace().map(|word| word.parse().unwrap());
        (
            before,
            Vec::<i128>::from_iter(numbers),
            clock.now().unwrap(),
        )
    };
    let (before, now, after) = run("cc", "-std=c99", "now.c");
    assert!(now[..3].is_sorted() && now[3] == before.timeline.into());
    assert!((before.estimate_ns.into()..after.estimate_ns.into()).contains(&now[1]));
    let (before, commit, after) = run("g++", "-std=c++11", "commit.cpp");
    assert!((before.estimate_ns.into()..after.earliest_ns.into()).contains(&commit[0]));
}

#[test]
#[ignore = "needs root, debhelper and systemd"]
fn debians_tools_accept_it() {
    let root = installed();
    let users = fs::read_to_string(root.path().join("etc/passwd")).unwrap();
    assert!(users.starts_with("unisono:"), "{users}");
    let wanted = root
        .path()
        .join("etc/systemd/system/multi-user.target.wants");
    assert!(wanted.join("unisono.service").is_symlink());

    // The units name the program and its man pages, so the check sees the package laid over /usr.
    let script = r#"mount -n -t overlay -o "lowerdir=$1/usr:/usr" overlay /usr
        systemd-analyze verify "$1"/lib/systemd/system/*.service"#;
    let verdict = finish(with_own_mounts(script).arg(root.path())).succeeded();
    // A misspelled setting draws only a warning.
    assert!(!verdict.stderr.contains("unisono"), "{verdict:#?}");

    succeed(
        Command::new("apt-get")
            .args(["install", "--simulate", "--no-install-recommends"])
            .arg(package()),
    );
    let share = root.path().join("usr/share");
    let completions = share.join("bash-completion/completions/unisono");
    let script = r#". "$1"; COMP_WORDS=(unisono run --con) COMP_CWORD=2
        _unisono unisono --con run; echo "${COMPREPLY[@]}""#;
    let mut complete = Command::new("bash");
    complete.args(["-c", script, "bash"]).arg(completions);
    assert_eq!(succeed(&mut complete), "--config\n");
    assert!(fs::exists(share.join("zsh/vendor-completions/_unisono")).unwrap());
}
