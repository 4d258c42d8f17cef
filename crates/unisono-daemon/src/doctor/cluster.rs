//! The peers, and what the running daemon knows of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use unisono_api::config::Config;
use unisono_api::control::{request_status, request_telemetry};
use unisono_api::status::Status;
use unisono_api::units::{duration, span};
use unisono_client::Clock;
use unisono_core::route::Transport;
use unisono_core::telemetry::Delay;
use unisono_core::{HostId, State};

use super::findings::{Loop, Report};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(125);
/// By the time that so many probes are timed, other flows have been tried.
const ENOUGH_FOR_FLOWS: u64 = 400;

/// An address alone shows nothing of a peer, so it is listed only if a daemon will show the rest.
pub fn examine_addresses(config: &Config, own: HostId, has_daemon: bool, report: &mut Report) {
    let seat = config.roster.seat(own).into_iter();
    let followed = seat.flat_map(|seat| [seat.parent, seat.backup]).flatten();
    let peers = config.roster.candidates().chain(followed).unique();
    let peers = peers.filter(|&peer| peer != own);
    for host in peers.filter_map(|peer| config.host(peer)) {
        let (name, given) = (&host.name, &host.address.host);
        if let Ok([address, ..]) = host.address.look_up().as_deref() {
            if has_daemon {
                report.ok("peer", format!("{name} is at {address}"));
            }
        } else {
            let text =
                format!("{given} cannot be looked up; add it to DNS, or write `{name}=ADDRESS`");
            report.problem("peer", text);
        }
    }
}

/// `name` is the host that the daemon should be.
pub fn examine_daemon(run_dir: &Path, name: Option<&str>, watch: Duration, report: &mut Report) {
    let mut status = match request_status(run_dir) {
        Ok(status) => status,
        Err(error) => {
            let text = format!("peers and bounds were not checked: {error}");
            // A page outlives its daemon. With neither that nor a name, none may be meant to run yet.
            let is_missed = name.is_some() || Clock::open(run_dir).is_ok();
            return match is_missed {
                true => report.problem("daemon", text),
                false => report.note("daemon", text),
            };
        }
    };
    if let Some(name) = name.filter(|name| !name.eq_ignore_ascii_case(&status.name)) {
        let (shown, found) = (run_dir.display(), &status.name);
        let text =
            format!("the daemon in {shown} is {found}, not {name}; check --name and --run-dir");
        return report.problem("daemon", text);
    }
    let (began, mut sums) = (Instant::now(), BTreeMap::<String, Vec<f64>>::new());
    loop {
        for link in &status.links {
            if let Some(sum) = link.loop_error_ns {
                sums.entry(link.peer.clone()).or_default().push(sum);
            }
        }
        if began.elapsed() >= watch {
            break;
        }
        std::thread::sleep(SAMPLE_INTERVAL);
        match request_status(run_dir) {
            Ok(newer) => status = newer,
            Err(error) => {
                report.problem("daemon", format!("the watch was cut short: {error}"));
                break;
            }
        }
    }
    examine_status(&status, report);
    examine_clocks(&status, run_dir, report);
    for (peer, sums) in sums {
        let count = sums.len() as f64;
        let mean_ns = sums.iter().sum::<f64>() / count;
        let squares = sums.iter().map(|sum| (sum - mean_ns).powi(2));
        let deviation_ns = (squares.sum::<f64>() / count).sqrt();
        let (mean, deviation) = (duration(mean_ns), duration(deviation_ns));
        let (root, name) = (&status.root, &status.name);
        let text = format!("offsets round {root}, {peer} and {name} sum to {mean} ± {deviation}");
        report.ok("loop", text);
        report.loops.push(Loop {
            peer,
            samples: sums.len(),
            mean_ns,
            deviation_ns,
        });
    }
    report.crossed_bounds = Some(status.packets.alarms);
    match status.packets.alarms {
        0 => report.ok("crossed", "no bounds have crossed since the daemon started"),
        count => {
            let text = format!(
                "bounds crossed or a counter drifted too far {count} times; see the log, and if no clock was stepped, raise `clock.wander_ppm` or the stamps' slack, and send us a `--record`"
            );
            report.problem("crossed", text);
        }
    }
}

fn examine_status(status: &Status, report: &mut Report) {
    let (name, state) = (&status.name, status.state);
    if state == State::Synced {
        let text = format!("{name} is synced to {}; {}", status.root, status.reason);
        report.ok("daemon", text);
    } else {
        let text = match status.warnings.is_empty() {
            true => format!("{name} is {state}; see that its parent and most root candidates run"),
            false => format!("{name} is {state}; the daemon's notes below say what it has seen"),
        };
        report.problem("daemon", text);
    }
    for link in &status.links {
        let peer = &link.peer;
        match link.transport.zip(link.timestamps) {
            Some((transport, stamps)) => {
                let round_trip = link.round_trip_ns.map_or(String::new(), |nanos| format!(", round trip {}", span(nanos)));
                report.ok("peer", format!("{peer} answers over {transport} with {stamps} stamps{round_trip}"));
            }
            None if link.one_way => report.problem("peer", format!("{peer} is heard, but nothing reaches it; the daemon's warning below has the mend")),
            None => report.problem("peer", format!("{peer} is silent; see that its daemon runs with the same key and release, and that UDP passes both ways")),
        }
        let is_blocked = |delay: &Delay| delay.paths == 1 && delay.count >= ENOUGH_FOR_FLOWS;
        if link.transport == Some(Transport::Udp)
            && [link.outbound, link.inbound]
                .iter()
                .flatten()
                .any(is_blocked)
        {
            let text = format!(
                "only one flow gets through to or from {peer}, so the shortest path cannot be found; let any source port through to the daemons' UDP ports"
            );
            report.note("peer", text);
        }
    }
    if let Some((bound, parts)) = status.bound_ns.zip(status.bound_parts) {
        let (bound, upstream) = (span(bound), span(parts.upstream_ns));
        let [edge, adapter, aging] = [parts.edge_ns, parts.adapter_ns, parts.aging_ns].map(span);
        let text = format!(
            "±{bound}: {upstream} from upstream, {edge} from the edge to the parent, {adapter} from reading the adapter, {aging} from aging"
        );
        report.ok("bound", text);
    }
    for warning in &status.warnings {
        report.note("daemon", warning);
    }
}

fn examine_clocks(status: &Status, run_dir: &Path, report: &mut Report) {
    if let Some(bound) = status.utc_bound_ns {
        report.ok(
            "utc",
            format!("±{}, if the references' own sources are right", span(bound)),
        );
        for (name, problem) in status
            .references
            .iter()
            .filter_map(|it| Some((&it.name, it.problem.as_ref()?)))
        {
            report.note("utc", format!("the reference {name} {problem}"));
        }
    } else if let Some(problem) = &status.utc_problem {
        report.note("utc", format!("there is no bound to UTC: {problem}"));
    }
    let telemetry = (status.state == State::Synced).then(|| request_telemetry(run_dir).ok());
    for host in telemetry.flatten().iter().flat_map(|it| &it.hosts) {
        if let Some(error) = host.wrong_clock_ns() {
            let (name, error) = (&host.name, span(error));
            report.note(
                "clock",
                format!("the system clock of {name} is off by {error}; check its NTP or PTP"),
            );
        }
    }
}
