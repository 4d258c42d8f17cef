//! Counts a real daemon's allocations against its packets.

use std::fs;
use std::path::PathBuf;

use crate::build::compile;
use crate::host::Host;
use crate::rig;

pub struct Allocations(PathBuf);

impl Allocations {
    /// Takes effect at the host's next start.
    pub fn of(host: &mut Host) -> Self {
        let library = compile(&rig("count_allocations.c"), &host.directory);
        let count = host.directory.join("allocations");
        fs::write(&count, [0; 8]).unwrap();
        host.env("LD_PRELOAD", library.display());
        host.env("ALLOCATIONS", count.display());
        Self(count)
    }

    /// The allocations while `wait` runs, and the packets sent and received meanwhile.
    pub fn during(&self, host: &Host, wait: impl FnOnce()) -> (u64, u64) {
        let count = || u64::from_ne_bytes(fs::read(&self.0).unwrap().try_into().unwrap());
        let packets = || {
            let packets = &host.try_status().unwrap()["packets"];
            packets["sent"].as_u64().unwrap() + packets["received"].as_u64().unwrap()
        };
        let (first_packets, first) = (packets(), count());
        assert!(first > 0, "no allocation was counted, even at the start");
        wait();
        (count() - first, packets() - first_packets)
    }
}
