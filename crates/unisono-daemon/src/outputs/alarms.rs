//! The words for events that only need reporting.

use unisono_api::units::duration;
use unisono_core::Event;
use unisono_core::roster::Roster;

use crate::warnings::Warnings;

pub fn warn(event: Event, roster: &Roster, warnings: &Warnings) {
    let (name, span) = (|peer| roster.name(peer), |ns: i64| duration(ns as f64));
    match event {
        Event::RdmaSilent { peer, falls_back } => {
            let next = if falls_back {
                "moving to UDP"
            } else {
                "trying again"
            };
            let text = format!(
                "{} answers over UDP but not over RDMA; check the fabric and its partitions; {next}",
                name(peer)
            );
            warnings.warn("silent", Some(peer), text);
        }
        Event::Crossed { peer, by_ns } => {
            let text = format!(
                "probes to {} contradict each other by {}: a clock wandered past `clock.wander_ppm`, or a stamp was wrong; holding over with a wider bound",
                name(peer),
                span(by_ns)
            );
            warnings.warn("crossed", Some(peer), text);
        }
        Event::Shifted { peer, by_ns } => {
            let text = format!(
                "the offset to {} shifted by {} while the round trip stayed the same: a clock may have stepped",
                name(peer),
                span(by_ns)
            );
            warnings.warn("shifted", Some(peer), text);
        }
        Event::PathChanged {
            peer,
            from_ns,
            to_ns,
        } => {
            let text = format!(
                "the path to {} changed: its shortest round trip went from {} to {}",
                name(peer),
                span(from_ns),
                span(to_ns)
            );
            warnings.warn("path", Some(peer), text);
        }
        Event::PathsDisagree { peer, other, by_ns } => {
            let text = format!(
                "{} and {} disagree about the time; the bound is {} wider, to cover both",
                name(peer),
                name(other),
                span(by_ns)
            );
            warnings.warn("disagree", Some(peer), text);
        }
        Event::CounterJumped { by_ns } => {
            let text = format!(
                "all peers contradict this host by {}: its counter stepped, paused or changed its rate",
                span(by_ns)
            );
            warnings.warn("counter", None, text);
        }
        Event::AdapterJumped { by_ns } => {
            let text = format!(
                "the adapter's clock jumped by {} against the CPU's; starting over on it",
                span(by_ns)
            );
            warnings.warn("adapter", None, text);
        }
        Event::DuplicateName { peer } => {
            let text = format!(
                "two running daemons claim the name {}; stop one, or give it its own --name",
                name(peer)
            );
            warnings.warn("duplicate", Some(peer), text);
        }
        Event::ConfigDiffers { peer } => {
            let text = format!(
                "the configuration of {} differs from this host's; give every host the same file, and reload",
                name(peer)
            );
            warnings.warn("config", Some(peer), text);
        }
        _ => {}
    }
}
