//! A node's summaries of itself and its links, and those that it passes on toward the root.

use super::{Node, State};
use crate::roster::HostId;
use crate::survey::{self, Delay, Held, HostRow, Table};
use crate::time::{Cpu, Time};
use crate::wire::{Amount, HostFigures, Summary};

#[derive(Debug)]
pub(super) struct Summaries {
    pub table: Table,
    serial: u32,
    next_round: Time<Cpu>,
    next_tidy: Time<Cpu>,
    /// The state and the parent in the last round. A change is told at once.
    told: Option<(State, Option<HostId>)>,
    is_withheld: bool,
    /// When this host last had a parent, or started.
    last_below: Time<Cpu>,
}

impl Summaries {
    pub fn new(boot: u64, now: Time<Cpu>) -> Self {
        Self {
            table: Table::default(),
            serial: boot as u32,
            next_round: now,
            next_tidy: now,
            told: None,
            is_withheld: false,
            last_below: now,
        }
    }
}

impl Node {
    /// The delays to `peer` and from it, whichever end measures them.
    pub fn delays(&self, peer: HostId, now: Time<Cpu>) -> Option<[Delay; 2]> {
        let told = self.links.get(peer)?.told.map(|held| held.at(now));
        let told = told.filter(|told| told.age() <= self.roster.pace().link_life());
        let best = [told, self.link_summary(peer, now)]
            .into_iter()
            .flatten()
            .max_by_key(|summary| survey::merit(summary, &self.roster))?;
        let mut delays = survey::delays(&best)?;
        if best.subject().0 == peer {
            delays.reverse();
        }
        Some(delays)
    }

    /// This host as a survey would show it, were its summary sent now.
    pub fn host_row(&self, now: Time<Cpu>) -> HostRow {
        survey::host_row(&self.host_summary(now), &self.roster)
    }

    /// Has surveys show this host as stale, because the driver refuses to serve the node's time.
    pub fn set_withheld(&mut self, is_withheld: bool) {
        self.summaries.is_withheld = is_withheld;
    }

    /// Whether all summaries have come this way too briefly to call a missing host silent.
    pub(super) fn is_filling(&self, now: Time<Cpu>) -> bool {
        now - self.summaries.last_below <= self.roster.pace().silence()
    }

    /// Brings every edge's figures up to date, and sends a round of summaries if one is due.
    pub(super) fn summarize(&mut self, now: Time<Cpu>) {
        let (view, in_use) = (
            self.view().filter(|_| self.source.serving),
            self.source.in_use(),
        );
        let mut has_news = false;
        for (peer, link) in self.links.followed() {
            let shared = view.as_ref().filter(|_| Some(peer) != in_use);
            has_news |= link.measure(shared, &self.roster, now);
        }
        self.host.estimated_error = self.estimated_error(now);

        let (pace, parent) = (*self.roster.pace(), self.parent());
        let standing = Some((self.shown_state(now), parent));
        let summaries = &mut self.summaries;
        has_news |= std::mem::replace(&mut summaries.told, standing) != standing;
        if parent.is_some() {
            summaries.last_below = now;
        }
        if now >= summaries.next_tidy {
            summaries.next_tidy = now + pace.silence() / 2;
            summaries.table.tidy(&pace, parent.is_none(), now);
        }
        if !has_news && now < summaries.next_round {
            return;
        }
        summaries.next_round = now + pace.period;
        summaries.serial = summaries.serial.wrapping_add(1);
        let own = self.host_summary(now);
        self.summaries.table.take(own, &self.roster, now);
        let followed = Vec::from_iter(self.links.followed().map(|(peer, _)| peer));
        for peer in followed {
            let Some(mut summary) = self.link_summary(peer, now) else {
                continue;
            };
            self.summaries.table.take(summary, &self.roster, now);
            if Some(peer) != parent {
                summary.flags |= Summary::FOR_PEER;
                self.links.update(peer, |link| link.tell(summary));
            }
        }
    }

    /// Takes a summary that a probe of `sender` brought.
    pub(super) fn take_summary(&mut self, sender: HostId, summary: Summary, now: Time<Cpu>) {
        let (host, peer) = summary.subject();
        if (host, peer) == (sender, self.host.id) {
            self.links
                .update(sender, |link| link.told = Some(Held::new(summary, now)));
        }
        if host != self.host.id && !summary.is(Summary::FOR_PEER) {
            self.summaries.table.take(summary, &self.roster, now);
        }
    }

    fn shown_state(&self, now: Time<Cpu>) -> State {
        match self.state(now) {
            State::Synced | State::Holdover if self.summaries.is_withheld => State::Stale,
            state => state,
        }
    }

    fn host_summary(&self, now: Time<Cpu>) -> Summary {
        let id = self.host.id;
        let mut figures = HostFigures {
            state: self.shown_state(now) as u8,
            parent: self.parent().unwrap_or(id).0.into(),
            ..HostFigures::default()
        };
        if let Some(view) = &self.source.view {
            let bound = view.cpu.bound_at(now);
            let parts = self.bound_parts(now).map_or([None; 4], |it| {
                [it.upstream_ns, it.edge_ns, it.adapter_ns, it.aging_ns].map(Some)
            });
            figures = HostFigures {
                root: view.origin.root.0.into(),
                term: view.origin.term.into(),
                timeline: view.origin.timeline.into(),
                depth: view.depth.into(),
                bound: bound.map_or(-1, |bound| bound.half_width()).into(),
                parts: parts.map(Amount::new),
                estimated_error: Amount::new(self.estimated_error(now)),
                drift_ppm: (view.drift_ppm() as f32).into(),
                ..figures
            };
        }
        Summary::new((id, id), self.summaries.serial, 0, &figures)
    }

    fn link_summary(&self, peer: HostId, now: Time<Cpu>) -> Option<Summary> {
        let (figures, taken) = self.links.edge(peer)?.gauge.figures?;
        let flags = if self.source.in_use() == Some(peer) {
            Summary::SYNCHRONIZES
        } else if self.visits.swept == Some(peer) {
            Summary::SWEPT
        } else {
            0
        };
        let summary = Summary::new((self.host.id, peer), self.summaries.serial, flags, &figures);
        Some(summary.aged(now - taken))
    }
}
