//! The records with which a host joins an open cluster, and copies its directory.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::record::{
    ADDRESS, ADMISSION, APPLICATION, ENTRY, FETCH, HEAD, NAME, OVERHEAD, Reader, Writer, prefix,
};
use crate::base::host::{HostId, is_name};

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawAddress {
    /// IPv4 addresses are mapped.
    ip: [u8; 16],
    /// 0 if there is no address.
    port: U16,
}

impl RawAddress {
    fn encode(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let (ip, port) = (ip.octets(), address.port().into());
        Self { ip, port }
    }

    fn decode(self) -> Option<SocketAddr> {
        (self.port != 0).then(|| (Ipv6Addr::from(self.ip).to_canonical(), self.port.get()).into())
    }
}

fn name(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().filter(|name| is_name(name))
}

/// What a host that has joined adds to its hellos, for a peer whose copy of the directory lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Introduction<'a> {
    pub name: &'a str,
    /// The one that it proved to the root.
    pub address: SocketAddr,
}

impl<'a> Introduction<'a> {
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(ADDRESS, RawAddress::encode(self.address).as_bytes());
        out.put(NAME, self.name.as_bytes());
    }

    pub fn read(records: &Reader<'a>) -> Option<Self> {
        let (_, value) = records.clone().find(|&(kind, _)| kind == NAME)?;
        Some(Self {
            name: name(value)?,
            address: records.all::<RawAddress>(ADDRESS).next()?.decode()?,
        })
    }
}

/// Asks to join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Application<'a> {
    /// The name whose hash is the packet's sender.
    pub name: &'a str,
    /// How many hosts it has been sent to in vain.
    pub failures: u8,
}

impl<'a> Application<'a> {
    /// Writes its records.
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(APPLICATION, &[self.failures]);
        out.put(NAME, self.name.as_bytes());
    }

    /// Reads one.
    pub fn read(records: &Reader<'a>) -> Option<Self> {
        let (_, value) = records.clone().find(|&(kind, _)| kind == NAME)?;
        Some(Self {
            name: name(value)?,
            failures: records.all(APPLICATION).next()?,
        })
    }
}

/// What a host answers to an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The applicant has joined, and should copy the directory from the host that is named.
    Admitted,
    /// It should ask the host that is named.
    AskRoot,
    /// It should ask again soon.
    Wait,
    /// Another running host has its name.
    NameInUse,
    /// The cluster has as many hosts as it can.
    Full,
}

/// A verdict, and the host that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The verdict.
    pub verdict: Verdict,
    /// The host, with its address unless the configuration lists it.
    pub host: (HostId, Option<SocketAddr>),
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawAdmission {
    verdict: u8,
    host: U64,
    address: RawAddress,
}

impl Admission {
    /// Writes its record.
    pub fn write(&self, out: &mut Writer<'_>) {
        let raw = RawAdmission {
            verdict: self.verdict as u8,
            host: self.host.0.0.into(),
            address: self.host.1.map(RawAddress::encode).unwrap_or_default(),
        };
        out.put(ADMISSION, raw.as_bytes());
    }

    /// Reads one. An unknown verdict is taken for one to wait.
    pub fn read(records: &Reader<'_>) -> Option<Self> {
        use Verdict::*;
        let raw: RawAdmission = records.all(ADMISSION).next()?;
        let verdicts = [Admitted, AskRoot, Wait, NameInUse, Full];
        Some(Self {
            verdict: *verdicts.get(usize::from(raw.verdict)).unwrap_or(&Wait),
            host: (HostId(raw.host.get()), raw.address.decode()),
        })
    }
}

/// Asks for the directory's entries that are newer than a version.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Fetch {
    /// As in a hello. With the count, it tells a fresh fetch from a replayed one.
    pub boot: U64,
    pub count: U64,
    pub after: U64,
}

impl Fetch {
    pub fn write(&self, out: &mut Writer<'_>) {
        out.put(FETCH, self.as_bytes());
    }

    pub fn read(records: &Reader<'_>) -> Option<Self> {
        records.all(FETCH).next()
    }
}

/// Heads an answer to a fetch.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Changes {
    pub version: U64,
    pub digest: U64,
    pub length: U16,
    /// How many entries are newer than the fetch's version. The packet may hold fewer.
    pub newer: U16,
}

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct RawEntry {
    place: U16,
    version: U64,
    address: RawAddress,
}

/// One entry of the directory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change<'a> {
    pub place: u16,
    pub version: u64,
    pub address: SocketAddr,
    pub name: &'a str,
}

impl Changes {
    /// Writes as many of `changes` as fit.
    pub fn write<'a>(&self, changes: impl Iterator<Item = Change<'a>>, out: &mut Writer<'_>) {
        out.put(HEAD, self.as_bytes());
        for change in changes {
            if out.room() < 2 * OVERHEAD + size_of::<RawEntry>() + change.name.len() {
                return;
            }
            let raw = RawEntry {
                place: change.place.into(),
                version: change.version.into(),
                address: RawAddress::encode(change.address),
            };
            out.put(ENTRY, raw.as_bytes());
            out.put(NAME, change.name.as_bytes());
        }
    }

    pub fn read<'a>(records: &Reader<'a>) -> Option<(Self, impl Iterator<Item = Change<'a>>)> {
        let values = |wanted| records.clone().filter(move |&(kind, _)| kind == wanted);
        let pairs = values(ENTRY).zip(values(NAME));
        let changes = pairs.map_while(|((_, entry), (_, value))| {
            let raw: RawEntry = prefix(entry)?;
            Some(Change {
                place: raw.place.get(),
                version: raw.version.get(),
                address: raw.address.decode()?,
                name: name(value)?,
            })
        });
        Some((records.all(HEAD).next()?, changes))
    }
}
