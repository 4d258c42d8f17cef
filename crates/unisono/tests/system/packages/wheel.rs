//! The Python package.

use std::fs;
use std::path::Path;
use std::process::Command;

use unisono_client::counter::Counter;
use unisono_client::writer::{
    AdapterFit, DeviceFit, Fit, Line, PageWriter, Publication, SLOPE_SHIFT, SystemSample, UtcFit,
};
use unisono_testkit::checkout;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{finish, succeed};
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;

const RAW: Counter = Counter::MONOTONIC_RAW;

#[test]
#[ignore = "needs python3 and scripts/install-python-tools, and builds the wheel"]
fn pip_builds_a_typed_package_that_reads_a_daemon() {
    let scratch = tempfile::tempdir().unwrap();
    let site = scratch.path().join("site");
    let python = || {
        let mut python = Command::new(checkout().join("target/tools/python/bin/python"));
        python.current_dir(&scratch).env("PYTHONPATH", &site);
        python
    };
    succeed(
        python()
            .args(["-m", "pip", "install", "--target"])
            .args([&site, &checkout()]),
    );
    // It finds the types only if the wheel declares them, and compares them with the module.
    succeed(python().args(["-m", "mypy.stubtest", "--concise", "unisono"]));

    let cluster = Cluster::new(Network::Loopback, 1).started();
    let host = &cluster.hosts[0];
    let ahead_ns = host.skew.system_ns() - realtime_ns();
    make_pages(scratch.path());
    let tests = finish(
        python()
            .args(["-B", "-m", "unittest", "discover", "--start-directory"])
            .arg(checkout().join("python/tests"))
            .env("UNISONO_RUN_DIR", host.run_dir())
            .env("UNISONO_TEST_AHEAD_NS", ahead_ns.to_string()),
    );
    let summary = tests.succeeded().stderr;
    assert!(!summary.contains("Ran 0 tests"), "{summary}");
    println!("{summary}");
}

fn make_pages(directory: &Path) {
    let writer = |name| PageWriter::open(&directory.join(name), RAW).unwrap();
    writer("adapter").publish(&publication(u64::MAX));
    writer("expired").publish(&publication(1));
    writer("withdrawn").publish(&publication(u64::MAX));
    writer("withdrawn").withdraw();
    for name in ["starting", "truncated", "foreign"] {
        writer(name);
    }
    fs::write(directory.join("truncated/page"), b"unisono\0").unwrap();
    fs::write(directory.join("foreign/page"), vec![b'x'; 1 << 20]).unwrap();
}

/// Cluster time and the adapter's count are both the raw clock.
fn publication(expires: u64) -> Publication {
    let base = RAW.read();
    let system = SystemSample {
        before: base,
        system_ns: realtime_ns(),
        after: RAW.read(),
        slack_ns: 0,
    };
    let line = |offset| Line {
        ns: base as i64 + offset,
        slope: 1 << SLOPE_SHIFT,
    };
    let fit = Fit {
        base,
        earliest: line(-1000),
        estimate: line(0),
        latest: line(1000),
        horizon: 240_000_000,
        tail_growth: 0,
        expires,
    };
    let mask = u64::MAX;
    Publication {
        utc: UtcFit::Known(fit),
        timeline: 7,
        fit,
        adapter: Some(AdapterFit { fit, mask }),
        devices: [DeviceFit::new("mlx5_3", AdapterFit { fit, mask }); _],
        system,
    }
}
