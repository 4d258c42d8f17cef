//! Who may give a daemon orders.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::finish;
use unisono_testkit::network::Network;

const NOBODY: u32 = 65_534;

#[test]
#[ignore = "needs root"]
fn another_user_may_ask_but_not_order() {
    let cluster = Cluster::new(Network::Loopback, 3).started();
    let host = &cluster.hosts[0];
    for directory in host.run_dir().ancestors().take(3) {
        fs::set_permissions(directory, Permissions::from_mode(0o755)).unwrap();
    }
    let program = host.directory.join("unisono");
    fs::copy(&host.program, &program).unwrap();
    let run = |command| {
        let mut other = Command::new(&program);
        finish(
            other
                .uid(NOBODY)
                .args([command, "--run-dir"])
                .arg(host.run_dir()),
        )
    };
    run("status").succeeded();
    for order in ["hand-over", "retire"] {
        run(order).refused(&["only the daemon's user or root"]);
    }
}
