//! Building the adapter doubles, and waiting for completions as a daemon does.
#![allow(unsafe_code)]

pub mod contract;

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use unisono_rdma::verbs::{
    Completion, Endpoint, Error, MAX_RELIABLE, Options, Packet, PathHints, Port, Reliable,
    ReliableId,
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn rig(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../rigs")
        .join(name)
}

/// Compiles `rigs/NAME.c` into a shared library.
pub fn build_double(name: &str, link_flags: &[&str]) -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("verbs-{name}.so"));
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-o"])
        .args([&library, &rig(&format!("{name}.c"))])
        .args(link_flags)
        .status();
    assert!(
        status.unwrap().success(),
        "{name}.c needs cc and libibverbs-dev"
    );
    library
}

/// The first port that `options` allow.
pub fn first_port(options: &Options) -> Result<Port, Error> {
    Port::open_all(options, |_| false)?.remove(0)
}

pub fn endpoint_on(port: &Port) -> Result<Endpoint, Error> {
    Endpoint::open(port, &port.attachment()?, MAX_RELIABLE)
}

pub fn open_first(options: &Options) -> Result<Endpoint, Error> {
    endpoint_on(&first_port(options)?)
}

pub fn read_clock(endpoint: &Endpoint) -> u64 {
    endpoint.clock().unwrap().read(|| ()).unwrap().ticks
}

/// What a completion was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sent,
    Received,
    Acknowledged,
    ReceivedReliable,
    Failed(ReliableId),
    QueueFailed,
}

/// A completion that outlives its poll.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub kind: Kind,
    pub payload: Vec<u8>,
    pub ticks: Option<u64>,
}

impl From<Completion<'_>> for Seen {
    fn from(completion: Completion<'_>) -> Self {
        let (kind, payload, ticks) = match completion {
            Completion::Sent(Packet { payload, ticks }) => (Kind::Sent, payload, ticks),
            Completion::Received(Packet { payload, ticks }) => (Kind::Received, payload, ticks),
            Completion::Acknowledged(Packet { payload, ticks }) => {
                (Kind::Acknowledged, payload, ticks)
            }
            Completion::ReceivedReliable(Packet { payload, ticks }) => {
                (Kind::ReceivedReliable, payload, ticks)
            }
            Completion::ReliableFailed(connection) => (Kind::Failed(connection), &[][..], None),
            Completion::Failed => (Kind::QueueFailed, &[][..], None),
        };
        Self {
            kind,
            payload: payload.to_vec(),
            ticks,
        }
    }
}

/// Polls once if a descriptor is readable within `limit`.
pub fn poll_when_woken(endpoint: &mut Endpoint, limit: Duration) -> Option<Vec<Seen>> {
    let mut fds = [endpoint.fd()].map(|fd| libc::pollfd {
        fd: fd.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: the array holds one entry.
    let ready = unsafe { libc::poll(fds.as_mut_ptr(), 1, limit.as_millis() as i32) };
    (ready > 0).then(|| {
        let mut seen = Vec::new();
        endpoint
            .poll(|completion| seen.push(completion.into()))
            .unwrap();
        seen
    })
}

/// Collects exactly `count` completions. It polls only when woken, so a lost wake-up fails it.
#[track_caller]
pub fn collect(endpoint: &mut Endpoint, count: usize) -> Vec<Seen> {
    let deadline = Instant::now() + PATIENCE;
    let mut seen = Vec::new();
    while seen.len() < count && Instant::now() < deadline {
        seen.extend(poll_when_woken(endpoint, PATIENCE).unwrap_or_default());
    }
    assert_eq!(seen.len(), count, "the last was {:?}", seen.last());
    seen
}

/// Expects one completion, and gives its stamp.
#[track_caller]
pub fn expect(endpoint: &mut Endpoint, kind: Kind, payload: &[u8]) -> Option<u64> {
    let seen = collect(endpoint, 1).remove(0);
    assert_eq!((seen.kind, &seen.payload[..]), (kind, payload));
    seen.ticks
}

/// Sends one datagram, and gives its two stamps.
#[track_caller]
pub fn datagram(
    from: &mut Endpoint,
    to: &mut Endpoint,
    payload: &[u8],
) -> (Option<u64>, Option<u64>) {
    let peer = from
        .connector()
        .connect(&to.address(), &PathHints::default())
        .unwrap();
    from.send(&peer, payload).unwrap();
    (
        expect(from, Kind::Sent, payload),
        expect(to, Kind::Received, payload),
    )
}

pub fn join(a: &mut Endpoint, b: &mut Endpoint, hints: &PathHints) -> (Reliable, Reliable) {
    let (mut at_a, mut at_b) = (a.open_reliable().unwrap(), b.open_reliable().unwrap());
    a.connect_reliable(&mut at_a, &b.address(), &at_b.endpoint(), hints)
        .unwrap();
    b.connect_reliable(&mut at_b, &a.address(), &at_a.endpoint(), hints)
        .unwrap();
    (at_a, at_b)
}

/// Sends one reliable packet, and gives the stamps of its arrival and of its acknowledgement.
#[track_caller]
pub fn reliable(
    from: &mut Endpoint,
    over: &Reliable,
    to: &mut Endpoint,
    payload: &[u8],
) -> (Option<u64>, Option<u64>) {
    from.send_reliable(over, payload).unwrap();
    (
        expect(to, Kind::ReceivedReliable, payload),
        expect(from, Kind::Acknowledged, payload),
    )
}
