//! The last word of each reference, and passing it on: up to the root, and down to every follower.

use super::recent::RecentPromises;
use super::tracker::{Sample, Tracker};
use crate::base::host::HostId;
use crate::base::promise::Promise;
use crate::base::reference::{Reading, Refusal};
use crate::base::time::{Cpu, SECOND, Time, Utc, nanos};
use crate::clocks::View;
use crate::context::Context;
use crate::membership::roster::Roster;
use crate::wire::{ProbeRecord, UTC_REPORTS, UtcReport};

/// A reading outlasts a refusal by this long, which covers a restart of chronyd, or a leap second.
const GRACE: i64 = 5 * SECOND;

/// Why a host has no bound to UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoUtc {
    /// It has only just got cluster time, or has none.
    Waiting,
    /// No majority of the references gives a reading.
    TooFew,
    /// No majority of them agrees.
    Disputed,
    /// An assumption about a clock has just been seen to break.
    InDoubt,
}

/// What a host knows of one reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceState {
    /// Its reading has this half-width, and meets the result, if there is one.
    Counted(i64),
    /// Its reading is this far ahead of the majority's.
    Outvoted(i64),
    /// No majority agrees, and its reading is this far ahead of cluster time.
    Disputed(i64),
    /// It gives none.
    Refuses(Refusal),
    /// Nothing has been heard of it for some seconds. Its last reading may still count.
    Silent,
}

#[derive(Debug)]
struct Reference {
    id: HostId,
    report: Option<UtcReport>,
    /// The peer that the report came from, until it has been passed on. This host's own counts as from itself.
    unsent_from: Option<HostId>,
    sample: Option<Sample>,
    /// With its time, unless a reading came after it.
    refusal: Option<(Refusal, Time<Cpu>)>,
}

#[derive(Debug, Default)]
pub(crate) struct References {
    all: Vec<Reference>,
    /// That of the promises, and since when this host has had it.
    timeline: Option<(u64, Time<Cpu>)>,
    promises: RecentPromises,
    tracker: Tracker,
    served: Option<Result<Promise<Cpu, Utc>, NoUtc>>,
}

impl References {
    /// The bound, as of the last refresh.
    pub fn served(&self) -> Result<Promise<Cpu, Utc>, NoUtc> {
        self.served.unwrap_or(Err(NoUtc::Waiting))
    }

    /// The same, once cluster time can be steered by it.
    pub fn goal(&self) -> Option<Promise<Cpu, Utc>> {
        self.served().ok().filter(|_| self.tracker.has_rate())
    }

    pub fn states(&self, now: Time<Cpu>) -> impl Iterator<Item = (HostId, ReferenceState)> {
        self.all.iter().map(move |it| {
            let refusal = it.refusal.map(|it| ReferenceState::Refuses(it.0));
            let state = refusal.or_else(|| self.state_of(it.sample?.reading, now));
            (it.id, state.unwrap_or(ReferenceState::Silent))
        })
    }

    fn state_of(&self, reading: Reading<Cpu>, now: Time<Cpu>) -> Option<ReferenceState> {
        let counted = ReferenceState::Counted(reading.utc.half_width());
        let state = match self.served() {
            Ok(Promise { map, .. }) => match self.tracker.carried(reading, map.at)? {
                own if own.gap(map.bound) > 0 => {
                    ReferenceState::Outvoted(own.middle() - map.bound.middle())
                }
                _ => counted,
            },
            Err(NoUtc::Disputed) => {
                let cluster = self.promises.bound_at(reading.at)?.middle();
                ReferenceState::Disputed(reading.utc.middle().rename() - cluster)
            }
            Err(_) => counted,
        };
        (now - reading.at < GRACE).then_some(state)
    }

    /// Takes this host's own word, which counts only if it is a reference.
    pub fn take_own(
        &mut self,
        own: Result<Reading<Cpu>, Refusal>,
        context: &Context,
        now: Time<Cpu>,
    ) {
        let place = self.all.iter().position(|it| it.id == context.id);
        let Some((place, (timeline, _))) = place.zip(self.timeline) else {
            return;
        };
        self.take(place, own, &context.roster, now);
        let reading = match own {
            Ok(reading) => self.promises.to_cluster(reading).map(Ok),
            Err(refusal) => (self.promises.bound_at(now)).map(|it| Err((it.middle(), refusal))),
        };
        let (reference, host) = (&mut self.all[place], context.id);
        if let Some(reading) = reading {
            reference.report = Some(UtcReport {
                host,
                timeline,
                reading,
            });
            reference.unsent_from = Some(host);
        }
    }

