//! What the probes say of each port, and of the host.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use unisono_api::units::span;
use unisono_client::counter::Counter;
use unisono_core::named_enum;
use unisono_core::settings::Settings;
use unisono_net::clock::{Calibration, HostClock, Skew};
use unisono_rdma::verbs::{Endpoint, Error, Options, Port};

use super::probing::{Adapter, Probe, probe};
use crate::doctor::Report;

/// A read of a clock that takes longer than this widens every bound more than a network does.
const SLOW_READ_NS: i64 = 10_000;
/// An error between neighbors is worth a note from here on.
const LARGE_ERROR_NS: i64 = 200;
const NOTABLE_LOSS: f64 = 0.01;

named_enum! {
    /// What a daemon can do on this host.
    pub enum Verdict {
        /// No stamp contradicts what a daemon assumes.
        Sound = "sound",
        /// No adapter has a clock.
        Unstamped = "unstamped",
        /// Something must be mended.
        Faulty = "faulty",
        /// No port could be opened.
        Untested = "untested",
    }
}

/// The least, the median, the 99th percentile and the most.
type Spread = [i64; 4];

fn spread(values: impl Iterator<Item = i64>) -> Option<Spread> {
    let sorted = Vec::from_iter(values.sorted());
    let last = sorted.len().checked_sub(1)?;
    Some([0, 50, 99, 100].map(|percent| sorted[last * percent / 100]))
}

#[derive(Debug, Serialize)]
struct PortFigures {
    name: String,
    link_layer: String,
    claimed_khz: Option<u64>,
    measured_khz: Option<u64>,
    read_through: Option<&'static str>,
    read_ns: Option<Spread>,
    /// From the posting to the completion.
    send_lag_ns: Option<Spread>,
    /// From the arrival of a probe to the port itself to its send completion, where that came later.
    late_send_ns: Option<Spread>,
    late_send_share: f64,
}

#[derive(Debug, Serialize)]
struct PairFigures {
    ports: [String; 2],
    /// Each way.
    delay_ns: [Option<Spread>; 2],
    loss: [f64; 2],
    /// By how much two daemons on these ports would disagree, and how well that is known.
    error_ns: Option<i64>,
    uncertainty_ns: Option<i64>,
}

/// All that the test found. It holds no name or address of the host.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The verdict. It is the first key, by which the file is known.
    pub selftest: Verdict,
    /// The findings.
    #[serde(flatten)]
    pub report: Report,
    architecture: &'static str,
    page_bytes: usize,
    counter: &'static str,
    ports: Vec<PortFigures>,
    pairs: Vec<PairFigures>,
}

/// Probes the ports that `options` allow for `duration`.
pub fn examine(options: &Options, settings: &Settings, duration: Duration) -> Result<Outcome> {
    let (mut report, counter) = (Report::new(), Counter::detect());
    let host = HostClock::new(counter, Calibration::measure(counter), Skew::default());
    let open = |port: Port| Endpoint::open(&port, &port.attachment()?, 0);
    let ports = Port::open_all(options, |_| false).unwrap_or_else(|error| vec![Err(error)]);
    let (mut adapters, errors): (Vec<_>, Vec<_>) = (ports.into_iter())
        .map(|port| port.and_then(open).map(|it| Adapter::new(it, settings)))
        .partition_result();
    for error in errors {
        match error {
            Error::UnknownDevice { .. } => return Err(error.into()),
            Error::OtherKind(_) => report.note("port", error),
            _ if adapters.is_empty() => report.problem("port", error),
            _ => report.note("port", error),
        }
    }
    let probes = match adapters.is_empty() {
        true => Vec::new(),
        false => probe(&mut adapters, (&host, settings), duration)?,
    };
    let ports = Vec::from_iter((0..adapters.len()).map(|place| {
        judge_receipts(&adapters[place], place, &probes, settings, &mut report);
        judge_port(&adapters[place], place, &probes, &mut report)
    }));
    let pairs = probes
        .iter()
        .map(|it| [it.from.min(it.to), it.from.max(it.to)]);
    let pairs = pairs.filter(|[one, other]| one != other).unique().sorted();
    let pairs = pairs
        .map(|pair| judge_pair(pair, &adapters, &probes, &mut report))
        .collect();
    Ok(Outcome {
        selftest: match adapters.iter().any(|it| it.endpoint.clock().is_some()) {
            _ if adapters.is_empty() && report.problems() > 0 => Verdict::Untested,
            _ if report.problems() > 0 => Verdict::Faulty,
            true => Verdict::Sound,
            false => Verdict::Unstamped,
        },
        report,
        architecture: std::env::consts::ARCH,
        page_bytes: rustix::param::page_size(),
        counter: counter.name(),
        ports,
        pairs,
    })
}

fn name(adapter: &Adapter) -> String {
    let port = adapter.endpoint.describe();
    format!("{} port {}", port.device, port.port)
}

fn loss<'a>(probes: impl Iterator<Item = &'a Probe> + Clone) -> f64 {
    probes.clone().filter(|it| !it.has_arrived).count() as f64 / probes.count().max(1) as f64
}

