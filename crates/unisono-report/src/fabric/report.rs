//! One result, as labeled lines and as JSON.

use std::fmt::{self, Display};

use serde_json::{Map, Value};
use unisono_rdma::rate::Rate;
use unisono_rdma::sa::{RetryPolicy, TimeCode};

/// An answer about the fabric. It is displayed as labeled lines.
#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    /// The JSON object.
    pub keys: Map<String, Value>,
}

impl Report {
    pub(super) fn key(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.keys.insert(key.into(), value.into());
        self
    }

    pub(super) fn line(&mut self, label: &str, text: impl Display) -> &mut Self {
        self.row(format!("{label:<20}{text}"))
    }

    pub(super) fn row(&mut self, text: String) -> &mut Self {
        self.lines.push(text);
        self
    }

    /// The figures of a code that is not known are null.
    pub(super) fn rate(&mut self, rate: Rate, data_gbps: Option<f64>) -> &mut Self {
        self.key("rate_enum", rate.code())
            .key("nominal_gbps", nominal_gbps(rate))
            .key("data_gbps", data_gbps)
            .line("rate", rate)
            .line("data rate", gbps(data_gbps))
    }

    pub(super) fn inter_packet_delay(&mut self, local: Rate, path: Rate) -> &mut Self {
        let delay = unisono_rdma::rate::inter_packet_delay(local, path);
        let words = delay.map_or("unknown".into(), |delay| {
            format!("{delay} × the packet's time")
        });
        self.key("local_rate_enum", local.code())
            .key("ipd", delay)
            .line("local rate", local)
            .line("inter-packet delay", words)
    }

    pub(super) fn response_time(&mut self, code: TimeCode) -> &mut Self {
        let RetryPolicy { timeout, attempts } = RetryPolicy::for_response_time(code);
        let queries = format!("{attempts} attempts of {timeout:.0?} each");
        self.key("resp_time_value", code.exponent())
            .key("resp_time_ns", nanoseconds(code.duration()))
            .key("query_timeout_ns", nanoseconds(timeout))
            .key("query_attempts", attempts)
            .line("response time", code)
            .line("queries", queries)
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.lines.join("\n"))
    }
}

/// Saturates at 584 years, which the longest packet lifetimes exceed.
pub fn nanoseconds(duration: std::time::Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub fn nominal_gbps(rate: Rate) -> Option<f64> {
    rate.nominal_mbps().map(|mbps| f64::from(mbps) / 1000.0)
}

pub fn gbps(rate: Option<f64>) -> String {
    rate.map_or("unknown".into(), |gbps| {
        format!("{} Gb/s", (gbps * 1000.0).round() / 1000.0)
    })
}
