//! Moves a reading between this host's counter and cluster time.
//!
//! A promise allows for later roots, but not for earlier ones. So a past instant needs one that was held before it.

use std::collections::VecDeque;

use crate::base::promise::Promise;
use crate::base::reference::Reading;
use crate::base::time::{Cluster, Cpu, Interval, Time};

/// The promises of so many slices are kept.
const SLICES: usize = 32;

#[derive(Debug, Default)]
pub(super) struct RecentPromises(VecDeque<(Time<Cpu>, Promise<Cpu>)>);

impl RecentPromises {
    pub fn add(&mut self, promise: Promise<Cpu>, now: Time<Cpu>) {
        self.0.truncate(SLICES - 1);
        self.0.push_front((now, promise));
    }

    pub fn bound_at(&self, at: Time<Cpu>) -> Option<Interval<Cluster>> {
        let (_, promise) = self.0.iter().find(|it| it.0 <= at)?;
        promise.bound_at(at).filter(|_| at < promise.expires)
    }

    pub fn to_cluster(&self, reading: Reading<Cpu>) -> Option<Reading<Cluster>> {
        let bound = self.bound_at(reading.at)?;
        Some(Reading {
            at: bound.middle(),
            utc: reading.utc.widened(longest(bound.half_width())),
            may_leap: reading.may_leap,
        })
    }

    pub fn to_counter(&self, reading: Reading<Cluster>) -> Option<Reading<Cpu>> {
        let at = self.0.iter().find_map(|(since, promise)| {
            let span = reading.at - promise.bound_at(*since)?.middle();
            (span >= 0).then(|| *since + (span as f64 / (1.0 + promise.map.rate)) as i64)
        })?;
        let bound = self.bound_at(at)?;
        let utc = Interval {
            earliest: reading.utc.earliest - longest(reading.at - bound.earliest),
            latest: reading.utc.latest + longest(bound.latest - reading.at),
        };
        let may_leap = reading.may_leap;
        Some(Reading { at, utc, may_leap })
    }
}

/// The most UTC that passes in a span of cluster time. No map allows the two to differ by 1/32.
fn longest(span: i64) -> i64 {
    span.saturating_add(span.saturating_abs() / 32 + 1)
}
