//! Checks that a daemon can run well on this host, with the devices that it would choose.

mod cluster;
mod devices;
mod findings;
mod machine;

use std::path::Path;
use std::time::Duration;

use unisono_api::config::{self, Config};

use findings::Level;
pub use findings::Report;

/// Runs every check for the host called `name` in `config`, and watches the daemon in `run_dir`.
pub fn examine(
    config: Option<&Path>,
    name: Option<String>,
    run_dir: &Path,
    watch: Duration,
) -> Report {
    let mut report = Report::new();
    let loaded = config.map(|path| {
        let config = Config::load(path)?;
        let place = config.place_of(&name.unwrap_or_else(config::host_name))?;
        anyhow::Ok((config, place))
    });
    if let Some(Err(error)) = &loaded {
        report.add("config", Level::Problem, format!("{error:#}"));
    }
    let loaded = loaded.and_then(Result::ok);
    let own = loaded.as_ref().map(|(config, place)| (config, *place));

    machine::examine_counter(&mut report);
    let has_rdma = devices::examine_rdma(own, &mut report);
    machine::examine_locked_memory(has_rdma, &mut report);
    devices::examine_interfaces(own, &mut report);
    if let Some((config, place)) = own {
        cluster::examine_addresses(config, config.hosts[place].id(), &mut report);
    }
    let name = own.map(|(config, place)| config.hosts[place].name.as_str());
    cluster::examine_daemon(run_dir, name, watch, &mut report);
    report
}