fn judge_port(
    adapter: &Adapter,
    place: usize,
    probes: &[Probe],
    report: &mut Report,
) -> PortFigures {
    let (name, port) = (name(adapter), adapter.endpoint.describe());
    let sent = || probes.iter().filter(|it| it.from == place);
    let own = || sent().filter(|it| it.to == place);
    let lateness = || own().filter_map(|it| Some(it.sent?[1] - it.received?[0]));
    let late = || lateness().filter(|&it| it > 0);
    let figures = PortFigures {
        name: name.clone(),
        link_layer: port.link_layer.to_string(),
        claimed_khz: port.claimed_khz,
        measured_khz: port.measured_khz,
        read_through: adapter.endpoint.clock().map(|it| it.method()),
        read_ns: spread(adapter.reads.iter().copied()),
        send_lag_ns: spread(sent().filter_map(|it| Some(it.sent?[1] - it.posted))),
        late_send_ns: spread(late()),
        late_send_share: late().count() as f64 / lateness().count().max(1) as f64,
    };
    match (&port.no_clock_reason, port.claimed_khz) {
        (Some(reason), Some(_)) => report.problem("clock", reason),
        (Some(reason), None) => report.note("clock", format!("{reason}, so UDP is better")),
        (None, _) => report.ok(
            "clock",
            format!("{name}: its completions are on the counter that is read"),
        ),
    }
    if let Some(by_ns) = adapter.jump {
        let text = format!(
            "{name}: its counter jumped by {} against the CPU's; update the firmware",
            span(by_ns)
        );
        report.problem("clock", text);
    }
    if let Some(([_, median, ..], method)) = figures.read_ns.zip(figures.read_through) {
        let text = format!("{name}: a read through {method} takes {}", span(median));
        match median > SLOW_READ_NS {
            true => report.note(
                "reads",
                text + ", which is slow and widens every bound; check its PCIe link",
            ),
            false => report.ok("reads", text),
        }
    }
    if let Some([least, median, _, most]) = figures.send_lag_ns.map(|it| it.map(span)) {
        report.ok(
            "sends",
            format!(
                "{name}: they complete {least} to {most} after posting, {median} at the median"
            ),
        );
    }
    if let Some([.., most]) = figures.late_send_ns {
        let (share, most) = (100.0 * figures.late_send_share, span(most));
        report.note("sends", format!("{name}: {share:.1}% complete after their packet has arrived, by up to {most}; no bound rests on them"));
    }
    match loss(own()) {
        1.0 => report.note(
            "probes",
            format!(
                "{name}: none to itself arrives, so its receive stamps need a neighbor to be tested"
            ),
        ),
        lost if lost > NOTABLE_LOSS => report.problem(
            "probes",
            format!(
                "{name}: {:.0}% of those to itself are lost; check its error counters",
                100.0 * lost
            ),
        ),
        _ => {}
    }
    if sent().all(|it| it.to == place) {
        report.note(
            "probes",
            format!("{name}: it reaches no other port of this host, as on a fabric of its own"),
        );
    }
    figures
}

/// The bound rests on this: no packet is stamped as received before it was posted.
fn judge_receipts(
    adapter: &Adapter,
    place: usize,
    probes: &[Probe],
    settings: &Settings,
    report: &mut Report,
) {
    let received = probes.iter().filter(|it| it.to == place);
    let early = received
        .filter_map(|it| Some(it.posted - it.received?[1]))
        .max();
    let name = name(adapter);
    match early {
        Some(early) if early > settings.probes.hardware_slack_ns.into() => {
            let text = format!(
                "{name}: a packet was stamped {} before it was sent, so bounds would be false; use `--transport udp`",
                span(early)
            );
            report.problem("receives", text);
        }
        Some(early) => {
            let text = format!(
                "{name}: none is stamped before it was sent; stamps that are early by less than {} would pass too",
                span(-early.min(0))
            );
            report.ok("receives", text);
        }
        None if adapter.endpoint.clock().is_some() => {
            let text = format!(
                "{name}: no probe came to it, so its stamps are untested; check its partition and its error counters"
            );
            report.problem("receives", text);
        }
        None => {}
    }
}

fn judge_pair(
    pair: [usize; 2],
    adapters: &[Adapter],
    probes: &[Probe],
    report: &mut Report,
) -> PairFigures {
    let way = |from: usize| {
        probes
            .iter()
            .filter(move |it| [it.from, it.to] == [pair[from], pair[1 - from]])
    };
    let delay_ns =
        [0, 1].map(|from| spread(way(from).filter_map(|it| Some(it.received?[0] - it.sent?[0]))));
    let [one, other] = pair.map(|it| adapters[it].uncertainty());
    let figures = PairFigures {
        ports: pair.map(|it| name(&adapters[it])),
        delay_ns,
        loss: [0, 1].map(|from| loss(way(from))),
        // Daemons take the shortest delays of the two directions for equal.
        error_ns: delay_ns[0]
            .zip(delay_ns[1])
            .map(|(out, back)| (out[0] - back[0]) / 2),
        uncertainty_ns: one.zip(other).map(|(one, other)| one + other),
    };
    let ([one, other], worst) = (&figures.ports, figures.loss[0].max(figures.loss[1]));
    if worst > NOTABLE_LOSS {
        let text = format!(
            "{one} and {other}: {:.0}% of one direction's are lost; check their cables",
            100.0 * worst
        );
        report.problem("probes", text);
    } else if figures.error_ns.is_none() {
        report.ok("probes", format!("{one} and {other} reach each other"));
    }
    if let Some((error, uncertainty)) = figures.error_ns.zip(figures.uncertainty_ns) {
        let text = format!(
            "{one} and {other}: daemons would disagree by {}, as judged by clock reads that are certain to {}",
            span(error.abs()),
            span(uncertainty)
        );
        match error.abs() > LARGE_ERROR_NS {
            true => report.note("error", text + "; the two directions or the two PCIe paths are unequal, which the bound covers"),
            false => report.ok("error", text),
        }
    }
    figures
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.selftest {
            Verdict::Sound => "No stamp contradicts what a daemon assumes",
            Verdict::Unstamped => "No adapter has a clock, so a daemon would use UDP",
            Verdict::Untested => "No port could be opened",
            Verdict::Faulty => "See the problems above",
        };
        writeln!(
            out,
            "{}\nVerdict: {}. {meaning}.",
            self.report, self.selftest
        )
    }
}
