//! Hosts as users write them: `name`, `name=address[:port]` or a Slurm host list, each with an
//! optional `rack=label`.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use unisono_core::roster::MAX_HOSTS;
use unisono_core::{HostId, LONGEST_NAME, is_name};
use unisono_output::text::{holds_key, listed};

use super::hostlist;

/// Open MPI's host files have these, and so have configurations that were written from them.
pub(super) const OPEN_MPI_KEYS: [&str; 3] = ["slots", "max_slots", "max-slots"];

/// Where a host listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// An IP address, or a name to look up.
    pub host: String,
    /// The UDP port.
    pub port: u16,
}

impl Address {
    /// One that is a number. Without it, one that stands for all of a machine's.
    pub fn of(ip: Option<IpAddr>, port: u16) -> Self {
        let host = ip.map_or(String::new(), |ip| ip.to_string());
        Self { host, port }
    }

    /// The address, unless it is a name.
    pub fn literal(&self) -> Option<SocketAddr> {
        let ip: IpAddr = self.host.parse().ok()?;
        Some((ip.to_canonical(), self.port).into())
    }

    /// Every address that this stands for. It blocks while a name is looked up.
    pub fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        match self.literal() {
            Some(literal) => Ok(vec![literal]),
            None => Ok((&*self.host, self.port).to_socket_addrs()?.collect()),
        }
    }
}

/// One host of the configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its name, as the file spells it.
    pub name: String,
    /// Where it listens.
    pub address: Address,
    /// Hosts with one label are close to each other.
    pub rack: Option<String>,
}

impl Host {
    /// Its identity on the wire.
    pub fn id(&self) -> HostId {
        HostId::of(&self.name)
    }
}

/// Expands entries into hosts, in order.
pub fn expand(entries: &[String], default_port: u16) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for entry in entries {
        expand_entry(entry, default_port, &mut hosts).with_context(|| format!("host {entry:?}"))?;
    }
    let mut taken = std::collections::HashMap::new();
    for Host { name, address, .. } in &hosts {
        let by_name = || (address.host.to_lowercase(), address.port);
        if let Some(other) = taken.insert(address.literal().ok_or_else(by_name), name) {
            ensure!(
                other.eq_ignore_ascii_case(name),
                "hosts {other:?} and {name:?} have the same address; give one another address or port"
            );
        }
    }
    Ok(hosts)
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Where the host called `name` stands. It may have or lack a domain if that leaves only one host.
pub fn place_of(name: &str, hosts: &[Host]) -> Option<usize> {
    let (name, names) = (name.trim(), || hosts.iter().map(|host| host.name.as_str()));
    let shortens_to = |long: &str, short: &str| {
        long.split_once('.')
            .is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
    };
    let alike = names().positions(|host| shortens_to(host, name) || shortens_to(name, host));
    let exact = names().position(|host| host.eq_ignore_ascii_case(name));
    // A host file may list addresses in place of names.
    let by_address = || {
        names()
            .positions(|it| it.parse().is_ok_and(is_own))
            .exactly_one()
            .ok()
    };
    let found = exact.or(alike.exactly_one().ok());
    found.or_else(|| (name == host_name()).then(by_address)?)
}

