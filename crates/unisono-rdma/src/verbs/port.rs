//! Choosing a device, a port, a GID and a partition.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use super::address::PARTITION_BITS;
use super::device::{Device, DeviceList, Gid};
use super::sys::*;
use super::{Error, LinkLayer, Options};

/// A port, in whatever state.
#[derive(Clone, Debug)]
pub struct ListedPort {
    /// The device's name.
    pub device: String,
    /// The port's number, from 1.
    pub port: u8,
    /// Its GIDs, each as its index, address and type.
    pub gids: Vec<String>,
}

/// The ports of every device that `library` can open.
pub fn list_ports(library: &std::path::Path) -> Result<Vec<ListedPort>, Error> {
    let list = DeviceList::new(library)?;
    let mut ports = Vec::new();
    for device in list.names().iter().filter_map(|name| list.open(name).ok()) {
        for port in 1..=device.attributes()?.phys_port_cnt {
            let table = gid_table(&device, port, &device.port(port)?);
            ports.push(ListedPort {
                device: device.name.clone(),
                port,
                gids: table.iter().map(describe).collect(),
            });
        }
    }
    Ok(ports)
}

/// An active port, with the GID to send from.
pub struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub gid: Gid,
}

impl Port {
    /// Applies the rules that [`Options`] states.
    pub fn choose(options: &Options) -> Result<Self, Error> {
        let list = DeviceList::new(&options.library)?;
        let mut names = list.names();
        if names.is_empty() {
            return Err(Error::NoDevice);
        }
        if let Some(name) = &options.device {
            names = vec![name.clone()];
        }
        let mut usable = Vec::new();
        let mut refusals = Vec::new();
        for name in names {
            let ports = list
                .open(&name)
                .and_then(|device| Self::all_of(Arc::new(device), options));
            for port in ports.unwrap_or_else(|refusal| vec![Err(refusal)]) {
                match port {
                    Ok(port) => usable.push(port),
                    Err(refusal) => refusals.push(refusal),
                }
            }
        }
        let best = usable.into_iter().min_by_key(|port| {
            (
                !has_address(&port.gid, options),
                port.link_layer() != LinkLayer::InfiniBand,
            )
        });
        // A spare port without a cable is normal, so blame the port that came closest to working.
        let closest = refusals.into_iter().min_by_key(|refusal| match refusal {
            Error::UnknownPort { .. } => 2,
            Error::PortDown { .. } => 1,
            _ => 0,
        });
        best.ok_or(closest.unwrap_or(Error::NoDevice))
    }

    fn all_of(device: Arc<Device>, options: &Options) -> Result<Vec<Result<Self, Error>>, Error> {
        let count = device.attributes()?.phys_port_cnt;
        let numbers = match options.port {
            None => 1..=count,
            Some(port) if (1..=count).contains(&port) => port..=port,
            Some(port) => {
                return Err(Error::UnknownPort {
                    device: device.name.clone(),
                    port,
                    count,
                });
            }
        };
        Ok(numbers
            .map(|number| Self::examine(device.clone(), number, options))
            .collect())
    }

    fn examine(device: Arc<Device>, port: u8, options: &Options) -> Result<Self, Error> {
        let attributes = device.port(port)?;
        let name = device.name.clone();
        match attributes.state {
            IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER => {}
            IBV_PORT_INIT | IBV_PORT_ARMED => {
                return Err(Error::PortInactive { device: name, port });
            }
            _ => return Err(Error::PortDown { device: name, port }),
        }
        let table = gid_table(&device, port, &attributes);
        let is_roce = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let gid = choose_gid(&table, is_roce, options).map_err(|(wanted, fix)| Error::NoGid {
            device: name,
            port,
            wanted,
            present: table.iter().map(describe).collect(),
            fix,
        })?;
        Ok(Self {
            device,
            number: port,
            attributes,
            gid,
        })
    }

    pub fn link_layer(&self) -> LinkLayer {
        link_layer(&self.gid)
    }

    /// The index and value of the wanted partition key, as a full member if the port is one.
    pub fn partition(&self, wanted: Option<u16>) -> Result<(u16, u16), Error> {
        let key_at = |index| self.device.partition_key(self.number, index);
        let Some(wanted) = wanted else {
            let key = key_at(0).map_err(Error::verb("query the partition key"))?;
            return Ok((0, key));
        };
        (0..self.attributes.pkey_tbl_len)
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
    if let (Some(ip), None) = (options.ip, &options.device) {
        return Err((
            format!("RoCE v2 GID for {ip}"),
            "name the device, or use its address in the cluster",
        ));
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
