//! The addresses behind `--join`, at which a host asks to join an open cluster.

use std::io;
use std::net::SocketAddr;

use unisono_api::config::hosts::Address;
use unisono_core::HostId;

use super::resolver::Resolver;

#[derive(Debug)]
pub struct Seeds {
    address: Address,
    resolver: Resolver,
    is_watching: bool,
}

impl Seeds {
    pub fn start(address: Address) -> io::Result<Self> {
        Ok(Self {
            address,
            resolver: Resolver::start()?,
            is_watching: false,
        })
    }

    /// Gives the newest lookup. The name may stand for thousands of hosts, so only an applicant looks it up.
    pub fn poll(&mut self, is_applying: bool) -> Option<io::Result<Vec<SocketAddr>>> {
        if std::mem::replace(&mut self.is_watching, is_applying) != is_applying {
            let address = is_applying.then(|| self.address.clone());
            self.resolver.watch(HostId::ANY, address);
        }
        Some(self.resolver.next_answer()?.1)
    }
}
