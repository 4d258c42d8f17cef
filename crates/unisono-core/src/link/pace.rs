//! How often a link sends its bursts, and how long they are.

use super::Link;
use super::session::Session;
use crate::route::Stamps;
use crate::settings::ProbeSettings;

impl Link {
    /// Follows the peer with `rate` probes a second, or stops following it.
    pub fn follow(&mut self, rate: Option<u32>, probes: &ProbeSettings) {
        if self.rate == rate {
            return;
        }
        (self.rate, self.only_surveys) = (rate, false);
        self.edge = self.edge.take().filter(|_| rate.is_some());
        self.set_pace(probes);
    }

    /// Call it when the rate or the session has changed.
    pub(super) fn set_pace(&mut self, probes: &ProbeSettings) {
        if let Some(session) = &self.session {
            self.has_kernel_stamps = session.ends.route.stamps == Stamps::Kernel;
        }
        self.interval = self.rate.map(|rate| {
            if self.has_kernel_stamps && rate == probes.rate {
                probes.kernel_pace().interval()
            } else {
                probes.burst_interval(rate)
            }
        });
        // The peer may ask for longer bursts than this host does.
        let burst = probes.burst.max(probes.kernel_pace().burst);
        if let Some(session) = &mut self.session {
            let burst = if self.has_kernel_stamps {
                burst
            } else {
                probes.burst
            };
            session
                .stamps
                .follow(self.interval, session.ends.mode, burst);
        }
    }

    /// The shorter of the times between bursts that the two ends want.
    pub(super) fn burst_interval(&self, session: &Session) -> Option<i64> {
        self.interval.into_iter().chain(session.peer_interval).min()
    }

    /// The probes in a burst. A peer names only the interval, in microseconds, which tells the pace.
    pub(super) fn burst_length(&self, interval: i64, probes: &ProbeSettings) -> u32 {
        let kernel = probes.kernel_pace();
        if self.has_kernel_stamps && interval / 1000 == kernel.interval() / 1000 {
            kernel.burst
        } else {
            probes.burst
        }
    }
}
