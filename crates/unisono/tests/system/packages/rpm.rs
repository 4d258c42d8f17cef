//! The RPM, of an archive with the program under test.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use unisono_testkit::build::c_library;
use unisono_testkit::command::succeed;
use unisono_testkit::{checkout, program};

#[test]
#[ignore = "needs root, rpm and pkg-config"]
fn it_installs_a_program_its_service_and_a_static_library() {
    let (work, library) = (tempfile::tempdir().unwrap(), c_library());
    for file in [Path::new(program()), &library, &library.with_extension("a")] {
        symlink(file, work.path().join(file.file_name().unwrap())).unwrap();
    }
    // Its scripts would act on this machine.
    let script = r#"DESTDIR=tree "$1/scripts/install" --prefix / --from .
        strip --strip-debug tree/bin/unisono tree/lib/libunisono.*
        archive=unisono-$2-$(uname -m)-linux.tar.gz
        tar -cf "$archive" -C tree .
        package=$("$1/scripts/build-rpm" "$archive")
        rpm --root "$PWD/root" --install --nodeps --noscripts "$package"
        export PKG_CONFIG_SYSROOT_DIR=root PKG_CONFIG_LIBDIR=root/usr/lib64/pkgconfig
        rm root/usr/lib64/libunisono.so
        cc root/usr/share/doc/unisono/examples/now.c $(pkg-config --static --cflags --libs unisono) -o now
        XDG_STATE_HOME=$PWD/state root/usr/bin/unisono exec --require-clock -- ./now"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script, "sh"])
        .arg(checkout())
        .arg(env!("CARGO_PKG_VERSION"));
    let now = succeed(shell.current_dir(&work));
    let numbers = Vec::from_iter(now.split_whitespace().map(|it| it.parse::<u64>().unwrap()));
    assert!(numbers.len() == 4 && numbers[..3].is_sorted(), "{now}");
    for file in [
        "usr/lib/systemd/system/unisono.service",
        "etc/default/unisono",
        "usr/share/man/man1/unisono-run.1",
    ] {
        assert!(
            fs::exists(work.path().join("root").join(file)).unwrap(),
            "{file}"
        );
    }
}
