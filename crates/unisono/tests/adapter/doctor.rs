//! `unisono doctor` on modeled adapters.

use unisono_testkit::adapter::Fabric;
use unisono_testkit::command::finish;
use unisono_testkit::{eventually, program};

#[test]
#[ignore = "needs libibverbs-dev"]
fn doctor_shows_the_port_its_clock_and_the_triangle() {
    let mut fabric = Fabric::new(3, "");
    fabric.start();
    let host = &fabric.cluster.hosts[2];
    let text = eventually("a closed loop", || {
        let mut doctor = host.command(program());
        doctor
            .args(["doctor", "--seconds=0", "--name", &host.name, "--config"])
            .arg(&host.config);
        doctor
            .arg("--run-dir")
            .arg(host.directory.join("run"))
            .envs(host.environment.iter().cloned());
        Some(finish(&mut doctor).stdout).filter(|text| text.contains("offsets round"))
    });
    println!("{text}");
    for words in [
        "InfiniBand",
        "LID 3",
        "GIDs 0: ",
        "hardware stamps; clock claimed 156250 kHz, measured 15",
        "from reading the adapter",
    ] {
        assert!(text.contains(words), "{words}");
    }
}
