//! RDMA ports and network interfaces. Nothing here changes a device.

use unisono_api::config::hosts::Host;
use unisono_api::config::{Config, TransportChoice};
use unisono_net::udp::hardware_stamps;
use unisono_rdma::verbs::{Endpoint, Options, Port};

use super::findings::Report;
use crate::ports::{named_interface, verbs_options};

/// Returns whether there is any RDMA port. `own` is a configuration, and this host in it.
pub fn examine_rdma(own: Option<(&Config, &Host)>, report: &mut Report) -> bool {
    let options = own.map_or_else(Options::default, |(config, host)| {
        verbs_options(config, Some(host))
    });
    let required = options.device.is_some()
        || own.is_some_and(|(config, _)| config.network.transport == TransportChoice::Rdma);
    let ports = Port::open_all(&options, |_| false).unwrap_or_else(|error| vec![Err(error)]);
    let (has_any, mut errors) = (ports.iter().any(Result::is_ok), Vec::new());
    let count = ports.len();
    for port in ports {
        let examined = port.and_then(|port| {
            let endpoint = Endpoint::open(&port, &port.attachment()?, 0)?;
            examine_port(&endpoint, &port.gids()?, report);
            Ok(())
        });
        errors.extend(examined.err());
    }
    // A spare port may be down, if another works.
    let is_problem = required && errors.len() == count;
    for error in errors {
        match is_problem {
            true => report.problem("rdma", error),
            false => report.note("rdma", error),
        }
    }
    has_any
}

fn examine_port(endpoint: &Endpoint, gids: &[String], report: &mut Report) {
    let port = endpoint.describe();
    let name = format!("{} port {}", port.device, port.port);
    let rate = port
        .rate
        .map_or("an unknown rate".into(), |rate| rate.to_string());
    let text = format!(
        "{name}: {}, {rate}, LID {}, partition {:#06x}, GIDs {}",
        port.link_layer,
        port.lid,
        port.partition_key,
        gids.join(", ")
    );
    report.ok("rdma", text);
    let khz = |figure: Option<u64>| figure.map_or("none".into(), |khz| format!("{khz} kHz"));
    let [claimed, measured] = [port.claimed_khz, port.measured_khz].map(khz);
    let clock = format!("clock claimed {claimed}, measured {measured}");
    match (endpoint.clock(), &port.no_clock_reason) {
        (Some(it), _) => report.ok(
            "stamps",
            format!(
                "{name}: hardware stamps; {clock}, read through {}",
                it.method()
            ),
        ),
        (None, reason) => report.note(
            "stamps",
            format!(
                "{name}: user stamps only, so UDP is better; {clock}: {}",
                reason.as_deref().unwrap_or_default()
            ),
        ),
    }
}

pub fn examine_interfaces(own: Option<(&Config, &Host)>, report: &mut Report) {
    if std::fs::read_to_string("/proc/sys/net/core/tstamp_allow_data")
        .is_ok_and(|allowed| allowed.trim() == "0")
    {
        let text = "the kernel withholds transmit stamps from ordinary users; run `sysctl net.core.tstamp_allow_data=1`";
        report.note("stamps", text);
    }
    let findings = if let Some((config, own)) = own {
        let addresses = |host: &Host| host.address.look_up().unwrap_or_default();
        let interface = named_interface(config);
        let ips = Vec::from_iter(addresses(own).iter().map(|address| address.ip()));
        let next = config.hosts.iter().skip_while(|&host| host != own).nth(1);
        let peer = addresses(next.unwrap_or(&config.hosts[0])).first().copied();
        vec![hardware_stamps(interface, ips, peer)]
    } else {
        let entries = std::fs::read_dir("/sys/class/net").into_iter().flatten();
        let physical = entries
            .flatten()
            .filter(|it| it.path().join("device").exists());
        let names = physical.map(|entry| entry.file_name().into_string().ok());
        Vec::from_iter(names.map(|name| hardware_stamps(name, Vec::new(), None)))
    };
    let advice = "see docs/guides/ethernet.md for hardware stamps";
    for finding in findings {
        match finding {
            Ok(source) => report.ok("stamps", format!("UDP has hardware stamps: {source}")),
            Err(why) => report.note("stamps", format!("UDP has kernel stamps: {why}; {advice}")),
        }
    }
}
