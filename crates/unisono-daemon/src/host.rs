//! This host: its configuration, its clocks, its node and its warnings.

use anyhow::{Result, ensure};
use unisono_api::config::Config;
use unisono_api::config::hosts::Host;
use unisono_core::link::Link;
use unisono_core::settings::{Role, Settings};
use unisono_core::time::{Cpu, Time};
use unisono_core::{HostId, Node};
use unisono_net::system::SystemClock;

use crate::warnings::Warnings;

#[derive(Debug)]
pub struct ThisHost {
    pub id: HostId,
    pub config: Config,
    pub system: SystemClock,
    pub node: Node,
    pub warnings: Warnings,
}

impl ThisHost {
    pub fn name(&self) -> &str {
        self.config.roster.name(self.id)
    }

    pub fn settings(&self) -> &Settings {
        self.config.roster.settings()
    }

    pub fn now(&self) -> Time<Cpu> {
        self.system.host().now()
    }

    pub fn is_reference(&self) -> bool {
        self.config.roster.references().any(|it| it == self.id)
    }

    /// Whether the link to `peer` may be one of the sweep's, which probes each host in turn. It
    /// opens a link every few seconds, so the log and the metrics leave those out.
    pub fn may_be_swept(&self, peer: HostId) -> bool {
        let role = self.node.link(peer).and_then(Link::role);
        self.settings().probes.sweep_rate > 0
            && !role.is_some_and(Role::is_for_time)
            && !self.config.are_linked(self.id, peer)
    }

    /// Takes a changed configuration. One that is refused changes nothing. Gives the old one.
    pub fn reload(&mut self, mut config: Config) -> Result<Config> {
        let old = &self.config;
        let listed = old.host(self.id).filter(|_| old.roster.is_listed(self.id));
        let own = match config.find(self.name()) {
            Err(_) if listed.is_none() && config.roster.is_open() => None,
            own => Some(own?),
        };
        let place = |host: &Host| (host.id(), host.address.clone());
        ensure!(
            own.map(place) == listed.map(place),
            "this host's own name or address changed, which needs a restart"
        );
        let mut settings = config.roster.settings().clone();
        settings.layout = self.settings().layout.clone();
        settings.failover.candidates = self.settings().failover.candidates;
        ensure!(
            (&settings, &config.network, &config.rdma, &config.history)
                == (self.settings(), &old.network, &old.rdma, &old.history),
            "only the hosts, the layout, the candidates, the generation, `[utc]` and the key can be reloaded; other settings need a restart"
        );
        self.node.set_roster(config.roster.clone(), self.now());
        config.set_roster(self.node.roster().clone());
        Ok(std::mem::replace(&mut self.config, config))
    }
}
