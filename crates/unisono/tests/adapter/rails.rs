//! Four GPU hosts with eight rails each.

use serde_json::Value;
use unisono_client::Error;
use unisono_testkit::adapter::{Fabric, NANOS};
use unisono_testkit::eventually;
use unisono_testkit::truth::raw_ns;

fn await_rail(fabric: &Fabric, name: &str) {
    for place in 1..4 {
        fabric.await_link(place, |link| {
            link["timestamps"] == "hardware" && link["rdma"]["port"] == name
        });
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn every_adapter_converts_through_a_flap_of_the_rail_in_use_which_is_then_used_again() {
    let (mut fabric, flap) = (Fabric::of_gpu_hosts(4), raw_ns() + 10 * NANOS);
    fabric.set(0, "mlx5_4_FLAP_AT_NS", flap);
    fabric.set(0, "mlx5_4_FLAP_NS", 3 * NANOS);
    fabric.start();
    await_rail(&fabric, "mlx5_4");
    let mut judge = fabric.judge();
    judge.watch_until(flap + 2 * NANOS).assert_faultless();
    await_rail(&fabric, "mlx5_5");
    judge.watch_until(flap + 8 * NANOS).assert_faultless();
    await_rail(&fabric, "mlx5_4");

    let (clock, ticks) = (
        fabric.cluster.hosts[1].clock(),
        fabric.counter(1, 0).at(raw_ns()),
    );
    assert!(matches!(
        clock.adapter_to_cluster(ticks),
        Err(Error::AmbiguousAdapter)
    ));
    assert!(matches!(
        clock.device_to_cluster("mlx5_99", ticks),
        Err(Error::NoAdapterClock)
    ));
    for host in &fabric.cluster.hosts {
        assert_eq!(host.status()["packets"]["alarms"], 0);
        assert!(!host.log().contains("wrong hosts"));
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn one_bad_cable_of_eight_is_found() {
    let mut fabric = Fabric::of_gpu_hosts(4);
    fabric.set(2, "mlx5_9_LOSS", 0.4);
    fabric.set(3, "mlx5_7_DELAY_NS", 500_000);
    fabric.start();
    let host = &fabric.cluster.hosts[1];
    let named = |row: &Value| format!("{} from {}", row["rail"], row["from"]).replace('"', "");
    eventually("the lossy rail and the slow one, and no other", || {
        let delays = host.unisono(&["delays", "--json"]).json();
        let rails = delays["rails"].as_array()?.iter();
        let rails = Vec::from_iter(rails.filter(|it| it["count"].as_i64() > Some(10)));
        let over = |key, limit| {
            let rows = rails.iter().filter(|it| it[key].as_f64() > Some(limit));
            Vec::from_iter(rows.map(|it| named(it)))
        };
        let is_right = over("loss", 0.2) == ["h2/mlx5_9 from h2"]
            && over("p50_ns", 4e5) == ["h3/mlx5_7 from h3"];
        (rails.len() >= 3 * 8 * 2 && is_right).then_some(())
    });
    let text = host.unisono(&["delays"]).stdout;
    println!("{text}{}", host.unisono(&["status"]).stdout);
    assert!(text.contains("h2/mlx5_9"));
}
