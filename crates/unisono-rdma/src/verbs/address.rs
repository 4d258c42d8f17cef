//! The address of an endpoint, as it travels between hosts.
//!
//! | Bytes | Field, big-endian |
//! |---|---|
//! | 0 | Version, 1 |
//! | 1 | Link layer: 1 InfiniBand, 2 RoCE v1, 3 RoCE v2 |
//! | 2 | Flags: bit 0 is set if the port needs a global route header |
//! | 3 | The port's MTU code |
//! | 4..6 | LID |
//! | 6..8 | Partition key |
//! | 8..12 | Queue pair number |
//! | 12..16 | Queue key |
//! | 16..32 | GID |
//! | 32 | LMC: the port also answers to the LIDs that differ from its own in so many low bits |
//! | 33..36 | Written as zero, ignored when read |

use std::net::Ipv6Addr;

use super::{Error, LinkLayer};

/// The length of an encoded [`Address`].
pub const ADDRESS_LEN: usize = 36;

const VERSION: u8 = 1;
const LARGEST_LMC: u8 = 7;
const FIRST_MULTICAST_LID: u16 = 0xc000;
/// Queue pairs 0 and 1 belong to the fabric's management, and the last number means multicast.
pub(super) const ORDINARY_QUEUE_PAIRS: std::ops::Range<u32> = 2..0xff_ffff;
/// The bits of a partition key that name the partition. The top bit marks a full member.
pub(super) const PARTITION_BITS: u16 = 0x7fff;

/// A decoded address. Its public fields are what a path query needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The kind of fabric.
    pub link_layer: LinkLayer,
    /// The port's local identifier; 0 on RoCE.
    pub lid: u16,
    /// The port's global identifier.
    pub gid: [u8; 16],
    /// The partition key, with its membership bit.
    pub partition_key: u16,
    pub(super) lmc: u8,
    pub(super) needs_global_route: bool,
    pub(super) mtu: u8,
    pub(super) queue_pair: u32,
    pub(super) queue_key: u32,
}

impl Address {
    /// Reads what [`Endpoint::address`](super::Endpoint::address) wrote.
    pub fn decode(bytes: &[u8; ADDRESS_LEN]) -> Result<Self, Error> {
        if bytes[0] != VERSION {
            return Err(Error::AddressVersion(bytes[0]));
        }
        let address = Self {
            link_layer: match bytes[1] {
                1 => LinkLayer::InfiniBand,
                2 => LinkLayer::RoceV1,
                3 => LinkLayer::RoceV2,
                _ => return Err(Error::BadAddress("unknown link layer")),
            },
            needs_global_route: bytes[2] & 1 != 0,
            mtu: bytes[3],
            lid: u16::from_be_bytes(field(bytes, 4)),
            partition_key: u16::from_be_bytes(field(bytes, 6)),
            queue_pair: u32::from_be_bytes(field(bytes, 8)),
            queue_key: u32::from_be_bytes(field(bytes, 12)),
            gid: field(bytes, 16),
            lmc: bytes[32],
        };
        address
            .flaw()
            .map_or(Ok(address), |flaw| Err(Error::BadAddress(flaw)))
    }

    /// How many flows lead to the port: one for each of its LIDs, or for each of many flow labels.
    /// RoCE v1 is not routed, and switches do not hash its label.
    pub fn flows(&self) -> u8 {
        match self.link_layer {
            LinkLayer::InfiniBand => 1 << self.lmc,
            LinkLayer::RoceV1 => 1,
            LinkLayer::RoceV2 => 1 << LARGEST_LMC,
        }
    }

