//! Stamps and system-clock readings convert to the time that the root showed around them.

use std::thread::sleep;

use unisono_client::Error;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::truth::realtime_ns;
use unisono_testkit::{PATIENCE, SECOND};

#[test]
fn past_instants_convert_on_a_child() {
    let cluster = Cluster::new(Network::Loopback, 2).started();
    let [root, child] = [0, 1].map(|place| cluster.hosts[place].clock());
    // A system time converts only from when a daemon was already watching that clock.
    sleep(SECOND / 2);
    let instants = [(); 20].map(|()| {
        sleep(SECOND / 20);
        let before = root.now().unwrap();
        let (stamp, system_ns) = (child.stamp(), realtime_ns());
        (before, stamp, system_ns, root.now().unwrap())
    });
    for (before, stamp, system_ns, after) in instants {
        for time in [
            child.stamp_to_cluster(stamp).unwrap(),
            child.system_to_cluster(system_ns).unwrap(),
        ] {
            assert_eq!(time.timeline, before.timeline);
            assert!(
                !time.definitely_before(&before) && !time.definitely_after(&after),
                "{time:?} is not between {before:?} and {after:?}"
            );
        }
    }

    let yesterday = child.system_to_cluster(realtime_ns() - 86_400_000_000_000);
    assert!(matches!(yesterday, Err(Error::OutOfRange)), "{yesterday:?}");
    let ticks = child.adapter_to_cluster(1);
    assert!(matches!(ticks, Err(Error::NoAdapterClock)), "{ticks:?}");

    let commit = child.now().unwrap();
    child.wait_until_past(&commit, PATIENCE).unwrap();
    assert!(root.now().unwrap().latest_ns > commit.latest_ns);
}
