//! Where a cluster's daemons live.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::command::finish;
use crate::{eventually, guest, rig};

const PORT: u16 = 7477;
const SPINES: usize = 8;

/// The routers in each spine of rigs/closnet. Draw 0 is the rig's default, and the others are random.
pub fn spines(draw: u64) -> [u8; SPINES] {
    let mut rng = fastrand::Rng::with_seed(draw);
    match draw {
        0 => [1, 5, 3, 7, 4, 6, 2, 8],
        _ => [(); SPINES].map(|()| rng.u8(1..=8)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// Ports of 127.0.0.1.
    Loopback,
    /// Ports of ::1.
    LoopbackV6,
    /// A namespace of rigs/testnet for each host. Needs root.
    Testnet,
    /// The same of rigs/closnet, whose spines have these lengths. Hosts at even places are in one
    /// rack, and the others in another.
    Closnet([u8; SPINES]),
    /// The two Soft-RoCE devices, inside [`guest::run`].
    Guest,
}

/// A network that is set up, until this is dropped.
#[derive(Debug)]
pub(crate) struct Site {
    pub addresses: Vec<SocketAddr>,
    pub testnet: Option<Testnet>,
    _reservations: Vec<TcpListener>,
}

impl Site {
    pub fn new(network: Network, count: usize) -> Self {
        let numbered = |ip: fn(u8) -> [u8; 4], testnet| Self {
            addresses: Vec::from_iter((1..=count as u8).map(|number| (ip(number), PORT).into())),
            testnet,
            _reservations: Vec::new(),
        };
        match network {
            Network::Loopback => Self::loopback(Ipv4Addr::LOCALHOST.into(), count),
            Network::LoopbackV6 => Self::loopback(Ipv6Addr::LOCALHOST.into(), count),
            Network::Testnet => {
                numbered(|n| [10, 77, 0, n], Some(Testnet::up("testnet", count, &[])))
            }
            Network::Closnet(spines) => {
                let testnet = Testnet::up("closnet", count, &spines);
                numbered(|n| [10, 78, 2 - n % 2, n], Some(testnet))
            }
            Network::Guest => {
                assert!(guest::is_inside() && count <= 2, "the guest has two hosts");
                numbered(|n| [192, 0, 2, n], None)
            }
        }
    }

    /// Holding the TCP port of the same number keeps other tests off a UDP port, across restarts too.
    fn loopback(ip: IpAddr, count: usize) -> Self {
        let reserve = || {
            let listener = TcpListener::bind((ip, 0)).unwrap();
            // A port that was tried by binding it could linger in another thread's forked child.
            let number = format!(":{:04X} ", listener.local_addr().unwrap().port());
            let taken = ["/proc/net/udp", "/proc/net/udp6"]
                .iter()
                .any(|table| std::fs::read_to_string(table).is_ok_and(|t| t.contains(&number)));
            (!taken).then_some(listener)
        };
        let reservations = Vec::from_iter((0..count).map(|_| eventually("a free port", reserve)));
        Self {
            addresses: Vec::from_iter(reservations.iter().map(|each| each.local_addr().unwrap())),
            testnet: None,
            _reservations: reservations,
        }
    }
}

pub fn has_ipv6() -> bool {
    UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok()
}

/// An instance of rigs/testnet or rigs/closnet under a prefix of its own.
#[derive(Debug)]
pub struct Testnet {
    rig: &'static str,
    prefix: String,
    count: usize,
    /// Takes the network down when its input closes, so also when the test is killed.
    supervisor: Child,
}

impl Testnet {
    fn up(name: &'static str, count: usize, spines: &[u8]) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (process, serial) = (std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        // The rig takes letters only.
        let letter = |digit: char| {
            digit
                .to_digit(10)
                .map_or(digit, |n| (b'a' + n as u8).into())
        };
        let prefix = String::from_iter(format!("un{process}x{serial}").chars().map(letter));
        let script = r#"trap '' PIPE; "$0" up "$@" || exit; echo up; read -r _; "$0" down"#;
        let mut supervisor = Command::new("sh")
            .args(["-c", script])
            .arg(rig(name))
            .arg(count.to_string())
            .args(spines.iter().map(u8::to_string))
            .env(name.to_uppercase() + "_PREFIX", &prefix)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let answer = BufReader::new(supervisor.stdout.take().unwrap())
            .lines()
            .next();
        let testnet = Self {
            rig: name,
            prefix,
            count,
            supervisor,
        };
        assert!(answer.is_some(), "rigs/{name} needs root and iproute2");
        testnet
    }

    /// The namespace of a host, counted from 0. Its interface is `eth0`.
    pub fn namespace(&self, place: usize) -> String {
        format!("{}{}", self.prefix, place + 1)
    }

    /// The namespace of rigs/testnet's bridge, `br0`.
    pub fn switch(&self) -> String {
        format!("{}sw", self.prefix)
    }

    /// Drops arriving packets that meet any of these nftables matches, so that senders see no error.
    pub fn drop_packets(&self, matches: &[String]) {
        let rules = String::from_iter(matches.iter().map(|each| format!("{each} counter drop; ")));
        self.nft(&format!(
            "table ip faults {{ chain arriving {{ type filter hook input priority 0; {rules}}}; }}"
        ));
    }

    /// Ends [`Self::drop_packets`], which must have had an effect.
    pub fn heal(&self) {
        let listing = self.nft("list table ip faults");
        let mut counts = listing.split("packets ").skip(1);
        assert!(counts.any(|count| !count.starts_with('0')), "{listing}");
        self.nft("delete table ip faults");
    }

    fn nft(&self, script: &str) -> String {
        let run = |place| finish(in_namespace(&self.namespace(place), "nft").arg(script));
        String::from_iter((0..self.count).map(|place| run(place).succeeded().stdout))
    }

    /// A socket at the bridge's own address, which reaches this network and no other.
    pub(crate) fn outsider(&self) -> UdpSocket {
        let namespace = File::open(format!("/run/netns/{}", self.switch())).unwrap();
        let open = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            UdpSocket::bind("10.77.0.254:0").unwrap()
        };
        std::thread::spawn(open).join().unwrap()
    }

    /// The rig itself, as for `congest`. It counts hosts from 1.
    pub fn rig(&self) -> Command {
        let mut command = Command::new(rig(self.rig));
        command.env(self.rig.to_uppercase() + "_PREFIX", &self.prefix);
        command
    }

    /// Runs one of the rig's commands, such as `drop 3 30`.
    #[track_caller]
    pub fn run(&self, words: &str) {
        finish(self.rig().args(words.split(' '))).succeeded();
    }
}

impl Drop for Testnet {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}

pub fn in_namespace(namespace: &str, program: &str) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", namespace, program]);
    command
}

/// Runs `program` there, with words that single spaces separate. It must succeed.
#[track_caller]
pub fn run_in_namespace(namespace: &str, program: &str, words: &str) {
    finish(in_namespace(namespace, program).args(words.split(' '))).succeeded();
}
