//! RDMA ports and network interfaces. Nothing here changes a device.

use unisono_api::config::TransportChoice;
use unisono_net::udp::hardware_stamps;
use unisono_rdma::rate::Rate;
use unisono_rdma::verbs::{self, Description, Endpoint, Options};

use super::{Level, Report, Seat};

/// Returns whether there is any RDMA port.
pub fn examine_rdma(seat: Option<&Seat>, report: &mut Report) -> bool {
    let options = seat.map_or_else(Options::default, |seat| {
        unisono_daemon::verbs_options(&seat.config, seat.place)
    });
    let required = options.device.is_some()
        || seat.is_some_and(|seat| seat.config.network.transport == TransportChoice::Rdma);
    // The daemon's own choice first: a spare port that is down is no problem.
    match Endpoint::open(&options) {
        Ok(endpoint) => {
            let Description { device, port, .. } = endpoint.describe();
            report.add(
                "rdma",
                Level::Ok,
                format!("the daemon would use {device} port {port}"),
            );
        }
        Err(error) => report.add(
            "rdma",
            if required {
                Level::Problem
            } else {
                Level::Note
            },
            error,
        ),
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

pub fn examine_interfaces(seat: Option<&Seat>, report: &mut Report) {
    if std::fs::read_to_string("/proc/sys/net/core/tstamp_allow_data")
        .is_ok_and(|allowed| allowed.trim() == "0")
    {
        let text = "the kernel withholds transmit stamps from ordinary users; run `sysctl net.core.tstamp_allow_data=1`";
        report.add("stamps", Level::Note, text);
    }
    let findings = match seat {
        Some(Seat { config, place }) => {
            let addresses =
                |place: usize| config.hosts[place].address.look_up().unwrap_or_default();
            let interface = config
                .network
                .device
                .clone()
                .filter(|name| unisono_net::udp::interface_exists(name));
            let own = addresses(*place)
                .iter()
                .map(|address| address.ip())
                .collect();
            vec![hardware_stamps(
                interface,
                own,
                addresses((place + 1) % config.hosts.len()).first().copied(),
            )]
        }
        None => {
            let entries = std::fs::read_dir("/sys/class/net")
                .into_iter()
                .flatten()
                .flatten();
            let physical = entries.filter(|entry| entry.path().join("device").exists());
            physical
                .map(|entry| {
                    hardware_stamps(entry.file_name().into_string().ok(), Vec::new(), None)
                })
                .collect()
        }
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
