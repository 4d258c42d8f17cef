//! Measures both directions of one edge, at the end that has both stamps of every probe.

use super::offset::{EdgeClocks, Offset};
use super::rows::LinkSecond;
use super::window::{SECONDS, Window};
use crate::base::host::HostId;
use crate::base::time::{Cpu, Local, Remote, SECOND, Time};
use crate::clocks::{Clocks, View};
use crate::estimator::{Constraint, Side};
use crate::link::{Edge, Loss};
use crate::wire::{Amount, DirectionFigures, LinkFigures, Tally, saturated};

/// The peer's cluster time serves to measure delays only while it is relayed this often.
const OLDEST_RELAY: i64 = 2 * SECOND;

/// How far one direction's probes have been counted.
#[derive(Clone, Copy, Debug, Default)]
struct Counted {
    session: u64,
    /// None after a silence, whose probes have been presumed lost.
    tally: Option<Tally>,
}

/// The probes that were timed by the present offset.
#[derive(Clone, Copy, Debug)]
struct Timed {
    first: Time<Local>,
    last: Time<Local>,
    slack: u32,
}

/// Arrays of two hold the way to the peer, then the way back.
#[derive(Debug)]
pub(super) struct Meter {
    /// When the edge that it measures began.
    pub began: Time<Cpu>,
    /// The peer's own estimated error.
    pub upstream_error: Option<i64>,
    windows: [Window; 2],
    counted: [Option<Counted>; 2],
    /// The last tallies, for what they say of single flows.
    newest: [Tally; 2],
    presumed_until: Time<Cpu>,
    offset: Option<Offset>,
    timed: Option<Timed>,
    /// How wrong the delays of each second may be, the open one first.
    errors: [i64; SECONDS + 1],
    next_slide: Option<Time<Cpu>>,
    /// The figures of the closed seconds, and when they were taken.
    pub figures: Option<(LinkFigures, Time<Cpu>)>,
}

impl Meter {
    pub fn new(began: Time<Cpu>) -> Self {
        Self {
            began,
            upstream_error: None,
            windows: [Window::new(), Window::new()],
            counted: [None; 2],
            newest: Default::default(),
            presumed_until: Time::MIN,
            offset: None,
            timed: None,
            errors: [0; SECONDS + 1],
            next_slide: None,
            figures: None,
        }
    }

    /// Takes in the edge's last slice. `view` is this host's time, unless that comes over this edge.
    /// Returns whether the link has figures for the first time.
    pub fn refresh(
        &mut self,
        edge: &Edge,
        loss: Option<Loss>,
        (view, clocks): (Option<&View>, &Clocks),
        now: Time<Cpu>,
    ) -> bool {
        let timed = edge.probes.iter().filter(|it| it.1);
        timed.for_each(|(probe, _)| self.add(probe));
        match loss {
            Some(Loss::Silent {
                spacing,
                is_one_way,
            }) => self.presume_lost(edge.heard, spacing, is_one_way, now),
            Some(Loss::Counted(session, tallies)) => {
                self.count(session, tallies);
                if let Some(tally) = tallies[1] {
                    self.upstream_error = tally.estimated_error.get();
                }
            }
            None => {}
        }
        let shared = view.zip(edge.relay).and_then(|(view, relay)| {
            let shift = f64::from(relay.correction) - f64::from(relay.root_correction);
            let is_current = relay.origin.timeline == view.origin.timeline
                && now - edge.relay_heard < OLDEST_RELAY;
            Some((
                view.on(edge.ends.clock, clocks)?,
                relay.promise.shifted(shift),
            ))
            .filter(|_| is_current)
        });
        let direct = edge.tracker.served().map(|tracked| tracked.map);
        self.slide(&EdgeClocks { direct, shared }, edge, now)
    }

