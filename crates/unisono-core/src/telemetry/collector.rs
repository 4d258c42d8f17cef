//! A host's summaries of itself and its links, and those that it passes on toward the root.

use super::diagnosis::{Diagnosis, Measurements};
use super::fetch::FIRST_SUBJECT;
use super::meter::Meter;
use super::rails::RailMeters;
use super::rows::LinkSecond;
use super::store::{Held, Store};
use super::table::Table;
use crate::base::host::HostId;
use crate::base::promise::{Promise, State};
use crate::base::time::{Cpu, System, Time, Utc};
use crate::context::{Context, Standing};
use crate::membership::roster::Roster;
use crate::wire::{HostFigures, ProbeRecord, Summary};

#[derive(Debug)]
pub(crate) struct Collector {
    pub(super) store: Store,
    measured: Measurements,
    pub rails: RailMeters,
    /// As of the last refresh.
    pub estimated_error: Option<i64>,
    serial: u32,
    next_round: Time<Cpu>,
    next_tidy: Time<Cpu>,
    /// The state and the parent in the last round. A change is sent at once.
    last_sent: Option<(State, Option<HostId>)>,
    /// When this host last had a parent, or started.
    last_below: Time<Cpu>,
}

impl Collector {
    pub fn new(first_serial: u32, now: Time<Cpu>) -> Self {
        Self {
            store: Store::default(),
            measured: Measurements::default(),
            rails: RailMeters::default(),
            estimated_error: None,
            serial: first_serial,
            next_round: now,
            next_tidy: now,
            last_sent: None,
            last_below: now,
        }
    }

