//! `fabric path` and `fabric sa`, which ask the subnet administrator.

use std::path::PathBuf;

use unisono_rdma::sa::{Client, LocalPort, Options};

use super::report::{Report, nanoseconds};
use super::values::{LimitArgs, number};

#[derive(clap::Args, Debug)]
pub struct PortArgs {
    /// The device to ask from [default: the first with an active InfiniBand port]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// The port to ask from [default: the first active one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The name or path of libibumad
    #[arg(long, value_name = "PATH", default_value = Options::DEFAULT_LIBRARY)]
    umad_library: PathBuf,
}

#[derive(clap::Args, Debug)]
pub struct PathArgs {
    /// The destination's LID, in decimal or after 0x
    #[arg(long, value_name = "LID", value_parser = unicast_lid)]
    dlid: u16,
    /// The partition to find the path in [default: the administrator's choice]
    #[arg(long, value_name = "KEY", value_parser = partition_key)]
    pkey: Option<u16>,
    #[command(flatten)]
    limit: LimitArgs,
    #[command(flatten)]
    port: PortArgs,
}

pub fn path(args: PathArgs) -> anyhow::Result<Report> {
    let mut options = options(args.port);
    options.pkey = args.pkey;
    options.limit = args.limit.limit()?;
    let mut client = Client::open(&options)?;
    // The queries that follow are timed by it.
    client.response_time()?;
    let path = client.path(args.dlid)?;
    let local = client.local_rate()?;

    let mut report = about(client.port());
    report
        .key("dlid", args.dlid)
        .line("to", format!("LID {}", args.dlid));
    report.key("reported_rate_enum", path.reported_rate.code());
    if path.rate != path.reported_rate {
        report.line("before the limit", path.reported_rate);
    }
    report
        .rate(path.rate, path.rate.data_gbps())
        .inter_packet_delay(local, path.rate)
        .key("mtu", path.mtu)
        .line("MTU", format!("{} bytes", path.mtu))
        .key("sl", path.service_level)
        .line("service level", path.service_level)
        .key("pkey", path.pkey)
        .line("partition key", format!("{:#06x}", path.pkey))
        .key("packet_lifetime_value", path.packet_lifetime.exponent())
        .key(
            "packet_lifetime_ns",
            nanoseconds(path.packet_lifetime.duration()),
        )
        .line("packet lifetime", path.packet_lifetime)
        .key("rc_timeout_value", path.rc_timeout)
        .line("RC timeout", format!("code {}", path.rc_timeout));
    Ok(report)
}

pub fn sa(args: PortArgs) -> anyhow::Result<Report> {
    let mut client = Client::open(&options(args))?;
    let response_time = client.response_time()?;
    let lid = client.port().administrator_lid;

    let mut report = about(client.port());
    report
        .key("sm_lid", lid)
        .line("administrator", format!("LID {lid}"))
        .response_time(response_time);
    Ok(report)
}

fn options(args: PortArgs) -> Options {
    let mut options = Options::default();
    options.library = args.umad_library;
    options.device = args.device;
    options.port = args.port;
    options
}

fn about(port: &LocalPort) -> Report {
    let mut report = Report::default();
    report
        .key("device", port.device.as_str())
        .key("port", port.number)
        .key("slid", port.lid)
        .line("from", format!("{port}, LID {}", port.lid));
    report
}

fn unicast_lid(text: &str) -> Result<u16, &'static str> {
    number(text, 1..=0xbfff).ok_or("give a unicast LID, from 1 to 49151 (0xbfff)")
}

fn partition_key(text: &str) -> Result<u16, &'static str> {
    number(text, 0..=0xffff)
        .filter(|key| key & 0x7fff != 0)
        .ok_or("give a partition key, from 0x0001 to 0x7fff or from 0x8001 to 0xffff")
}
