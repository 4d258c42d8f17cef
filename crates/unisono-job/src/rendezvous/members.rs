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
use crate::processes::system_ns;
use crate::secret::Secret;

/// Below the ports that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const CANDIDATE_PORTS: usize = 4;

/// What a host says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// These three are its [`Job`]'s.
    pub place: Option<usize>,
    pub name: String,
    pub seat: Option<u32>,
    /// Its daemon's UDP port.
    pub port: u16,
    pub tasks: Option<u32>,
    /// The kernel's name for its machine.
    pub machine: String,
    /// The timeline of a daemon that runs there already.
    pub timeline: Option<u64>,
}

/// What a client sends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Application {
    pub hello: Hello,
    /// Its end of the connection.
    pub ip: IpAddr,
    pub system_ns: i64,
    pub challenge: String,
}

/// A host that joined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Its daemon's: the one that the user gave as a number, or else the one on which the hosts met.
    pub address: SocketAddr,
    pub rack: Option<String>,
}

/// What each host is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The name of this run of the job, which no earlier run had.
    pub name: String,
    pub members: Vec<Member>,
    /// This host's among them.
    pub place: usize,
    /// The furthest that any host's system clock was from the first's.
    pub apart_ns: i64,
    /// Whether all of them have a daemon already, on one timeline.
    pub use_running: bool,
    /// Whether no two of their machines have one name.
    pub machines_differ: bool,
}

impl Plan {
    pub fn own(&self) -> &Member {
        &self.members[self.place]
    }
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
    pub skew_ns: i64,
}

impl Rendezvous<'_> {
    /// The host at a place, if the hosts are listed.
    pub(super) fn listed(&self, place: Option<usize>) -> Option<&Host> {
        self.hosts.get(place.filter(|_| self.job.is_listed)?)
    }

    /// That host's address if it is a number, and its port.
    pub fn address_of(&self, place: Option<usize>) -> (Option<IpAddr>, u16) {
        let address = self.listed(place).map(|host| &host.address);
        let ip = address.and_then(|it| Some(it.literal()?.ip()));
        (ip, address.map_or(self.job.port, |it| it.port))
    }

    /// The system clock, as this host's daemon will see it.
    pub(super) fn system_ns(&self) -> i64 {
        system_ns() + self.skew_ns
    }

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

/// Binds to one address, or else to all.
pub fn bind(ip: Option<IpAddr>, port: u16, kind: Type) -> io::Result<Socket> {
    let create = |ip: IpAddr| {
        let address = SocketAddr::new(ip, port);
        Socket::new(Domain::for_address(address), kind, None).map(|socket| (socket, address))
    };
    let (socket, address) = match ip {
        Some(ip) => create(ip)?,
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
