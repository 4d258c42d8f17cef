//! The metrics: their names, their help, and where each figure comes from.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use unisono_api::status::{LinkStatus, Status};
use unisono_core::telemetry::Delay;
use unisono_core::wire::Rejection;
use unisono_core::{State, View};

const STATES: [State; 4] = [
    State::Starting,
    State::Synced,
    State::Holdover,
    State::Stale,
];
/// These are given from zero, since Prometheus misses the first rise of a series that appears late.
const CAUSES: [Rejection; 8] = [
    Rejection::Malformed,
    Rejection::OtherVersion,
    Rejection::OtherCluster,
    Rejection::Forged,
    Rejection::Misaddressed,
    Rejection::Stranger,
    Rejection::Replayed,
    Rejection::NoSession,
];

/// Changes and alarms since the process started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    parent: u64,
    root: u64,
    timeline: u64,
    pub path: u64,
    /// Those that the present node has not counted.
    pub other_alarms: u64,
    last_view: Option<View>,
    pub last_timeline: Option<u64>,
}

impl Counts {
    pub fn follow(&mut self, view: Option<View>) {
        let Some(view) = view else { return };
        if let Some(last) = self.last_view.replace(view) {
            self.parent += u64::from(last.parent != view.parent);
            self.root += u64::from(last.origin.root != view.origin.root);
        }
        let last = self.last_timeline.replace(view.origin.timeline);
        self.timeline += u64::from(last.is_some_and(|it| it != view.origin.timeline));
    }
}

/// All that one scrape tells.
#[derive(Debug)]
pub struct Figures {
    pub status: Status,
    pub counts: Counts,
}

impl Figures {
    pub fn into_text(self) -> String {
        let host = ("host".into(), self.status.name.clone().into());
        let mut registry = Registry::with_prefix_and_labels("unisono", [host].into_iter());
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Figures {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Out(encoder);
        identity(out, &self.status)?;
        // A host whose reads fail has no bound to show, however narrow its last one was.
        if matches!(self.status.state, State::Synced | State::Holdover) {
            time(out, &self.status)?;
        }
        links(out, &self.status)?;
        totals(out, self)
    }
}

fn identity(out: &mut Out, status: &Status) -> fmt::Result {
    let state = |state: State| {
        let labels = vec![("state", state.to_string())];
        (labels, Some(f64::from(state == status.state)))
    };
    out.gauges("state", "1 for the host's state.", STATES.map(state))?;
    let timeline = status.timeline.map(|timeline| timeline.to_string());
    let labels = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("root", status.root.clone()),
        ("parent", status.parent.clone().unwrap_or_default()),
        ("timeline", timeline.unwrap_or_default()),
        ("transport", status.transport.to_string()),
        ("timestamps", status.timestamps.to_string()),
    ];
    let help = "Whose time the host last had, and how it probes.";
    out.gauges("info", help, [(labels, Some(1.0))])?;
    let help = "The time since the whole path from the root was confirmed.";
    out.gauge("evidence_age_seconds", help, status.age_ns.map(seconds))
}

fn time(out: &mut Out, status: &Status) -> fmt::Result {
    let help = "The guaranteed half-width of a read.";
    out.gauge("bound_seconds", help, status.bound_ns.map(seconds))?;
    let parts = status.bound_parts.iter().flat_map(|parts| {
        [
            ("upstream", parts.upstream_ns),
            ("edge", parts.edge_ns),
            ("adapter", parts.adapter_ns),
            ("aging", parts.aging_ns),
        ]
    });
    let parts = parts.map(|(part, nanos)| (vec![("part", part.into())], Some(seconds(nanos))));
    out.gauges("bound_part_seconds", "What the bound is made of.", parts)?;
    let help =
        "The likely size of the estimate's error, apart from fixed asymmetry. It is no bound.";
    let error = status.estimated_error_ns.map(seconds);
    out.gauge("estimated_error_seconds", help, error)?;
    let help = "How fast the host's counter runs against cluster time. One ppm is 1e-6.";
    out.gauge("drift_ratio", help, status.drift_ppm.map(|ppm| ppm / 1e6))?;
    let help = "How far the system clock is ahead of cluster time.";
    let offset = status.system_offset_ns.map(seconds);
    out.gauge("system_offset_seconds", help, offset)?;
    let help = "1 if the system clock is over 100 ms outside the interval of UTC, or else of cluster time.";
    let is_wrong = f64::from(status.wrong_clock_ns.is_some());
    out.gauge("system_clock_wrong", help, Some(is_wrong))?;
    let help = "The guaranteed half-width of a read of UTC.";
    out.gauge("utc_bound_seconds", help, status.utc_bound_ns.map(seconds))?;
    let help = "How far cluster time is ahead of UTC.";
    out.gauge(
        "utc_offset_seconds",
        help,
        status.utc_offset_ns.map(seconds),
    )?;
    let references = status.references.iter().map(|it| {
        let counts = f64::from(it.problem.is_none());
        (vec![("reference", it.name.clone())], Some(counts))
    });
    out.gauges(
        "utc_reference_up",
        "1 if the reference's reading counts.",
        references,
    )?;
    out.gauge("depth", "Hops from the root.", status.depth.map(f64::from))
}