    pub fn receive(&mut self, from: HostId, report: UtcReport, roster: &Roster, now: Time<Cpu>) {
        let is_news = |it: &Reference| {
            it.id == report.host && it.report.is_none_or(|last| last.at() < report.at())
        };
        // One from the future would keep out all that follow.
        let is_current = self.timeline.is_some_and(|it| it.0 == report.timeline)
            && (self.promises.bound_at(now)).is_some_and(|it| report.at() < it.latest + SECOND);
        let Some(place) = self.all.iter().position(is_news).filter(|_| is_current) else {
            return;
        };
        (self.all[place].report, self.all[place].unsent_from) = (Some(report), Some(from));
        let word = match report.reading {
            Ok(reading) => self.promises.to_counter(reading).map(Ok),
            Err((_, refusal)) => Some(Err(refusal)),
        };
        word.inspect(|&word| self.take(place, word, roster, now));
    }

    fn take(
        &mut self,
        place: usize,
        word: Result<Reading<Cpu>, Refusal>,
        roster: &Roster,
        now: Time<Cpu>,
    ) {
        let reference = &mut self.all[place];
        reference.refusal = word.err().map(|refusal| (refusal, now));
        match (word, &mut reference.sample) {
            (Ok(reading), sample) => {
                let expires = reading.at + nanos(roster.settings().holdover.max_age);
                *sample = Some(Sample { reading, expires });
            }
            (Err(_), Some(sample)) => sample.expires = sample.expires.min(now + GRACE),
            (Err(_), None) => {}
        }
    }

    /// Call once a slice, with the time that this host serves.
    pub fn refresh(&mut self, view: Option<View>, context: &Context, now: Time<Cpu>) {
        // After an alarm this host's counter may have jumped, and with it all that was known.
        let is_in_doubt = view.is_some_and(|it| it.is_in_doubt);
        let view = view.filter(|_| !is_in_doubt);
        let timeline = view.map(|it| it.origin.timeline);
        if timeline != self.timeline.map(|it| it.0) {
            *self = Self::default();
            self.timeline = timeline.map(|it| (it, now));
        }
        let Some((view, (_, since))) = view.zip(self.timeline) else {
            self.served = is_in_doubt.then_some(Err(NoUtc::InDoubt));
            return;
        };
        self.promises.add(view.cpu, now);
        self.follow_roster(&context.roster);
        for reference in &mut self.all {
            reference.sample.take_if(|it| it.expires <= now);
            reference.refusal.take_if(|it| now - it.1 > GRACE);
        }
        let (samples, count) = (self.all.iter().filter_map(|it| it.sample), self.all.len());
        let willing = self.all.iter().filter(|it| it.refusal.is_none()).count();
        let cause = match samples.clone().count() {
            given if given == count => NoUtc::Disputed,
            _ if willing > count / 2 && now - since < GRACE => NoUtc::Waiting,
            given if given > count / 2 => NoUtc::Disputed,
            _ => NoUtc::TooFew,
        };
        let settings = &context.roster.settings().clock;
        let promise = self.tracker.refresh(samples, (count, settings), now);
        self.served = Some(promise.ok_or(cause));
    }

    fn follow_roster(&mut self, roster: &Roster) {
        if !roster.references().eq(self.all.iter().map(|it| it.id)) {
            let mut old = std::mem::take(&mut self.all);
            let reference = |id| {
                old.extract_if(.., |it| it.id == id)
                    .next()
                    .unwrap_or(Reference {
                        id,
                        report: None,
                        unsent_from: None,
                        sample: None,
                        refusal: None,
                    })
            };
            self.all = roster.references().map(reference).collect();
        }
    }

    /// Posts the reports that are new. `sources` are the peers that this host follows.
    pub fn pass_on(
        &mut self,
        parent: Option<HostId>,
        sources: &[HostId],
        context: &mut Context,
        now: Time<Cpu>,
    ) {
        while self.all.iter().any(|it| it.unsent_from.is_some()) {
            let mut unsent =
                (self.all.iter_mut()).filter_map(|it| it.unsent_from.take().zip(it.report));
            let batch: [_; UTC_REPORTS] = std::array::from_fn(|_| unsent.next());
            let message = |is_wanted: &dyn Fn(HostId) -> bool| {
                let reports = batch.map(|it| it.filter(|it| is_wanted(it.0)).map(|it| it.1));
                reports
                    .iter()
                    .any(Option::is_some)
                    .then_some(ProbeRecord::Utc(reports))
            };
            if let Some((parent, up)) = parent.zip(message(&|from| !sources.contains(&from))) {
                context.links.post(parent, up);
            }
            (context.links).post_to_followers(|peer| message(&|from| from != peer), now);
        }
    }
}
