//! The words for events that only need reporting.

use unisono_api::units::span;
use unisono_core::link::LinkEvent;
use unisono_core::roster::Roster;
use unisono_core::{ClockEvent, ElectionEvent, Event, SelectionEvent};

use crate::warnings::Warnings;

pub fn warn(event: Event, roster: &Roster, warnings: &Warnings) {
    match event {
        Event::Link(peer, event) => {
            if let Some((topic, text)) = describe(event, roster.name(peer)) {
                warnings.warn(topic, Some(peer), text);
            }
        }
        Event::Selection(SelectionEvent::PathsDisagree { peer, other, by_ns }) => {
            let (name, other, by) = (roster.name(peer), roster.name(other), span(by_ns));
            let text = format!(
                "{name} and {other} disagree about the time; the bound is {by} wider, to cover both"
            );
            warnings.warn("disagree", Some(peer), text);
        }
        Event::Selection(SelectionEvent::CounterJumped { by_ns }) => {
            let text = format!(
                "all peers contradict this host by {}: its counter stepped, paused or changed its rate",
                span(by_ns)
            );
            warnings.warn("counter", None, text);
        }
        Event::Clock(ClockEvent::AdapterJumped { by_ns }) => {
            let text = format!(
                "an adapter's clock jumped by {} against the CPU's; starting over on it",
                span(by_ns)
            );
            warnings.warn("adapter", None, text);
        }
        Event::Election(ElectionEvent::Yielded) => {
            let text = "this host's cluster was founded while it was cut off from an older one, which it now rejoins; cluster time may jump";
            warnings.warn("yielded", None, text);
        }
        Event::Election(ElectionEvent::CandidatesLost) => {
            let text = "most candidates have lost their state directories or are no longer listed, so the cluster is founded anew";
            warnings.warn("candidates lost", None, text);
        }
        Event::Election(ElectionEvent::StoreVote) => {}
    }
}

/// The topic and the text for an event on the link to `name`.
fn describe(event: LinkEvent, name: &str) -> Option<(&'static str, String)> {
    Some(match event {
        LinkEvent::RdmaSilent { falls_back } => (
            "silent",
            format!(
                "{name} answers over UDP but not over RDMA; check the fabric and its partitions; {}",
                match falls_back {
                    true => "using UDP meanwhile",
                    false => "trying again",
                }
            ),
        ),
        LinkEvent::Crossed { by_ns } => (
            "crossed",
            format!(
                "probes to {name} contradict each other by {}: a clock wandered past `clock.wander_ppm`, or a stamp was wrong; holding over with a wider bound",
                span(by_ns)
            ),
        ),
        LinkEvent::DriftExceeded => (
            "drift",
            format!(
                "the counters of {name} and this host differ in rate by more than `clock.max_drift_ppm` allows; check both clock sources, or raise it"
            ),
        ),
        LinkEvent::Shifted { by_ns } => (
            "shifted",
            format!(
                "the offset to {name} shifted by {} while the round trip stayed the same: a clock may have stepped",
                span(by_ns)
            ),
        ),
        LinkEvent::PathChanged { from_ns, to_ns } => (
            "path",
            format!(
                "the path to {name} changed: its shortest round trip went from {} to {}",
                span(from_ns),
                span(to_ns)
            ),
        ),
        LinkEvent::DuplicateName => (
            "duplicate",
            format!(
                "two running daemons claim the name {name}; stop one, or give it its own --name"
            ),
        ),
        LinkEvent::ConfigDiffers => (
            "config",
            format!(
                "the configuration of {name} differs from this host's; give every host the same file, and reload"
            ),
        ),
        _ => return None,
    })
}
