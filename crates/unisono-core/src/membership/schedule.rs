//! How often telemetry summaries are sent and how long they count. Every host derives the same.

use std::collections::HashMap;

use super::layout::Seat;
use crate::base::host::HostId;
use crate::base::route::MAX_RDMA_PORTS;
use crate::base::settings::Settings;
use crate::base::time::{Cluster, MILLISECOND, SECOND, Time};

/// A host sends a summary of itself, of the link to its parent and of that to its backup.
const SUMMARIES_PER_HOST: i64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// The time between a host's summaries.
    pub period: i64,
    hosts: usize,
}

impl Schedule {
    pub const SHORTEST_PERIOD: i64 = 500 * MILLISECOND;

    /// Slow enough that summaries fill at most half the probes of the busiest link.
    pub fn new(seats: &[Seat], positions: &HashMap<HostId, usize>, settings: &Settings) -> Self {
        let own = SUMMARIES_PER_HOST + i64::from(settings.probes.sweep_rate > 0);
        let mut loads = Vec::from_iter(seats.iter().map(|seat| own + seat.neighbors.len() as i64));
        // A parent comes before its children.
        for (position, seat) in seats.iter().enumerate().rev() {
            if let Some(parent) = seat.parent {
                loads[positions[&parent]] += loads[position];
            }
        }
        let busiest = loads.into_iter().skip(1).max().unwrap_or(0);
        let rate = settings.probes.rate.min(settings.steady_kernel_rate());
        Self {
            period: Self::SHORTEST_PERIOD.max(2 * SECOND * busiest / i64::from(rate)),
            hosts: seats.len(),
        }
    }

    /// The age of its summary at which a host is silent.
    pub fn silence(&self) -> i64 {
        (4 * self.period).max(4 * SECOND)
    }

    /// The age at which a link is forgotten.
    pub fn link_life(&self) -> i64 {
        self.silence().max(10 * SECOND)
    }

    /// The same for a rail, since a host's rails take turns.
    pub fn rail_life(&self) -> i64 {
        self.link_life() + MAX_RDMA_PORTS as i64 * self.period
    }

    /// The same for a link of the sweep: two whole rotations.
    pub fn sweep_life(&self) -> i64 {
        self.turn().saturating_mul(self.hosts as i64)
    }

    /// How long the sweep stays on one pair.
    fn turn(&self) -> i64 {
        (2 * self.period).max(3 * SECOND)
    }

    /// The position in the roster that the host at `position` sweeps at `time`. In each turn every host
    /// measures both directions of one pair, so half as many turns as hosts cover all pairs.
    pub fn swept_by(&self, position: usize, time: Time<Cluster>) -> Option<usize> {
        let turn = (time.nanos() / self.turn()).checked_rem_euclid(self.hosts as i64 / 2)?;
        Some((position + 1 + turn as usize) % self.hosts)
    }
}
