//! The words for events that only need reporting.

use unisono_api::units::duration;
use unisono_core::Event;
use unisono_core::roster::{HostId, Roster};
use unisono_net::watch::Break;

pub fn describe_break(broken: Break) -> String {
    match broken {
        Break::Suspended(nanos) => {
            format!("the machine was suspended for {}", duration(nanos as f64))
        }
        Break::Jumped(nanos) => format!("the CPU counter jumped by {}", duration(nanos as f64)),
        Break::Moved(nanos) => format!(
            "the offset of the daemon's time namespace changed by {}",
            duration(nanos as f64)
        ),
    }
}

/// The event's topic, the peer that it concerns, and a message that names the cause.
pub fn describe(event: Event, roster: &Roster) -> Option<(&'static str, Option<HostId>, String)> {
    let (name, span) = (
        |peer| roster.name(peer),
        |nanos: i64| duration(nanos as f64),
    );
    Some(match event {
        Event::RdmaSilent { peer, falls_back } => {
            let next = if falls_back {
                "moving to UDP"
            } else {
                "trying again"
            };
            (
                "silent",
                Some(peer),
                format!(
                    "{} answers over UDP but not over RDMA; check the fabric and its partitions; {next}",
                    name(peer)
                ),
            )
        }
        Event::Crossed { peer, by_ns } => (
            "crossed",
            Some(peer),
            format!(
                "probes to {} contradict each other by {}: a clock wandered past `clock.wander_ppm`, or a stamp was wrong; holding over with a wider bound",
                name(peer),
                span(by_ns)
            ),
        ),
        Event::Shifted { peer, by_ns } => (
            "shifted",
            Some(peer),
            format!(
                "the offset to {} shifted by {} while the round trip stayed the same: a clock may have stepped",
                name(peer),
                span(by_ns)
            ),
        ),
        Event::PathChanged {
            peer,
            from_ns,
            to_ns,
        } => (
            "path",
            Some(peer),
            format!(
                "the path to {} changed: its shortest round trip went from {} to {}",
                name(peer),
                span(from_ns),
                span(to_ns)
            ),
        ),
        Event::PathsDisagree { peer, other, by_ns } => (
            "disagree",
            Some(peer),
            format!(
                "{} and {} disagree about the time; the bound is {} wider, to cover both",
                name(peer),
                name(other),
                span(by_ns)
            ),
        ),
        Event::CounterJumped { by_ns } => (
            "counter",
            None,
            format!(
                "all peers contradict this host by {}: its counter stepped, paused or changed its rate",
                span(by_ns)
            ),
        ),
        Event::AdapterJumped { by_ns } => (
            "adapter",
            None,
            format!(
                "the adapter's clock jumped by {} against the CPU's; starting over on it",
                span(by_ns)
            ),
        ),
        Event::DuplicateName { peer } => (
            "duplicate",
            Some(peer),
            format!(
                "two running daemons claim the name {}; stop one, or give it its own --name",
                name(peer)
            ),
        ),
        Event::ConfigDiffers { peer } => (
            "config",
            Some(peer),
            format!(
                "the configuration of {} differs from this host's; give every host the same file, and reload",
                name(peer)
            ),
        ),
        _ => return None,
    })
}