fn links(out: &mut Out, status: &Status) -> fmt::Result {
    let by_peer = |figure: fn(&LinkStatus) -> Option<f64>| {
        let sample = move |link: &LinkStatus| (vec![("peer", link.peer.clone())], figure(link));
        status.links.iter().map(sample)
    };
    let answers = by_peer(|link| Some(link.transport.is_some().into()));
    out.gauges("link_up", "1 if the peer answers.", answers)?;
    let help = "The shortest recent round trip to a peer that the host follows.";
    let round_trips = by_peer(|link| link.transport.and(link.round_trip_ns).map(seconds));
    out.gauges("link_round_trip_seconds", help, round_trips)?;

    let directions = status.links.iter().flat_map(|link| {
        let (own, peer) = (&status.name, &link.peer);
        [(own, peer, link.outbound), (peer, own, link.inbound)]
    });
    let directions = directions.filter_map(|(from, to, delay)| {
        Some((vec![("from", from.clone()), ("to", to.clone())], delay?))
    });
    let delays = directions.clone().flat_map(|(ends, delay)| {
        let statistics = [
            ("min", delay.min_ns),
            ("p50", delay.p50_ns),
            ("p99", delay.p99_ns),
            ("max", delay.max_ns),
        ];
        statistics.map(|(name, nanos)| {
            let labels = [&ends[..], &[("statistic", name.into())]].concat();
            (labels, nanos.map(seconds))
        })
    });
    let help = "The one-way delay over the last ten seconds.";
    out.gauges("link_delay_seconds", help, delays)?;
    let mut by_direction = |name, help, figure: fn(Delay) -> Option<f64>| {
        let samples = (directions.clone()).map(|(ends, delay)| (ends, figure(delay)));
        out.gauges(name, help, samples)
    };
    let help = "How far the clocks may have put each delay from the truth.";
    by_direction("link_delay_bound_seconds", help, |it| {
        it.bound_ns.map(seconds)
    })?;
    let help = "The share of probes that were lost over the last ten seconds.";
    by_direction("link_loss_ratio", help, |it| it.loss)?;
    let help = "The flows that were probed. Each may take another path.";
    by_direction("link_paths", help, |it| Some(it.paths.into()))?;
    let help = "The slowest least delay of those flows, less the fastest.";
    by_direction("link_path_spread_seconds", help, |it| {
        it.path_spread_ns.map(seconds)
    })?;
    let help = "The share of probes that were lost on the worst of those flows.";
    by_direction("link_worst_path_loss_ratio", help, |it| it.worst_path_loss)
}

fn totals(out: &mut Out, Figures { status, counts }: &Figures) -> fmt::Result {
    let packets = &status.packets;
    let alarms = packets.alarms + counts.other_alarms;
    for (name, help, total) in [
        ("parent_changes", "Changes of parent.", counts.parent),
        ("root_changes", "Changes of root.", counts.root),
        ("timeline_changes", "Changes of timeline.", counts.timeline),
        ("path_changes", "Steps in a round trip.", counts.path),
        ("alarms", "Assumptions seen to break.", alarms),
        ("packets_sent", "Packets sent.", packets.sent),
        ("packets_received", "Packets accepted.", packets.received),
    ] {
        out.counters(name, help, [(Vec::new(), total)])?;
    }
    let mut rejected = BTreeMap::from(CAUSES.map(|cause| (cause, 0)));
    rejected.extend(&packets.rejected);
    let by_cause = |(cause, total): (Rejection, u64)| (vec![("cause", cause.to_string())], total);
    let rejected = rejected.into_iter().map(by_cause);
    out.counters("packets_rejected", "Packets dropped, by cause.", rejected)
}

fn seconds(nanos: i64) -> f64 {
    nanos as f64 / 1e9
}

type Labels = Vec<(&'static str, String)>;

struct Out<'a>(DescriptorEncoder<'a>);

impl Out<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: Option<f64>) -> fmt::Result {
        self.gauges(name, help, [(Vec::new(), value)])
    }

    /// What is not known is left out, since a zero would pass for a figure.
    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, Option<f64>)>,
    ) -> fmt::Result {
        let mut family = (self.0).encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (labels, value) in samples {
            if let Some(value) = value {
                family.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let mut family = (self.0).encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(labels, total)| {
            let mut series = family.encode_family(&labels)?;
            series.encode_counter::<NoLabelSet, _, u64>(&total, None)
        })
    }
}
