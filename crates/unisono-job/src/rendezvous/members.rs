//! What both sides of a rendezvous share: its terms, its messages and its outcome.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use unisono_api::config::hosts::Host;

use super::wire;
use crate::job::{ANY_PORT, Job};
use crate::secret::Secret;

/// Below the ports that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const CANDIDATE_PORTS: usize = 4;

/// What a host says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub place: usize,
    /// Its daemon's UDP port.
    pub port: u16,
    pub tasks: Option<u32>,
    /// The kernel's name for its machine.
    pub machine: String,
    /// The timeline of a daemon that runs there already.
    pub timeline: Option<u64>,
}

/// What all hosts are told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The name of this run of the job, which no earlier run had.
    pub name: String,
    /// The place and the port of each host that joined, in order.
    pub ports: Vec<(usize, u16)>,
    /// Whether all of them have a daemon already, on one timeline.
    pub use_running: bool,
    /// Whether no two of their machines have one name.
    pub machines_differ: bool,
}

/// The connections to the other hosts.
#[derive(Debug)]
pub enum Members {
    Server(Vec<TcpStream>),
    Client(TcpStream),
}

#[derive(Debug)]
pub struct Agreement {
    pub plan: Plan,
    pub members: Members,
    /// About hosts that did not join.
    pub warning: Option<String>,
}

/// What both sides know beforehand.
#[derive(Clone, Copy)]
pub struct Rendezvous<'a> {
    pub job: &'a Job,
    pub hosts: &'a [Host],
    pub secret: &'a Secret,
    pub timeout: Duration,
}

impl Rendezvous<'_> {
    /// The first host listens on the first of these that is free, and the others try them all.
    pub(super) fn ports(&self) -> Vec<u16> {
        if self.hosts[0].address.port != ANY_PORT {
            return vec![self.hosts[0].address.port];
        }
        let port = |bytes: &[u8; 2]| PORTS.start + u16::from_le_bytes(*bytes) % PORTS.len() as u16;
        let pairs = self.job.id.as_chunks().0.iter();
        pairs.take(CANDIDATE_PORTS).map(port).collect()
    }
}

impl Members {
    /// Says that this host is done, and calls `then` once all are.
    pub fn finish(self, then: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let streams = match self {
            Self::Server(streams) => streams,
            Self::Client(stream) => {
                let _ = stream.shutdown(Shutdown::Write);
                vec![stream]
            }
        };
        thread::Builder::new().spawn(move || {
            streams.iter().for_each(wire::await_close);
            drop(streams);
            then();
        })?;
        Ok(())
    }
}

/// Sorts by time among the runs of one job.
pub fn run_name(job: &Job) -> Result<String> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let (time, salt) = (time.replace(['-', ':'], ""), getrandom::u32()?);
    Ok(format!("{}-{time}-{salt:08x}", job.label))
}

/// Binds as a daemon does: to a host's address if that is a number, else to every address.
pub fn bind(host: &Host, port: u16, kind: Type) -> io::Result<Socket> {
    let create = |ip: IpAddr| {
        let address = SocketAddr::new(ip, port);
        Socket::new(Domain::for_address(address), kind, None).map(|socket| (socket, address))
    };
    let (socket, address) = match host.address.literal() {
        Some(literal) => create(literal.ip())?,
        None => create(Ipv6Addr::UNSPECIFIED.into())
            .or_else(|_| create(Ipv4Addr::UNSPECIFIED.into()))?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
