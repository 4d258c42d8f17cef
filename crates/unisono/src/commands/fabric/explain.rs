//! `fabric rate` and `fabric resp-time`, which convert values and need no hardware.

use std::time::Duration;

use unisono_rdma::rate::{Link, Rate, RateLimit};
use unisono_rdma::sa::TimeCode;

use super::report::{Report, gbps};
use super::values::{LimitArgs, number};

#[derive(clap::Args, Debug)]
pub struct RateArgs {
    /// A code such as 17, saquery's rate byte such as 0x91, or a link such as 4xNDR
    #[arg(value_name = "RATE", value_parser = given_rate)]
    rate: Option<GivenRate>,
    /// The sending port's code or link, to find the inter-packet delay into RATE
    #[arg(long, value_name = "RATE", value_parser = given_rate, requires = "rate")]
    local: Option<GivenRate>,
    #[command(flatten)]
    limit: LimitArgs,
}

#[derive(Clone, Copy, Debug)]
struct GivenRate {
    rate: Rate,
    link: Option<Link>,
}

#[derive(clap::Args, Debug)]
pub struct RespTimeArgs {
    /// A code from 0 to 31, or a duration such as 200ms
    #[arg(value_name = "VALUE", value_parser = given_time)]
    value: GivenTime,
}

#[derive(Clone, Copy, Debug)]
enum GivenTime {
    Code(TimeCode),
    Duration(Duration),
}

pub fn rate(args: RateArgs) -> anyhow::Result<Report> {
    let limit = args.limit.limit()?;
    let Some(given) = args.rate else {
        return Ok(all_rates(limit));
    };
    let mut report = one_rate(given, limit);
    if let Some(local) = args.local {
        report.inter_packet_delay(local.rate, limit.apply(given.rate));
    }
    Ok(report)
}

pub fn resp_time(args: RespTimeArgs) -> Report {
    let mut report = Report::default();
    match args.value {
        GivenTime::Code(code) => report.response_time(code),
        GivenTime::Duration(duration) => {
            let code = TimeCode::covering(duration);
            let announced = TimeCode::announced_by_opensm(duration);
            let saturated = code.duration() < duration;
            report.response_time(code).key("saturated", saturated);
            if saturated {
                report.line("note", "no code is long enough; this is the longest");
            }
            report
                .key("opensm_resp_time_value", announced.exponent())
                .line(
                    "OpenSM announces",
                    format!("{announced} for this transaction_timeout"),
                )
        }
    };
    report
}

fn one_rate(GivenRate { rate, link }: GivenRate, limit: RateLimit) -> Report {
    // A link knows its lanes' speed, where a code has only that of one of its links.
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
    report
}

fn all_rates(limit: RateLimit) -> Report {
    let mut rates: Vec<_> = Rate::known().collect();
    rates.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let row = |[code, limited, nominal, signaling, data, links]: [String; 6]| {
        let limited = limit
            .max_rate_enum()
            .map_or(String::new(), |_| format!("{limited:>9}"));
        format!("{code:>4}{limited}{nominal:>11}{signaling:>14}{data:>14}  {links}")
    };

    let mut report = Report::default();
    report.row(row([
        "code",
        "limited",
        "nominal",
        "signaling",
        "data",
        "links",
    ]
    .map(String::from)));
    for &rate in &rates {
        report.row(row([
            rate.code().to_string(),
            limit.apply(rate).code().to_string(),
            gbps(rate.nominal_mbps().map(|mbps| f64::from(mbps) / 1000.0)),
            gbps(rate.signaling_gbps()),
            gbps(rate.data_gbps()),
            links(rate).join(", "),
        ]));
    }
    let as_json = |rate| one_rate(GivenRate { rate, link: None }, limit).into_json();
    report.key("rates", rates.into_iter().map(as_json).collect::<Vec<_>>());
    report
}

fn links(rate: Rate) -> Vec<String> {
    rate.links().map(|link| link.to_string()).collect()
}

fn given_rate(text: &str) -> Result<GivenRate, String> {
    if let Some(byte) = number(text, 0..=u8::MAX) {
        // saquery prints the selector with the code. In decimal, 100 would more likely mean Gb/s.
        if byte < 64 || text.starts_with("0x") {
            return Ok(GivenRate {
                rate: Rate::from_code(byte & 0x3f),
                link: None,
            });
        }
    }
    let squeeze = |text: &str| text.replace(' ', "").to_ascii_lowercase();
    let link = Link::all()
        .find(|link| squeeze(&link.to_string()) == squeeze(text))
        .ok_or("give a code from 0 to 63, or a link such as 4xNDR; `fabric rate` lists them")?;
    let rate = link
        .rate()
        .ok_or_else(|| format!("{link} has no rate code"))?;
    Ok(GivenRate {
        rate,
        link: Some(link),
    })
}

fn given_time(text: &str) -> Result<GivenTime, &'static str> {
    number(text, 0..=TimeCode::MAX_FIVE_BITS.exponent())
        .and_then(TimeCode::new)
        .map(GivenTime::Code)
        .or_else(|| {
            humantime::parse_duration(text)
                .ok()
                .map(GivenTime::Duration)
        })
        .ok_or("give a code from 0 to 31, or a duration with its unit, such as 200ms")
}
