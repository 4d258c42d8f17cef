//! The addresses of this cluster's hosts. An NTP server at one of them may follow cluster time.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use unisono_api::config::Config;

use crate::thread::spawn;

#[derive(Debug, Default)]
pub struct OwnAddresses {
    /// Those of the listed hosts, as far as they have been looked up.
    listed: HashSet<IpAddr>,
    lookups: Option<Receiver<IpAddr>>,
}

impl OwnAddresses {
    /// None while that is not yet known. The first call begins to look names up.
    pub fn contains(&mut self, ip: IpAddr, config: &Config) -> Option<bool> {
        let roster = &config.roster;
        let lookups = self.lookups.get_or_insert_with(|| {
            let addresses = config.hosts[..roster.listed()]
                .iter()
                .map(|it| it.address.clone());
            let (literal, named): (Vec<_>, Vec<_>) =
                addresses.partition(|it| it.literal().is_some());
            (self.listed).extend(
                literal
                    .iter()
                    .filter_map(|it| Some(it.literal()?.ip().to_canonical())),
            );
            let (sender, lookups) = channel();
            if !named.is_empty() {
                let _ = spawn("lookup", move || {
                    let mut found = named.iter().flat_map(|it| it.look_up().unwrap_or_default());
                    let _ = found.try_for_each(|it| sender.send(it.ip().to_canonical()));
                });
            }
            lookups
        });
        let is_whole = loop {
            match lookups.try_recv() {
                Ok(found) => self.listed.insert(found),
                Err(error) => break error == TryRecvError::Disconnected,
            };
        };
        let mut joined = roster.members()[roster.listed()..]
            .iter()
            .filter_map(|it| roster.joined_address(it.id));
        let is_own = self.listed.contains(&ip) || joined.any(|it| it.ip() == ip);
        (is_own || is_whole).then_some(is_own)
    }
}
