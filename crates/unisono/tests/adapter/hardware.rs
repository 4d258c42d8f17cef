//! Where real hosts differ from one adapter with one port and prompt stamps.

use std::fs;

use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::truth::raw_ns;
use unisono_testkit::{SECOND, eventually};

const AUTO: &str = "network.transport = 'auto'";

/// Waits for hardware stamps on the link to the root, and gives the port that it is on.
#[track_caller]
fn port_in_use(fabric: &Fabric, place: usize) -> String {
    let link = fabric.await_link(place, |link| {
        link["transport"] == "rdma"
            && link["timestamps"] == "hardware"
            && link["round_trip_ns"].is_i64()
    });
    link["rdma"]["port"].as_str().unwrap_or_default().into()
}

#[track_caller]
fn assert_sound(fabric: &Fabric, seconds: i64) {
    fabric.judge().watch(seconds).assert_faultless();
    for host in &fabric.cluster.hosts {
        assert_eq!(host.status()["packets"]["alarms"], 0, "{}", host.log());
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn late_send_completions_break_no_bound() {
    let mut fabric = Fabric::new(2, "");
    fabric.set(1, "LATE_SENDS", 1);
    fabric.set(1, "LATE_NS", 3500);
    fabric.start();
    assert_sound(&fabric, 4);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn receive_stamps_after_their_acknowledgements_break_no_bound() {
    let mut fabric = Fabric::new(2, "probes.mode = 'one-sided'");
    fabric.set_all("LATE_SENDS", 0);
    fabric.set(0, "LATE_RECEIVES", 0.02);
    fabric.start();
    assert_sound(&fabric, 4);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_management_bond_gives_way_to_another_roce_port() {
    let mut fabric = Fabric::new(2, AUTO).with_devices(&["mlx5_2", "mlx5_0", "mlx5_1"], 1);
    for (card, name) in ["mlx5_0", "mlx5_1"].into_iter().enumerate() {
        for (key, value) in [("LINK", "roce"), ("FABRIC", "bond"), ("BOND_SIZE", "2")] {
            fabric.set_all(&format!("{name}_{key}"), value);
        }
        fabric.set_all(&format!("{name}_BOND_PLACE"), card);
    }
    fabric.set_all("mlx5_2_LINK", "roce");
    (0..2).for_each(|place| fabric.set(place, "mlx5_2_IP", format!("192.0.2.{}", place + 1)));
    fabric.start();
    assert_eq!(port_in_use(&fabric, 1), "mlx5_2");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_port_is_found_that_reaches_the_peer_under_any_number() {
    let mut fabric = Fabric::new(2, AUTO).with_devices(&["mlx5_0", "mlx5_1", "mlx5_2"], 0);
    fabric.set_all("FIRST_QPN", 300);
    for (place, fabrics) in [
        ["switch0", "compute", "storage"],
        ["switch1", "other", "compute"],
    ]
    .iter()
    .enumerate()
    {
        for (device, name) in fabrics.iter().enumerate() {
            fabric.set(place, &format!("mlx5_{device}_FABRIC"), name);
        }
    }
    fabric.start();
    assert_eq!(port_in_use(&fabric, 1), "mlx5_2");
    let status = fabric.cluster.hosts[1].status();
    let reach = [0, 1, 2].map(|port| status["ports"][port]["reaches_peers"] == true);
    assert_eq!(reach, [false, false, true]);
    assert_eq!(status["warnings"].to_string().matches("RDMA").count(), 0);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_second_port_of_a_device_serves_and_its_ticks_need_no_name() {
    let mut fabric = Fabric::new(2, AUTO);
    fabric.set_all("PORTS", 2);
    fabric.set(1, "model0_1_FABRIC", "other");
    fabric.set(0, "model0_1_PORT_STATE", 1);
    fabric.start();
    assert_eq!(port_in_use(&fabric, 1), "model0:2");
    assert_sound(&fabric, 1);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn udp_is_not_disturbed_while_ports_are_tried_in_vain() {
    let mut fabric = Fabric::new(2, AUTO);
    fabric.set(1, "FABRIC", "other");
    fabric.start();
    let host = &fabric.cluster.hosts[1];
    host.await_warning("answers over UDP but not over RDMA");
    assert!(!host.log().contains("over rdma"), "{}", host.log());
    assert_eq!(host.status()["transport"], "udp");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_driver_that_loads_late_and_a_port_that_trains_late_are_taken_up() {
    let mut fabric = Fabric::new(2, AUTO);
    fabric.set(0, "TRAIN_AT_NS", raw_ns() + 3 * NANOS);
    fabric.set(1, "LOAD_AT_NS", raw_ns() + 3 * NANOS);
    fabric.start();
    let mut judge = fabric.cluster.judge();
    judge.watch_until("RDMA", || {
        fabric.cluster.hosts[1].status()["timestamps"] == "hardware"
    });
    judge.watch(2 * SECOND).report().assert_uninterrupted();
    assert_sound(&fabric, 1);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_name_of_both_a_device_and_an_interface_means_the_device() {
    let mut fabric = Fabric::new(2, AUTO).with_devices(&["lo", "a0"], 0);
    fabric.set(1, "a0_FABRIC", "other");
    fabric
        .cluster
        .hosts
        .iter_mut()
        .for_each(|host| _ = host.flag("--device=lo"));
    fabric.start();
    assert_eq!(port_in_use(&fabric, 1), "lo");
    let (clock, counter) = (fabric.cluster.hosts[1].clock(), fabric.counter(1, 0));
    eventually("ticks with no name", || {
        clock.adapter_to_cluster(counter.at(raw_ns())).ok()
    });
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn with_pages_of_64_kib_the_clock_is_read_through_ptp_or_the_cause_is_named() {
    let mut fabric = Fabric::new(3, AUTO);
    fabric.set_all("PAGE_KIB", 64);
    let (sysfs, library) = (
        fabric.cluster.hosts[0].directory.join("sys"),
        fabric.library(),
    );
    fs::create_dir_all(sysfs.join("device/ptp/ptp3")).unwrap();
    for place in 0..2 {
        fabric.set(place, "SYSFS", sysfs.display());
        fabric.cluster.hosts[place].env("LD_PRELOAD", library.display());
    }
    fabric.start();
    assert_eq!(port_in_use(&fabric, 1), "model0");
    let unstamped = fabric.cluster.hosts.pop().unwrap();
    let reason = unstamped.status()["reason"].to_string();
    assert!(
        reason.contains("4 KiB") && reason.contains("Linux 6.18"),
        "{reason}"
    );
    assert_sound(&fabric, 2);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn an_event_that_changes_nothing_costs_no_history() {
    for link in ["ib", "roce"] {
        let (mut fabric, news) = (Fabric::new(2, ""), raw_ns() + 5 * NANOS);
        fabric.set_all("LINK", link);
        fabric.set_all("NEWS_AT_NS", news);
        fabric.start();
        fabric.judge().watch_until(news + NANOS).assert_faultless();
        for host in &fabric.cluster.hosts {
            assert!(!host.log().contains("ports changed"), "{}", host.log());
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn only_the_low_word_of_the_register_is_timed() {
    const PCIE_NS: i64 = 200_000;
    let mut fabric = Fabric::new(2, "adapter.read_interval = '20ms'");
    fabric.set(1, "REGISTER", 1);
    fabric.set(1, "PCIE_NS", PCIE_NS);
    // Its low word wraps during the run.
    fabric.counters[1].zero_at = raw_ns() + 5 * NANOS - (1 << 32) * 32 / 5;
    fabric.start();
    assert_sound(&fabric, 4);
    let part = fabric.cluster.hosts[1].status()["bound_parts"]["adapter_ns"].as_i64();
    assert!((PCIE_NS..2 * PCIE_NS).contains(&part.unwrap()), "{part:?}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn completions_on_another_counter_than_the_register_are_not_used() {
    let mut fabric = Fabric::new(2, AUTO);
    fabric.set(1, "STAMP_OFFSET_NS", 40_000_000);
    fabric.start();
    let report = fabric.cluster.judge().watch(2 * SECOND).report();
    report.assert_faultless();
    let status = fabric.cluster.hosts[1].status();
    assert_eq!(status["transport"], "udp");
    assert!(status["reason"].to_string().contains("another counter"));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn efa_is_told_that_udp_is_right() {
    let mut fabric = Fabric::new(1, AUTO).with_devices(&["rdmap0s6"], 0);
    fabric.set(0, "EFA", 1);
    fabric.start();
    let reason = fabric.cluster.hosts[0].status()["reason"].to_string();
    assert!(
        reason.contains("rdmap0s6") && reason.contains("UDP is right"),
        "{reason}"
    );
}
