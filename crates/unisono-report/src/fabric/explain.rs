//! `fabric rate` and `fabric resp-time`, which convert values and need no hardware.

use std::time::Duration;

use unisono_rdma::rate::{Link, Rate, RateLimit};
use unisono_rdma::sa::TimeCode;

use super::report::{Report, gbps, nominal_gbps};

/// A rate as the user gave it.
#[derive(Clone, Copy, Debug)]
pub struct GivenRate {
    /// Its code.
    pub rate: Rate,
    /// The link, if it was given as one.
    pub link: Option<Link>,
}

/// Explains a response time code.
pub fn time_code(code: TimeCode) -> Report {
    let mut report = Report::default();
    report.response_time(code);
    report
}

/// Finds the response time code that covers `duration`.
pub fn covering_code(duration: Duration) -> Report {
    let code = TimeCode::covering(duration);
    let (mut report, saturated) = (time_code(code), code.duration() < duration);
    report.key("saturated", saturated);
    if saturated {
        report.line("note", "no code is long enough; this is the longest");
    }
    let announced = TimeCode::announced_by_opensm(duration);
    let text = format!("{announced} for this transaction_timeout");
    report
        .key("opensm_resp_time_value", announced.exponent())
        .line("OpenSM announces", text);
    report
}

/// Explains one rate, with the inter-packet delay of a `local` port that sends into it.
pub fn rate(GivenRate { rate, link }: GivenRate, local: Option<Rate>, limit: RateLimit) -> Report {
    // Links with one code can differ in their lanes' speed, so a given link's own figures come first.
    let signaling = link.map(Link::signaling_gbps).or(rate.signaling_gbps());
    let data = link.map(Link::data_gbps).or(rate.data_gbps());
    let mut report = Report::default();
    report
        .rate(rate, data)
        .key("signaling_gbps", signaling)
        .line("signaling rate", gbps(signaling));
    report.key("links", links(rate));
    if rate.links().next().is_some() {
        report.line("links", links(rate).join(", "));
    }
    report.key("limited_rate_enum", limit.apply(rate).code());
    if limit.max_rate_enum().is_some() {
        report.line("after the limit", limit.apply(rate));
    }
    if let Some(local) = local {
        report.inter_packet_delay(local, limit.apply(rate));
    }
    report
}

/// Lists every rate code.
pub fn all_rates(limit: RateLimit) -> Report {
    let mut rates: Vec<_> = Rate::known().collect();
    rates.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let row = |[code, limited, nominal, signaling, data, links]: [String; 6]| {
        let limited = limit
            .max_rate_enum()
            .map_or(String::new(), |_| format!("{limited:>9}"));
        format!("{code:>4}{limited}{nominal:>11}{signaling:>14}{data:>14}  {links}")
    };

    let mut report = Report::default();
    let headings = ["code", "limited", "nominal", "signaling", "data", "links"];
    report.row(row(headings.map(String::from)));
    for &rate in &rates {
        report.row(row([
            rate.code().to_string(),
            limit.apply(rate).code().to_string(),
            gbps(nominal_gbps(rate)),
            gbps(rate.signaling_gbps()),
            gbps(rate.data_gbps()),
            links(rate).join(", "),
        ]));
    }
    let as_json = |rate| self::rate(GivenRate { rate, link: None }, None, limit).keys;
    report.key("rates", rates.into_iter().map(as_json).collect::<Vec<_>>());
    report
}

fn links(rate: Rate) -> Vec<String> {
    rate.links().map(|link| link.to_string()).collect()
}
