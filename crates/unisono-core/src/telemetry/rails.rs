//! Measures each rail to the parent, from its pings.

use std::collections::BTreeMap;

use super::rows::LinkSecond;
use super::window::{SECONDS, Window};
use crate::base::host::HostId;
use crate::base::time::{Cpu, SECOND, Time};
use crate::rails::Sample;
use crate::wire::{Amount, RailFigures, Summary};

#[derive(Debug)]
struct Meter {
    windows: [Window; 2],
    /// How wrong the delays of each second may be, the open one first.
    errors: [i64; SECONDS + 1],
}

#[derive(Debug, Default)]
pub(crate) struct RailMeters {
    /// What this host's ports are called, by their numbers.
    pub names: BTreeMap<u8, String>,
    parent: Option<HostId>,
    meters: BTreeMap<u8, Meter>,
    last_slide: Time<Cpu>,
    next_slide: Time<Cpu>,
    /// The port after that of the last summary.
    turn: u8,
}

impl RailMeters {
    /// Call once a slice.
    pub fn refresh(
        &mut self,
        parent: Option<HostId>,
        samples: impl Iterator<Item = (u8, Sample)>,
        now: Time<Cpu>,
    ) {
        if std::mem::replace(&mut self.parent, parent) != parent {
            return self.meters.clear();
        }
        for (port, sample) in samples.filter(|_| self.names.len() > 1) {
            let meter = self.meters.entry(port).or_insert_with(|| Meter {
                windows: [Window::new(), Window::new()],
                errors: [0; SECONDS + 1],
            });
            for (way, window) in meter.windows.iter_mut().enumerate() {
                window.count(sample.counts[way][0], sample.counts[way][1]);
                // One that seems to have arrived before it left had a late completion.
                if let Some((delay, error)) = sample.delays[way].filter(|it| it.0 >= 0) {
                    window.record(delay);
                    meter.errors[0] = meter.errors[0].max(error);
                }
            }
        }
        if now >= self.next_slide {
            self.last_slide = now;
            self.next_slide = (self.next_slide + SECOND).max(now + SECOND / 2);
            for meter in self.meters.values_mut() {
                meter.windows.iter_mut().for_each(Window::slide);
                meter.errors.rotate_right(1);
                meter.errors[0] = 0;
            }
        }
    }

    /// Each rail's last second, if that closed after `since`.
    pub(super) fn seconds(&self, since: Time<Cpu>) -> impl Iterator<Item = LinkSecond<'_>> {
        let fresh = self.meters.iter().filter(move |_| self.last_slide > since);
        fresh.filter_map(|(port, meter)| {
            Some(LinkSecond {
                peer: self.parent?,
                rail: Some(self.names.get(port)?),
                ways: meter.windows.each_ref().map(Window::last_second),
                bound_ns: meter.errors[1],
            })
        })
    }

    /// The rails take turns, so that a host with many adds only one summary to a round.
    pub(super) fn next_summary(&mut self, own: HostId, serial: u32) -> Option<Summary> {
        let mut meters = self.meters.range(self.turn..).chain(&self.meters);
        let (&port, meter) = meters.next()?;
        self.turn = port + 1;
        let figures = RailFigures::new(
            self.names.get(&port)?,
            meter.windows.each_ref().map(Window::figures),
            Amount::new(meter.errors.into_iter().max()),
        );
        Some(Summary::new(
            (own, self.parent?, port + 1),
            serial,
            0,
            &figures,
        ))
    }
}
