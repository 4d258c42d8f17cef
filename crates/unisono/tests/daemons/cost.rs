//! What a daemon spends on its packets.

use unisono_testkit::allocations::Allocations;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::eventually;
use unisono_testkit::network::Network;

#[test]
fn neither_end_of_an_edge_allocates_for_its_packets() {
    let mut cluster = Cluster::new(Network::Loopback, 2)
        .configured("probes = { kernel_rate = 4000, kernel_burst = 16 }");
    let counts = Vec::from_iter(cluster.hosts.iter_mut().map(Allocations::of));
    let cluster = cluster.started();
    // It may take several tries: buffers grow at first, and each publication allocates, so a
    // daemon that gets little CPU sends too few packets for the ratio.
    eventually("100 packets for each allocation", || {
        counts
            .iter()
            .zip(&cluster.hosts)
            .try_for_each(|(count, host)| {
                let (allocations, packets) =
                    count.during(host, || std::thread::sleep(unisono_testkit::SECOND / 2));
                (100 * allocations < packets).then_some(())
            })
    });
}
