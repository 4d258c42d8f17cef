//! The peers, and what the running daemon knows of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use unisono_api::control::request_status;
use unisono_api::status::Status;
use unisono_api::units::duration;
use unisono_core::{BoundParts, State};

use super::{Level, Report, Seat};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(125);

/// The sum of the offsets round a loop: from the root through `peer` to this host, and back by its
/// parent. It would be zero if every edge were symmetric and every stamp right.
#[derive(Debug, Serialize)]
pub struct Loop {
    peer: String,
    samples: usize,
    mean_ns: f64,
    deviation_ns: f64,
}

pub fn examine_addresses(Seat { config, place }: &Seat, report: &mut Report) {
    let seat = &config.roster.layout().seats()[*place];
    let candidates = 0..config.roster.candidates().len();
    let peers = std::collections::BTreeSet::from_iter(
        seat.parent.into_iter().chain(seat.backup).chain(candidates),
    );
    for host in peers
        .into_iter()
        .filter(|peer| peer != place)
        .map(|peer| &config.hosts[peer])
    {
        match host.address.look_up().as_deref() {
            Ok([address, ..]) => {
                report.add("peer", Level::Ok, format!("{} is at {address}", host.name))
            }
            _ => report.add(
                "peer",
                Level::Problem,
                format!(
                    "{} cannot be looked up; add it to DNS, or write `{}=ADDRESS`",
                    host.address.host, host.name
                ),
            ),
        }
    }
}

/// `name` is the host that the daemon should be.
pub fn examine_daemon(run_dir: &Path, name: Option<&str>, watch: Duration, report: &mut Report) {
    let mut status = match request_status(run_dir) {
        Ok(status) => status,
        Err(error) => {
            return report.add(
                "daemon",
                Level::Note,
                format!("peers and bounds were not checked: {error}"),
            );
        }
    };
    if let Some(name) = name.filter(|name| !name.eq_ignore_ascii_case(&status.name)) {
        let text = format!(
            "the daemon in {} is {}, not {name}; check --name and --run-dir",
            run_dir.display(),
            status.name
        );
        return report.add("daemon", Level::Problem, text);
    }
    let (began, mut sums) = (Instant::now(), BTreeMap::<String, Vec<f64>>::new());
    loop {
        for link in &status.links {
            sums.entry(link.peer.clone())
                .or_default()
                .extend(link.loop_error_ns);
        }
        if began.elapsed() >= watch {
            break;
        }
        std::thread::sleep(SAMPLE_INTERVAL);
        match request_status(run_dir) {
            Ok(newer) => status = newer,
            Err(error) => {
                report.add(
                    "daemon",
                    Level::Problem,
                    format!("the watch was cut short: {error}"),
                );
                break;
            }
        }
    }
    examine_status(&status, report);
    for (peer, sums) in sums.into_iter().filter(|(_, sums)| !sums.is_empty()) {
        let mean_ns = sums.iter().sum::<f64>() / sums.len() as f64;
        let deviation_ns = (sums.iter().map(|sum| (sum - mean_ns).powi(2)).sum::<f64>()
            / sums.len() as f64)
            .sqrt();
        let (mean, deviation) = (duration(mean_ns), duration(deviation_ns));
        report.add(
            "loop",
            Level::Ok,
            format!(
                "offsets round {}, {peer} and {} sum to {mean} ± {deviation}",
                status.root, status.name
            ),
        );
        report.loops.push(Loop {
            peer,
            samples: sums.len(),
            mean_ns,
            deviation_ns,
        });
    }
    report.crossed_bounds = Some(status.packets.alarms);
    match status.packets.alarms {
        0 => report.add(
            "crossed",
            Level::Ok,
            "no bounds have crossed since the daemon started",
        ),
        count => {
            let text = format!(
                "bounds crossed {count} times; if no clock was stepped, raise `clock.wander_ppm` or the stamps' slack, and send us a `--record`"
            );
            report.add("crossed", Level::Problem, text);
        }
    }
}

fn examine_status(status: &Status, report: &mut Report) {
    let (name, state, span) = (&status.name, status.state, |nanos: i64| {
        duration(nanos as f64)
    });
    match state {
        State::Synced => report.add(
            "daemon",
            Level::Ok,
            format!("{name} is synced to {}; {}", status.root, status.reason),
        ),
        _ => report.add(
            "daemon",
            Level::Problem,
            format!("{name} is {state}; see that its parent and most root candidates run"),
        ),
    }
    for link in &status.links {
        let peer = &link.peer;
        match link.transport.zip(link.timestamps) {
            Some((transport, stamps)) => {
                let round_trip = link.round_trip_ns.map_or(String::new(), |nanos| format!(", round trip {}", span(nanos)));
                report.add("peer", Level::Ok, format!("{peer} answers over {transport} with {stamps} stamps{round_trip}"));
            }
            None => report.add("peer", Level::Problem, format!("{peer} is silent; see that its daemon runs with the same key, and that UDP passes both ways")),
        }
    }
    if let (
        Some(bound),
        Some(BoundParts {
            upstream_ns,
            edge_ns,
            adapter_ns,
            aging_ns,
        }),
    ) = (status.bound_ns, status.bound_parts)
    {
        let [bound, upstream, edge, adapter, aging] =
            [bound, upstream_ns, edge_ns, adapter_ns, aging_ns].map(span);
        let text = format!(
            "±{bound}: {upstream} from upstream, {edge} from the edge to the parent, {adapter} from reading the adapter, {aging} from aging"
        );
        report.add("bound", Level::Ok, text);
    }
    status
        .warnings
        .iter()
        .for_each(|warning| report.add("daemon", Level::Note, warning));
}
