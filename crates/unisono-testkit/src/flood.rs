//! Junk for one daemon of a test network, from a socket beside that network's bridge.

use std::net::{SocketAddr, UdpSocket};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use unisono_core::HostId;
use unisono_core::Key;
use unisono_core::wire::{Batch, Header, Kind, PROBE_LEN};

use crate::cluster::Cluster;

pub const PACKETS_PER_SECOND: u32 = 50_000;
/// What `unisono init` calls a cluster.
const CLUSTER: &str = "cluster";

/// A stream of junk packets, which ends by itself.
pub struct Flood(JoinHandle<Counts>);

#[derive(Debug)]
pub struct Counts {
    pub sent: u64,
    /// Packets that came back to the sender.
    pub replies: u64,
}

impl Flood {
    /// On a busy machine it sends fewer packets, rather than taking longer.
    pub fn start(cluster: &Cluster, target: usize, length: Duration) -> Self {
        let socket = cluster.testnet().outsider();
        let target = cluster.hosts[target].address;
        Self(thread::spawn(move || send(&socket, target, length)))
    }

    pub fn is_over(&self) -> bool {
        self.0.is_finished()
    }

    pub fn finish(self) -> Counts {
        self.0.join().unwrap()
    }
}

fn send(socket: &UdpSocket, target: SocketAddr, length: Duration) -> Counts {
    let (junk, began, mut sent) = (junk(), Instant::now(), 0);
    let mut packets = junk.iter().cycle();
    while began.elapsed() < length {
        let due = (began.elapsed() * PACKETS_PER_SECOND).as_secs();
        for packet in packets.by_ref().take((due - sent).min(500) as usize) {
            socket.send_to(packet, target).unwrap();
            sent += 1;
        }
        if sent == due {
            sleep(Duration::from_millis(1));
        }
    }
    socket.set_read_timeout(Some(length / 20)).unwrap();
    let replies = (0..sent).take_while(|_| socket.recv(&mut [0]).is_ok());
    Counts {
        sent,
        replies: replies.count() as u64,
    }
}

/// Random bytes, and packets that are well formed but for one thing.
fn junk() -> Vec<Vec<u8>> {
    let keys = [CLUSTER, "another"].map(|cluster| Key::new(cluster, &[7; 32]));
    let packet = |number: u32| {
        let random = || getrandom::u64().unwrap();
        let (sender, recipient) = (HostId(random()), HostId(random()));
        let mut header = Header::new(Kind::PROBE, sender, recipient, [random(), random()]);
        header.sequence = number;
        let mut batch = Batch::default();
        batch.push(
            &keys[usize::from(number.is_multiple_of(8))],
            &header,
            |_| {},
        );
        let mut bytes = batch.packets().next().unwrap().to_vec();
        match number % 8 {
            1 => bytes[2] += 1, // The version.
            2 => bytes.truncate(random() as usize % PROBE_LEN),
            3 => bytes.resize(1400, 0),
            4 => getrandom::fill(&mut bytes).unwrap(),
            _ => {}
        }
        bytes
    };
    (0..4096).map(packet).collect()
}