    /// The last second of the link to `peer`, if that closed after `since`.
    pub fn second(&self, peer: HostId, since: Time<Cpu>) -> Option<LinkSecond<'static>> {
        self.figures.filter(|it| it.1 > since).map(|_| LinkSecond {
            peer,
            rail: None,
            ways: self.windows.each_ref().map(Window::last_second),
            bound_ns: self.errors[1],
        })
    }

    /// Times one probe.
    fn add(&mut self, probe: &Constraint<Local, Remote>) {
        let Some(offset) = &self.offset else { return };
        let (here, there) = (probe.here, offset.there(probe.here));
        match probe.side {
            Side::Upper => self.windows[0].record(probe.there - there),
            Side::Lower => self.windows[1].record(there - probe.there),
        }
        let timed = self.timed.get_or_insert(Timed {
            first: here,
            last: here,
            slack: 0,
        });
        (timed.first, timed.last) = (timed.first.min(here), timed.last.max(here));
        timed.slack = timed.slack.max(probe.slack);
    }

    /// Takes the two senders' running tallies in the session with this nonce.
    fn count(&mut self, session: u64, tallies: [Option<Tally>; 2]) {
        for (way, tally) in tallies.into_iter().enumerate() {
            let Some(tally) = tally else { continue };
            self.newest[way] = tally;
            let earlier = match self.counted[way] {
                Some(counted) if counted.session != session => Tally::default(),
                // The session may be far older than the meter.
                counted => counted.and_then(|counted| counted.tally).unwrap_or(tally),
            };
            let since =
                |part: fn(&Tally) -> u32| i64::from(part(&tally)) - i64::from(part(&earlier));
            self.windows[way].count(since(|it| it.expected.get()), since(|it| it.received.get()));
            self.counted[way] = Some(Counted {
                session,
                tally: Some(tally),
            });
        }
    }

    /// Counts probes `spacing` apart as lost since `heard`. In silence no number shows the gap, and
    /// nothing tells which direction failed.
    fn presume_lost(&mut self, heard: Time<Cpu>, spacing: i64, is_one_way: bool, now: Time<Cpu>) {
        let since = self.presumed_until.max(heard);
        let lost = (now - since) / spacing.max(1);
        self.presumed_until = since + lost * spacing;
        let arrived = [0, if is_one_way { lost } else { 0 }];
        for ((window, counted), arrived) in
            self.windows.iter_mut().zip(&mut self.counted).zip(arrived)
        {
            if let Some(counted) = counted {
                counted.tally = None;
                window.count(lost, arrived);
            }
        }
    }

    /// Takes the newest knowledge of the clocks. Returns whether that made the first figures.
    fn slide(&mut self, clocks: &EdgeClocks, edge: &Edge, now: Time<Cpu>) -> bool {
        if let Some((timed, offset)) = self.timed.take().zip(self.offset) {
            match clocks.error(&offset, timed.first, timed.last) {
                Some(error) => {
                    self.errors[0] = self.errors[0].max(error.saturating_add(timed.slack.into()))
                }
                None => self
                    .windows
                    .iter_mut()
                    .for_each(Window::discard_fresh_delays),
            }
        }
        self.offset = clocks.offset();

        // The first second ends as soon as there is something to show.
        let is_ready = self.windows.iter().all(Window::has_fresh_delays);
        let is_first = self.figures.is_none();
        let due = *self.next_slide.get_or_insert(now + 2 * SECOND);
        let due = if is_first && is_ready { now } else { due };
        if now < due {
            return false;
        }
        let seconds = (now - due) / SECOND + 1;
        self.next_slide = Some(due + seconds.saturating_mul(SECOND));
        for _ in 0..seconds.min(SECONDS as i64 + 1) {
            self.windows.iter_mut().for_each(Window::slide);
            self.errors.rotate_right(1);
            self.errors[0] = 0;
        }
        let (round_trips, changed) = edge.path_change.unzip();
        let figures = LinkFigures {
            directions: [0, 1].map(|way| DirectionFigures {
                flows: self.newest[way].flows,
                spread: Amount::new(edge.rankings[way].spread()),
                worst_loss: self.newest[way].worst_loss,
                ..self.windows[way].figures()
            }),
            bound: Amount::new(self.errors.into_iter().max()),
            round_trips: round_trips.unwrap_or_default().map(saturated),
            path_change_age_s: Amount::new(changed.map(|changed| (now - changed) / SECOND)),
        };
        self.figures = Some((figures, now));
        is_first
    }
}