    fn flaw(&self) -> Option<&'static str> {
        let ip = Ipv6Addr::from(self.gid).to_canonical();
        if !ORDINARY_QUEUE_PAIRS.contains(&self.queue_pair) {
            Some("reserved queue pair number")
        } else if !(1..=5).contains(&self.mtu) {
            Some("unknown MTU")
        } else if self.lmc > LARGEST_LMC {
            Some("the LMC is too large")
        } else if ip.is_multicast() || ip.is_unspecified() {
            Some("the GID names no single port")
        } else if self.link_layer == LinkLayer::InfiniBand
            && !(1..FIRST_MULTICAST_LID).contains(&self.lid)
        {
            Some("the LID names no single port")
        } else {
            None
        }
    }

    pub(super) fn encode(&self) -> [u8; ADDRESS_LEN] {
        let mut bytes = [0; ADDRESS_LEN];
        bytes[..4].copy_from_slice(&[
            VERSION,
            self.link_layer as u8,
            self.needs_global_route.into(),
            self.mtu,
        ]);
        bytes[4..6].copy_from_slice(&self.lid.to_be_bytes());
        bytes[6..8].copy_from_slice(&self.partition_key.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.queue_pair.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.queue_key.to_be_bytes());
        bytes[16..32].copy_from_slice(&self.gid);
        bytes[32] = self.lmc;
        bytes
    }

    /// Refuses a peer whose packets the fabric would drop in silence.
    pub(super) fn check_reaches(&self, peer: &Self) -> Result<(), Error> {
        let is_ipv4 = |address: &Self| Ipv6Addr::from(address.gid).to_ipv4_mapped().is_some();
        if self.link_layer != peer.link_layer {
            Err(Error::LinkLayerMismatch {
                ours: self.link_layer,
                theirs: peer.link_layer,
            })
        } else if self.link_layer == LinkLayer::InfiniBand && self.gid[..8] != peer.gid[..8] {
            Err(Error::Unreachable("InfiniBand subnet"))
        } else if self.link_layer == LinkLayer::RoceV2 && is_ipv4(self) != is_ipv4(peer) {
            Err(Error::Unreachable("IP address family"))
        } else if (self.partition_key ^ peer.partition_key) & PARTITION_BITS != 0 {
            Err(Error::Unreachable("partition"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[start + i])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(link_layer: LinkLayer, gid: &str) -> Address {
        Address {
            link_layer,
            lid: 0x0102,
            gid: gid.parse::<Ipv6Addr>().unwrap().octets(),
            partition_key: 0xffff,
            lmc: 0,
            needs_global_route: true,
            mtu: 5,
            queue_pair: 0x03_0405,
            queue_key: 0x0607_0809,
        }
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let address = address(LinkLayer::InfiniBand, "fe80::7");
        let mut bytes = [0; ADDRESS_LEN];
        bytes[..18].copy_from_slice(&[
            1, 1, 1, 5, 1, 2, 255, 255, 0, 3, 4, 5, 6, 7, 8, 9, 0xfe, 0x80,
        ]);
        bytes[31] = 7;
        assert_eq!(address.encode(), bytes);
        assert_eq!(Address::decode(&bytes).unwrap(), address);
    }

    #[test]
    fn malformed_addresses_are_refused() {
        let good = address(LinkLayer::InfiniBand, "fe80::7").encode();
        for (start, patch, cause) in [
            (0, &[2][..], "version 2"),
            (1, &[9], "link layer"),
            (3, &[6], "MTU"),
            (4, &[0xc0, 0], "LID"),
            (8, &[0, 0, 0, 1], "queue pair"),
            (16, &[0xff], "GID"),
            (32, &[8], "LMC"),
        ] {
            let mut bytes = good;
            bytes[start..start + patch.len()].copy_from_slice(patch);
            let message = Address::decode(&bytes).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn only_peers_of_one_fabric_are_reachable() {
        let infiniband = address(LinkLayer::InfiniBand, "fe80::1");
        let roce = address(LinkLayer::RoceV2, "::ffff:192.0.2.1");
        let refusal = |a: Address, b| a.check_reaches(&b).unwrap_err().to_string();
        assert!(refusal(infiniband, roce).contains("RoCE v2"));
        assert!(refusal(infiniband, address(LinkLayer::InfiniBand, "fec0::1")).contains("subnet"));
        assert!(refusal(roce, address(LinkLayer::RoceV2, "2001:db8::1")).contains("family"));
        assert!(
            refusal(
                infiniband,
                Address {
                    partition_key: 0x8001,
                    ..infiniband
                }
            )
            .contains("partition")
        );
        infiniband
            .check_reaches(&Address {
                partition_key: 0x7fff,
                ..infiniband
            })
            .unwrap();
    }
}