    pub fn diagnosis<'a>(
        &'a self,
        context: &'a Context,
        standing: Standing<'a>,
        now: Time<Cpu>,
    ) -> Diagnosis<'a> {
        Diagnosis {
            context,
            standing,
            measured: &self.measured,
            now,
        }
    }

    /// The summaries that this host holds: the whole cluster's, if it is the root.
    pub fn table(&self, context: &Context, standing: Standing<'_>, now: Time<Cpu>) -> Table {
        Table {
            roster: context.roster.clone(),
            source: context.id,
            silent_root: standing.parent.map(|_| standing.root(&context.roster)),
            is_filling: self.is_filling(&context.roster, now),
            summaries: self.store.summaries(FIRST_SUBJECT, now).collect(),
        }
    }

    /// Whether this host has been the root too briefly to call a missing host silent.
    pub(super) fn is_filling(&self, roster: &Roster, now: Time<Cpu>) -> bool {
        now - self.last_below <= roster.schedule().silence()
    }

    /// The last second of each link and rail, where that closed after `since`.
    pub fn link_seconds(&self, since: Time<Cpu>) -> impl Iterator<Item = LinkSecond<'_>> {
        let meters = self.measured.meters.iter();
        (meters.filter_map(move |(&peer, meter)| meter.second(peer, since)))
            .chain(self.rails.seconds(since))
    }

    pub fn set_withheld(&mut self, is_withheld: bool) {
        self.measured.is_withheld = is_withheld;
    }

    /// Takes the bound to UTC, and a read of the system clock.
    pub fn set_clocks(
        &mut self,
        utc: Option<Promise<Cpu, Utc>>,
        system: (Time<Cpu>, Time<System>),
    ) {
        (self.measured.utc, self.measured.system) = (utc, system);
    }

    pub fn set_roster(&mut self, roster: &Roster) {
        self.store.forget_unknown_hosts(roster);
    }

    /// When `host` last sent telemetry, if that passes through this one.
    pub fn reported(&self, host: HostId) -> Option<Time<Cpu>> {
        self.store.reported(host)
    }

    /// The bound of `host`, if it has lately reported that it is synced.
    pub fn synced_bound(&self, host: HostId, roster: &Roster, now: Time<Cpu>) -> Option<i64> {
        let summary = self.store.of_host(host, now)?;
        let figures: HostFigures = summary.figures()?;
        let is_synced = figures.state == State::Synced as u8;
        (is_synced && summary.age() <= roster.schedule().silence()).then_some(figures.bound.get())
    }

    /// Whether a summary waits to go to the parent.
    pub fn has_unsent(&self) -> bool {
        self.store.has_unsent()
    }

    pub fn next_unsent(&mut self, now: Time<Cpu>) -> Option<Summary> {
        self.store.next_unsent(now)
    }

    /// Takes a summary that came in a probe from `sender` to `own`.
    pub fn receive(
        &mut self,
        summary: Summary,
        [sender, own]: [HostId; 2],
        roster: &Roster,
        now: Time<Cpu>,
    ) {
        if summary.subject() == (sender, own, 0) {
            self.measured.told.insert(sender, Held::new(summary, now));
        }
        if summary.subject().0 != own && !summary.is(Summary::FOR_PEER) {
            self.store.take(summary, roster, now);
        }
    }

    /// Measures every edge, and sends a round of summaries if one is due. `swept` is the sweep's peer.
    pub fn refresh(
        &mut self,
        context: &mut Context,
        standing: Standing<'_>,
        swept: Option<HostId>,
        now: Time<Cpu>,
    ) {
        let mut has_news = self.measure(context, standing, now);
        let diagnosis = self.diagnosis(context, standing, now);
        let present = Some((diagnosis.shown_state(), standing.parent));
        self.estimated_error = diagnosis.estimated_error();
        has_news |= std::mem::replace(&mut self.last_sent, present) != present;

        let schedule = context.roster.schedule();
        if standing.parent.is_some() {
            self.last_below = now;
        }
        if now >= self.next_tidy {
            self.next_tidy = now + schedule.silence() / 2;
            self.store.tidy(schedule, standing.parent.is_none(), now);
        }
        if !has_news && now < self.next_round {
            return;
        }
        self.next_round = now + schedule.period;
        self.serial = self.serial.wrapping_add(1);
        let diagnosis = self.diagnosis(context, standing, now);
        let peers = self.measured.meters.keys();
        let links =
            Vec::from_iter(peers.filter_map(|&peer| diagnosis.link_summary(peer, self.serial)));
        (self.store).take(diagnosis.host_summary(self.serial), &context.roster, now);
        if let Some(summary) = self.rails.next_summary(context.id, self.serial) {
            self.store.take(summary, &context.roster, now);
        }
        for mut summary in links {
            let (_, peer, _) = summary.subject();
            if swept == Some(peer) && !summary.is(Summary::SYNCHRONIZES) {
                summary.flags |= Summary::SWEPT;
            }
            self.store.take(summary, &context.roster, now);
            // The parent gets it anyway, on its way to the root.
            if Some(peer) != standing.parent {
                summary.flags |= Summary::FOR_PEER;
                context.links.attach(peer, ProbeRecord::Summary(summary));
            }
        }
    }

    /// Returns whether some link has figures for the first time.
    fn measure(&mut self, context: &Context, standing: Standing<'_>, now: Time<Cpu>) -> bool {
        let (links, Measurements { meters, told, .. }) = (&context.links, &mut self.measured);
        told.retain(|&peer, _| links.get(peer).is_some());
        meters.retain(|&peer, meter| {
            links
                .edge(peer)
                .is_some_and(|edge| edge.began == meter.began)
        });
        let view = standing.view.filter(|_| standing.is_serving);
        let (view, mut has_news) = (view.map(|view| view.corrected()), false);
        for (peer, link, edge) in links.edges() {
            let meter = meters.entry(peer).or_insert_with(|| Meter::new(edge.began));
            let shared = view.as_ref().filter(|_| Some(peer) != standing.source());
            has_news |= meter.refresh(edge, link.loss(now), (shared, &context.clocks), now);
        }
        has_news
    }
}
