//! What a node tells its driver.

use std::collections::BTreeMap;

use crate::base::host::HostId;
use crate::clocks::ClockEvent;
use crate::election::ElectionEvent;
use crate::link::LinkEvent;
use crate::selection::SelectionEvent;
use crate::wire::Rejection;

/// Something that the driver must act on or should report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// On the link to this peer.
    Link(HostId, LinkEvent),
    /// Of this host's counters.
    Clock(ClockEvent),
    /// Of the election.
    Election(ElectionEvent),
    /// Of the choice of a source.
    Selection(SelectionEvent),
}

impl Event {
    /// Whether it says that an assumption broke.
    pub fn is_alarm(&self) -> bool {
        matches!(
            self,
            Self::Link(_, LinkEvent::Crossed { .. } | LinkEvent::DriftExceeded)
                | Self::Clock(ClockEvent::AdapterJumped { .. })
                | Self::Selection(
                    SelectionEvent::PathsDisagree { .. } | SelectionEvent::CounterJumped { .. }
                )
        )
    }
}

/// Running totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// Packets handed to the driver.
    pub sent: u64,
    /// Packets accepted.
    pub received: u64,
    /// Packets dropped, by cause.
    pub rejected: BTreeMap<Rejection, u64>,
    /// Times that an assumption was seen to break.
    pub alarms: u64,
}
