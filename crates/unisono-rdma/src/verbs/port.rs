//! A host's ports, and the address that each has on its fabric.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use super::address::PARTITION_BITS;
use super::clock_check::{self, Verdict};
use super::device::{Device, DeviceList, Gid, News};
use super::sys::*;
use super::{Error, LinkLayer, Options};
use crate::rate::Rate;

/// Whether `library` lists an InfiniBand or RoCE device of this name.
pub fn device_exists(library: &Path, name: &str) -> bool {
    DeviceList::new(library).is_ok_and(|list| list.names().iter().any(|it| it == name))
}

/// A port of an open device, in whatever state.
pub struct Port {
    pub(super) device: Arc<Device>,
    /// Its number, from 1.
    pub number: u8,
    pub(super) options: Options,
    pub(super) verdict: Verdict,
}

/// All of an active port's state that an endpoint depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub(super) lid: u16,
    pub(super) lmc: u8,
    pub(super) gid: Gid,
    /// The index and the key.
    pub(super) partition: (u16, u16),
    pub(super) needs_global_route: bool,
    pub(super) mtu: u8,
    pub(super) rate: Option<Rate>,
}

impl Attachment {
    /// The kind of fabric.
    pub fn link_layer(&self) -> LinkLayer {
        link_layer(&self.gid)
    }

    /// The GID that packets are sent from, as an address.
    pub fn ip(&self) -> IpAddr {
        ip(&self.gid)
    }
}

impl Port {
    /// Opens the ports that `options` allow, apart from those of the devices that are `known`.
    /// Checking a clock takes 10 ms, or up to 310 ms where it is slow to read.
    pub fn open_all(
        options: &Options,
        known: impl Fn(&str) -> bool,
    ) -> Result<Vec<Result<Self, Error>>, Error> {
        let list = DeviceList::new(&options.library)?;
        let mut names = list.names();
        if names.is_empty() {
            return Err((list.others.first().cloned()).map_or(Error::NoDevice, Error::OtherKind));
        }
        if let Some(name) = &options.device {
            names = vec![name.clone()];
        }
        let of_device = |name: &String| {
            let count = list.open(name)?.attributes()?.phys_port_cnt;
            let numbers = match options.port {
                None => 1..=count,
                Some(port) if (1..=count).contains(&port) => port..=port,
                Some(port) => {
                    let device = name.clone();
                    return Err(Error::UnknownPort {
                        device,
                        port,
                        count,
                    });
                }
            };
            // Each opens the device for itself, and so gets its own events.
            let open = |number| Ok(Self::new(Arc::new(list.open(name)?), number, options));
            Ok(Vec::from_iter(numbers.map(open)))
        };
        let found = names.iter().filter(|name| !known(name)).map(of_device);
        Ok(found
            .flat_map(|ports| ports.unwrap_or_else(|error| vec![Err(error)]))
            .collect())
    }

    fn new(device: Arc<Device>, number: u8, options: &Options) -> Self {
        Self {
            verdict: match options.hardware_timestamps {
                true => clock_check::check(&device),
                false => Verdict::refusal("hardware timestamps are turned off"),
            },
            device,
            number,
            options: options.clone(),
        }
    }

    /// Its device's name.
    pub fn device(&self) -> &str {
        &self.device.name
    }

    /// Why its device's clock cannot be used, if it cannot.
    pub fn no_clock_reason(&self) -> Option<&str> {
        self.verdict.clock.as_ref().err().map(String::as_str)
    }

    /// What its events have said since the last call. It does not block.
    pub fn take_news(&self) -> Option<News> {
        self.device.take_news(self.number)
    }

    /// Its GIDs, each as its index, address and type.
    pub fn gids(&self) -> Result<Vec<String>, Error> {
        let table = gid_table(&self.device, self.number, &self.device.port(self.number)?);
        Ok(table.iter().map(describe).collect())
    }

