//! Checks that a daemon can run well on this host, with the devices that it would choose.

mod cluster;
mod devices;
mod findings;
mod machine;

use std::path::Path;
use std::time::Duration;

use unisono_api::config::{self, Config};
use unisono_api::control::is_listening;

pub use findings::Report;

/// Runs every check for the host called `name` in `config`, and watches the daemon in `run_dir`.
pub fn examine(
    config: Option<&Path>,
    name: Option<String>,
    run_dir: &Path,
    watch: Duration,
) -> Report {
    let mut report = Report::new();
    let config = config.and_then(|path| reported(Config::load(path), &mut report));
    let name = name.unwrap_or_else(config::host_name);
    let own = (config.as_ref())
        .and_then(|config| Some((config, reported(config.own_host(&name), &mut report)?)));
    let own = own.as_ref().map(|(config, host)| (*config, host));

    machine::examine_counter(&mut report);
    let has_rdma = devices::examine_rdma(own, &mut report);
    machine::examine_locked_memory(has_rdma, &mut report);
    devices::examine_interfaces(own, &mut report);
    if let Some((config, host)) = own {
        cluster::examine_addresses(config, host.id(), is_listening(run_dir), &mut report);
    }
    let name = own.map(|(_, host)| host.name.as_str());
    cluster::examine_daemon(run_dir, name, watch, &mut report);
    report
}

fn reported<T>(result: anyhow::Result<T>, report: &mut Report) -> Option<T> {
    result
        .map_err(|error| report.problem("config", format!("{error:#}")))
        .ok()
}