/// Whether this machine has the address.
pub fn is_own(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// The first few names, for a message.
pub fn names(hosts: &[Host]) -> String {
    listed(hosts.iter().map(|it| &it.name), 8)
}

/// Without spaces around `=` and `,`, and with single spaces elsewhere.
pub fn tidy(entry: &str) -> String {
    let tighten = |text: String, mark| text.split(mark).map(str::trim).join(mark);
    tighten(tighten(entry.split_whitespace().join(" "), "="), ",")
}

fn expand_entry(entry: &str, default_port: u16, hosts: &mut Vec<Host>) -> Result<()> {
    ensure!(
        !holds_key(entry),
        "this looks like a key, which belongs only in the key's file"
    );
    let entry = tidy(entry);
    let mut words = entry.split(' ');
    let first = words.next().unwrap_or_default();
    let mut rack = None;
    for word in words {
        match word.to_lowercase().split_once('=') {
            Some(("rack" | "switch", label)) if !label.is_empty() => rack = Some(label.to_owned()),
            Some((key, _)) if OPEN_MPI_KEYS.contains(&key) => {}
            _ => bail!("{word:?} is not `rack=LABEL`; write one host or host list to an entry"),
        }
    }
    let mut add = |name: &str, address| {
        check_name(name)?;
        ensure!(
            hosts.len() < MAX_HOSTS,
            "a cluster has at most {MAX_HOSTS} hosts"
        );
        hosts.push(Host {
            name: name.to_owned(),
            address,
            rack: rack.clone(),
        });
        Ok(())
    };
    if let Some((name, address)) = first.split_once('=') {
        return add(name, parse_address(address, default_port)?);
    }
    for name in hostlist::expand(first)? {
        let (host, port) = (name.clone(), default_port);
        add(&name, Address { host, port })?;
    }
    Ok(())
}

pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(
        is_name(name),
        "{name:?} is not a host name: use up to {LONGEST_NAME} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
    );
    Ok(())
}

pub(super) fn parse_address(text: &str, default_port: u16) -> Result<Address> {
    ensure!(
        !text.contains('%'),
        "a zone means nothing to other hosts; use an address that is not link-local"
    );
    let unbracketed = |host: &str| {
        host.trim_start_matches('[')
            .trim_end_matches(']')
            .to_owned()
    };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if unbracketed(text).parse::<IpAddr>().is_err() => {
            let port = port.parse().ok().filter(|&port| port != 0);
            let port = port.context("the port must be a number from 1 to 65535")?;
            (unbracketed(host), port)
        }
        _ => (unbracketed(text), default_port),
    };
    let is_numeric = host.chars().all(|it| it.is_ascii_digit() || it == '.');
    let address = Address { host, port };
    match address.literal().map(|address| address.ip()) {
        Some(ip) => ensure!(
            !ip.is_unspecified() && !ip.is_multicast(),
            "{ip} is not one host's address"
        ),
        None => ensure!(
            !is_numeric && check_name(&address.host).is_ok(),
            "{text:?} is not an address: write one like `10.0.0.1`, `[fd00::1]:7477` or `node1.example`"
        ),
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(entries: &[String]) -> Vec<String> {
        let describe = |host: Host| {
            let (address, rack) = (host.address, host.rack.unwrap_or_default());
            format!("{} {} {} {rack}", host.name, address.host, address.port)
        };
        Vec::from_iter(expand(entries, 7).unwrap().into_iter().map(describe))
    }

    #[test]
    fn every_form_expands_in_order() {
        let entries = [
            "z,gpu[08-10] rack=A",
            "a=10.0.0.1",
            "b=10.0.0.1:9",
            "c=::1",
            "d=[::1]:9",
            "e=e.example:9",
        ];
        let expected = [
            "z z 7 a",
            "gpu08 gpu08 7 a",
            "gpu09 gpu09 7 a",
            "gpu10 gpu10 7 a",
            "a 10.0.0.1 7 ",
            "b 10.0.0.1 9 ",
            "c ::1 7 ",
            "d ::1 9 ",
            "e e.example 9 ",
        ];
        assert_eq!(described(&entries.map(String::from)), expected);
    }

    #[test]
    fn nonsense_is_refused_quickly() {
        for entry in [
            "",
            "a b",
            "a=",
            "=b",
            "a=1.2.3",
            "a=b:0",
            "a=0.0.0.0",
            "n[1-99999999999999999999]",
            "n[1-",
            "<b>",
        ] {
            assert!(expand(&[entry.to_string()], 7).is_err(), "{entry:?}");
        }
    }
}
