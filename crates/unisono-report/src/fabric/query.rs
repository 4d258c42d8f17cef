//! `fabric path` and `fabric sa`, which ask the subnet administrator.

use unisono_rdma::rate::RateLimit;
use unisono_rdma::sa::{Client, LocalPort, Options};

use super::report::{Report, nanoseconds};

/// The path from the local port to `dlid`.
pub fn path(options: &Options, dlid: u16, limit: RateLimit) -> anyhow::Result<Report> {
    let mut client = Client::open(options)?;
    // The response time sets the timeouts of the queries that follow.
    client.response_time()?;
    let path = client.path(dlid)?;
    let rate = limit.apply(path.rate);
    let (local, lifetime) = (client.local_rate()?, path.packet_lifetime);

    let mut report = about(client.port());
    report.key("dlid", dlid).line("to", format!("LID {dlid}"));
    report.key("reported_rate_enum", path.rate.code());
    if rate != path.rate {
        report.line("before the limit", path.rate);
    }
    report
        .rate(rate, rate.data_gbps())
        .inter_packet_delay(local, rate)
        .key("mtu", path.mtu)
        .line("MTU", format!("{} bytes", path.mtu))
        .key("sl", path.service_level)
        .line("service level", path.service_level)
        .key("pkey", path.pkey)
        .line("partition key", format!("{:#06x}", path.pkey))
        .key("packet_lifetime_value", lifetime.exponent())
        .key("packet_lifetime_ns", nanoseconds(lifetime.duration()))
        .line("packet lifetime", lifetime)
        .key("rc_timeout_value", path.rc_timeout())
        .line("RC timeout", format!("code {}", path.rc_timeout()));
    Ok(report)
}

/// The administrator's response time, and the timeouts that follow from it.
pub fn sa(options: &Options) -> anyhow::Result<Report> {
    let mut client = Client::open(options)?;
    let response_time = client.response_time()?;
    let lid = client.port().administrator_lid;

    let mut report = about(client.port());
    report
        .key("sm_lid", lid)
        .line("administrator", format!("LID {lid}"))
        .response_time(response_time);
    Ok(report)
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
