//! RDMA ports and network interfaces. Nothing here changes a device.

use unisono_api::config::{Config, TransportChoice};
use unisono_net::udp::{hardware_stamps, interface_exists};
use unisono_rdma::rate::Rate;
use unisono_rdma::verbs::{self, Description, Endpoint, Options};

use super::findings::{Level, Report};
use crate::ports::verbs_options;

/// Returns whether there is any RDMA port. `own` is a configuration, and this host's place in it.
pub fn examine_rdma(own: Option<(&Config, usize)>, report: &mut Report) -> bool {
    let options = own.map_or_else(Options::default, |(config, at)| {
        verbs_options(config, &config.hosts[at])
    });
    let required = options.device.is_some()
        || own.is_some_and(|(config, _)| config.network.transport == TransportChoice::Rdma);
    // Only the port that the daemon would choose can be a problem. A spare one may be down.
    match Endpoint::open(&options) {
        Ok(endpoint) => {
            let Description { device, port, .. } = endpoint.describe();
            let text = format!("the daemon would use {device} port {port}");
            report.add("rdma", Level::Ok, text);
        }
        Err(error) if required => report.add("rdma", Level::Problem, error),
        Err(error) => report.add("rdma", Level::Note, error),
    }
    let ports = verbs::list_ports(&options.library).unwrap_or_default();
    for listed in &ports {
        let (device, port) = (Some(listed.device.clone()), Some(listed.port));
        match Endpoint::open(&Options {
            device,
            port,
            gid_index: None,
            hardware_timestamps: true,
            ..options.clone()
        }) {
            Ok(endpoint) => examine_port(endpoint.describe(), &listed.gids, report),
            Err(error) => report.add("rdma", Level::Note, error),
        }
    }
    !ports.is_empty()
}

fn examine_port(port: &Description, gids: &[String], report: &mut Report) {
    let name = format!("{} port {}", port.device, port.port);
    let rate = Rate::from_port(port.active_speed.into(), port.active_width)
        .map_or("an unknown rate".into(), |rate| rate.to_string());
    let text = format!(
        "{name}: {}, {rate}, LID {}, partition {:#06x}, GIDs {}",
        port.link_layer,
        port.lid,
        port.partition_key,
        gids.join(", ")
    );
    report.add("rdma", Level::Ok, text);
    let khz = |figure: Option<u64>| figure.map_or("none".into(), |khz| format!("{khz} kHz"));
    let clock = format!(
        "clock claimed {}, measured {}",
        khz(port.claimed_khz),
        khz(port.measured_khz)
    );
    match &port.no_clock_reason {
        None => report.add(
            "stamps",
            Level::Ok,
            format!("{name}: hardware stamps; {clock}"),
        ),
        Some(reason) => {
            let text = format!(
                "{name}: user stamps only: {reason}; {clock}; update its firmware and driver, or probe over UDP"
            );
            report.add("stamps", Level::Note, text);
        }
    }
}

pub fn examine_interfaces(own: Option<(&Config, usize)>, report: &mut Report) {
    if std::fs::read_to_string("/proc/sys/net/core/tstamp_allow_data")
        .is_ok_and(|allowed| allowed.trim() == "0")
    {
        let text = "the kernel withholds transmit stamps from ordinary users; run `sysctl net.core.tstamp_allow_data=1`";
        report.add("stamps", Level::Note, text);
    }
    let findings = if let Some((config, place)) = own {
        let addresses = |place: usize| config.hosts[place].address.look_up().unwrap_or_default();
        let device = config.network.device.clone();
        let interface = device.filter(|name| interface_exists(name));
        let ips = Vec::from_iter(addresses(place).iter().map(|address| address.ip()));
        let peer = addresses((place + 1) % config.hosts.len()).first().copied();
        vec![hardware_stamps(interface, ips, peer)]
    } else {
        let entries = std::fs::read_dir("/sys/class/net").into_iter().flatten();
        let physical = entries
            .flatten()
            .filter(|it| it.path().join("device").exists());
        let names = physical.map(|entry| entry.file_name().into_string().ok());
        Vec::from_iter(names.map(|name| hardware_stamps(name, Vec::new(), None)))
    };
    for finding in findings {
        match finding {
            Ok(source) => report.add(
                "stamps",
                Level::Ok,
                format!("UDP has hardware stamps: {source}"),
            ),
            Err(reason) => report.add(
                "stamps",
                Level::Note,
                format!(
                    "UDP has kernel stamps: {reason}; see docs/guides/ethernet.md for hardware stamps"
                ),
            ),
        }
    }
}
