//! Reads a daemon's metrics as Prometheus would.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use crate::cluster::Cluster;
use crate::host::Host;
use crate::{PATIENCE, eventually};

/// The cluster holds this port number on 127.0.0.1, which keeps other tests off it.
pub fn address(host: &Host) -> SocketAddr {
    ([127, 0, 0, 2], host.address.port()).into()
}

pub fn with_metrics(mut cluster: Cluster) -> Cluster {
    for host in &mut cluster.hosts {
        host.flag(format!("--metrics={}", address(host)));
    }
    cluster
}

pub fn exchange(host: &Host, request: &[u8]) -> io::Result<String> {
    let mut stream = TcpStream::connect(address(host))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request)?;
    io::read_to_string(stream)
}

/// The body of one scrape.
#[derive(Debug)]
pub struct Scrape(pub String);

impl Scrape {
    /// Scrapes until `wanted` holds.
    #[track_caller]
    pub fn until(host: &Host, what: &str, wanted: impl Fn(&Self) -> bool) -> Self {
        eventually(what, || {
            let reply = exchange(host, b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").ok()?;
            let (_, body) = reply.strip_prefix("HTTP/1.1 200")?.split_once("\r\n\r\n")?;
            Some(Self(body.into())).filter(&wanted)
        })
    }

    /// The sample that `selector` names: a metric without its prefix, and any labels, as in
    /// `state state=synced`.
    pub fn get(&self, selector: &str) -> Option<f64> {
        let mut words = selector.split(' ');
        let name = format!("unisono_{}{{", words.next()?);
        let labels = Vec::from_iter(words.map(|label| label.replace('=', "=\"") + "\""));
        let mut samples = self.0.lines().filter(|line| line.starts_with(&name));
        let sample = samples.find(|line| labels.iter().all(|label| line.contains(label)))?;
        Some(sample.rsplit_once(' ')?.1.parse().unwrap())
    }

    pub fn is(&self, state: &str) -> bool {
        self.get(&format!("state state={state}")) == Some(1.0)
    }
}
