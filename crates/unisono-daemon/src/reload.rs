//! Takes a changed configuration without stopping.

use anyhow::{Result, ensure};
use unisono_api::config::Config;

use super::Daemon;

const TOPIC: &str = "reload";

impl Daemon {
    /// A configuration that cannot be taken changes nothing.
    pub(super) fn reload(&mut self, loaded: Result<Config>) {
        self.warnings.forget(TOPIC);
        match loaded.and_then(|config| self.take(config)) {
            Ok(()) => tracing::info!(
                "reloaded the configuration: {} hosts",
                self.config.hosts.len()
            ),
            Err(error) => self.warnings.warn(
                TOPIC,
                None,
                format_args!("keeping the old configuration: {error:#}"),
            ),
        }
    }

    fn take(&mut self, config: Config) -> Result<()> {
        let (old, own) = (&self.config, &self.config.hosts[self.place]);
        let place = config.place_of(&own.name)?;
        let mut settings = config.roster.settings().clone();
        settings.layout = old.roster.settings().layout.clone();
        settings.failover.candidates = old.roster.settings().failover.candidates;
        ensure!(
            config.roster.members()[place].id == old.roster.members()[self.place].id
                && config.hosts[place].address == own.address,
            "this host's own name or address changed, which needs a restart"
        );
        ensure!(
            (&settings, &config.network, &config.rdma, &config.history)
                == (old.roster.settings(), &old.network, &old.rdma, &old.history),
            "only the hosts, the layout, the candidates and the key can be reloaded; other settings need a restart"
        );

        self.state_dir.add_keys(&config);
        (self.config, self.place) = (config, place);
        self.node
            .set_roster(self.config.roster.clone(), self.clock.now());
        // Their addresses may have changed.
        for peer in self.node.peers() {
            self.ports
                .udp
                .add_peer(peer, &self.config, &mut self.warnings);
        }
        Ok(())
    }
}
