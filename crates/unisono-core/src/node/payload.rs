//! What probes carry for the upper layers: time to followers, and telemetry to the parent.

use crate::base::host::HostId;
use crate::base::promise::Relay;
use crate::base::stamp::ClockId;
use crate::base::time::{Cpu, Remote, Time};
use crate::clocks::Clocks;
use crate::context::Standing;
use crate::link::Payload;
use crate::telemetry::Collector;
use crate::wire::ProbeRecord;

pub(super) struct Outgoing<'a>(pub Standing<'a>, pub &'a mut Collector, pub &'a Clocks);

impl Payload for Outgoing<'_> {
    fn relay(&self, clock: ClockId) -> Option<Relay<Remote>> {
        self.0
            .view
            .filter(|_| self.0.is_serving)?
            .relay(clock, self.2)
    }

    fn estimated_error(&self) -> Option<i64> {
        self.1.estimated_error
    }

    fn has_attachment(&self, peer: HostId) -> bool {
        self.0.parent == Some(peer) && self.1.has_unsent()
    }

    fn next_attachment(&mut self, now: Time<Cpu>) -> Option<ProbeRecord> {
        self.1.next_unsent(now).map(ProbeRecord::Summary)
    }
}