    /// Its present state, or why it cannot be used now. This asks the firmware, which takes milliseconds.
    pub fn attachment(&self) -> Result<Attachment, Error> {
        let (device, port) = (self.device.name.clone(), self.number);
        let attributes = self.device.port(port)?;
        match attributes.state {
            IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER => {}
            IBV_PORT_INIT | IBV_PORT_ARMED => return Err(Error::PortInactive { device, port }),
            _ => return Err(Error::PortDown { device, port }),
        }
        let table = gid_table(&self.device, port, &attributes);
        let is_roce = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let gid = choose_gid(&table, is_roce, &self.options);
        Ok(Attachment {
            gid: gid.map_err(|(wanted, fix)| Error::NoGid {
                device,
                port,
                wanted,
                present: table.iter().map(describe).collect(),
                fix,
            })?,
            lid: attributes.lid,
            lmc: attributes.lmc & 7,
            partition: self.partition(attributes.pkey_tbl_len)?,
            needs_global_route: u32::from(attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            mtu: attributes.active_mtu as u8,
            rate: Rate::from_port(attributes.active_speed.into(), attributes.active_width),
        })
    }

    /// The index and value of the wanted partition key, as a full member if the port is one.
    fn partition(&self, table_length: u16) -> Result<(u16, u16), Error> {
        let key_at = |index| self.device.partition_key(self.number, index);
        let Some(wanted) = self.options.partition_key else {
            let key = key_at(0).map_err(Error::verb("query the partition key"))?;
            return Ok((0, key));
        };
        (0..table_length)
            .filter_map(|index| Some((index, key_at(index).ok()?)))
            // Partition 0 marks an empty entry.
            .filter(|(_, key)| key & PARTITION_BITS != 0 && (key ^ wanted) & PARTITION_BITS == 0)
            .max_by_key(|&(_, key)| key)
            .ok_or_else(|| Error::NoPartition {
                device: self.device.name.clone(),
                port: self.number,
                key: wanted,
            })
    }
}

impl std::fmt::Debug for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} port {}", self.device.name, self.number)
    }
}

/// On failure, gives what was wanted and the fix.
fn choose_gid(
    table: &[Gid],
    is_roce: bool,
    options: &Options,
) -> Result<Gid, (String, &'static str)> {
    if let Some(index) = options.gid_index.or((!is_roce).then_some(0)) {
        let found = table.iter().find(|gid| gid.index == index);
        return found.copied().ok_or((
            format!("GID at index {index}"),
            "use one of those, or set no index",
        ));
    }
    if let Some(gid) = table.iter().find(|gid| has_address(gid, options)) {
        return Ok(*gid);
    }
    table
        .iter()
        .filter(|gid| link_layer(gid) == LinkLayer::RoceV2)
        // Routable addresses first. Ties go by address, which a link flap does not reorder.
        .min_by_key(|gid| (Ipv6Addr::from(gid.bytes).is_unicast_link_local(), ip(gid)))
        .copied()
        .ok_or((
            "RoCE v2 GID".into(),
            "give its network interface an IP address",
        ))
}

fn has_address(gid: &Gid, options: &Options) -> bool {
    link_layer(gid) == LinkLayer::RoceV2 && options.ip.map(|ip| ip.to_canonical()) == Some(ip(gid))
}

fn gid_table(device: &Device, port: u8, attributes: &ibv_port_attr) -> Vec<Gid> {
    // An address handle names its GID in one byte, so higher indexes are of no use.
    let indexes = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
    indexes
        .filter_map(|index| device.gid(port, index))
        .collect()
}

fn describe(gid: &Gid) -> String {
    format!("{}: {} ({})", gid.index, ip(gid), link_layer(gid))
}

fn ip(gid: &Gid) -> IpAddr {
    Ipv6Addr::from(gid.bytes).to_canonical()
}

fn link_layer(gid: &Gid) -> LinkLayer {
    match gid.kind {
        IBV_GID_TYPE_IB => LinkLayer::InfiniBand,
        IBV_GID_TYPE_ROCE_V1 => LinkLayer::RoceV1,
        _ => LinkLayer::RoceV2,
    }
}
