//! Feeds the history. Only a thread of its own touches the disk.

mod disk;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use unisono_api::config::{self, Config};
use unisono_client::writer::Publication;
use unisono_core::roster::HostId;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::{Cluster, Cpu, Interval, SECOND};
use unisono_core::{Observation, Origin, State};
use unisono_net::clock::{Bracket, HostClock};
use unisono_net::system::SystemClock;
use unisono_trace::history::{BoundParts, Condenser, Owner, Reading, Sample, Standing, read_lead};

use super::Daemon;
use disk::{Disk, Loss};

/// How much of each promise is recorded. It outlasts the spans that a killed daemon has not written.
const PROMISE_NS: i64 = 2 * SECOND;

/// It is empty if the configuration keeps no history.
#[derive(Debug, Default)]
pub struct Chronicle {
    recording: Option<Recording>,
    /// What has been lost since the process started.
    pub loss: Loss,
}

#[derive(Debug)]
struct Recording {
    clock: HostClock,
    holdover: HoldoverSettings,
    condenser: Condenser,
    /// What the last sample was taken from, unless the time has been withdrawn since.
    last: Option<Knowledge>,
    last_read: Bracket<i64>,
    disk: Disk,
}

#[derive(Clone, Debug)]
struct Knowledge {
    observation: Observation<Cpu>,
    standing: Arc<Standing>,
    /// What `standing` spells out: the origin, the parent, the state and a namesake.
    source: (Origin, Option<HostId>, State, bool),
}

impl Chronicle {
    pub fn open(state_dir: &Path, config: &Config, place: usize, clock: HostClock) -> Result<Self> {
        if config.history.retention.is_zero() {
            return Ok(Self::default());
        }
        let owner = Owner {
            host: config.hosts[place].name.clone(),
            machine: config::host_name(),
            boot: unisono_client::boot::id()?,
        };
        let last_read = clock.read_system();
        let recording = Recording {
            clock,
            holdover: config.roster.settings().holdover.clone(),
            condenser: Condenser::new(reading(&clock, &last_read)),
            last: None,
            last_read,
            disk: Disk::start(state_dir, owner, config.history.retention)?,
        };
        Ok(Self {
            recording: Some(recording),
            loss: Loss::default(),
        })
    }
}

impl Recording {
    fn sample(&mut self, knowledge: Knowledge, system: &SystemClock, parts: Option<BoundParts>) {
        let (read, slack_ns) = system.course_since(&self.last_read);
        self.last_read = read;
        let during = self.clock.during(&read);
        let bound_by = |known: &Knowledge| -> Option<Interval<Cluster>> {
            let observation = &known.observation;
            let bound = Interval {
                earliest: observation.bound_at(during.earliest)?.earliest,
                latest: observation.bound_at(during.latest)?.latest,
            };
            (observation.serves_at(during.latest, &self.holdover)).then_some(bound)
        };
        let Some(bound) = bound_by(&knowledge) else {
            return self.interrupt();
        };
        let (observation, now) = (&knowledge.observation, during.middle());
        let estimate = observation.map.estimate_at(now);
        let promise_ns = (observation.expiry(now, &self.holdover) - now).min(PROMISE_NS);
        self.condenser.push(Sample {
            reading: reading(&self.clock, &read),
            slack_ns,
            estimate_ns: estimate.rounded().nanos(),
            bound,
            carried: self.last.as_ref().and_then(bound_by),
            promised: (observation.bound_at(now + promise_ns)).map(|bound| (promise_ns, bound)),
            parts,
            standing: knowledge.standing.clone(),
        });
        self.last = Some(knowledge);
        self.send();
    }

    fn interrupt(&mut self) {
        self.last = None;
        self.condenser.interrupt();
        self.send();
    }

    fn send(&mut self) {
        (self.condenser.drain()).for_each(|span| self.disk.append(span));
    }
}

/// A read of the system clock, with its lead over the monotonic clock now.
fn reading(clock: &HostClock, read: &Bracket<i64>) -> Reading {
    let (lead_ns, lead_error_ns) = read_lead();
    let (counter, system) = clock.skewed_system(read);
    Reading {
        counter_ns: counter.nanos(),
        system_ns: system.nanos(),
        lead_ns,
        error_ns: lead_error_ns.max(clock.during(read).half_width()),
    }
}

impl Daemon {
    /// Follows each publication on the page. `None` withdraws the time.
    pub(super) fn keep_history(&mut self, publication: Option<&Publication>) {
        let Some(recording) = &mut self.chronicle.recording else {
            return;
        };
        let loss = recording.disk.take_loss();
        if let Some(cause) = loss.cause() {
            let message = format_args!("the history has a gap until this is mended: {cause}");
            self.warnings.warn("history", None, message);
        }
        self.chronicle.loss.add(loss);
        let Some(view) = publication.and(self.node.view()) else {
            return recording.interrupt();
        };
        let now = self.clock.now();
        let (state, has_namesake) = (self.node.state(now), self.node.has_namesake());
        let source = (view.origin, view.parent, state, has_namesake);
        let name = |id| self.config.roster.name(id).to_owned();
        let standing = match &recording.last {
            Some(last) if last.source == source => last.standing.clone(),
            _ => Arc::new(Standing {
                timeline: view.origin.timeline,
                term: view.origin.term,
                root: name(view.origin.root),
                parent: view.parent.map(name),
                holdover: state != State::Synced,
                has_namesake,
            }),
        };
        let knowledge = Knowledge {
            observation: view.cpu,
            standing,
            source,
        };
        recording.sample(knowledge, &self.system, self.node.bound_parts(now));
    }

    /// Carries the history up to this moment. It is an error if its end is not on the disk.
    pub(super) fn close_history(&mut self) -> Result<()> {
        let Some(mut recording) = self.chronicle.recording.take() else {
            return Ok(());
        };
        // It takes two samples to record a step.
        for _ in 0..2 {
            if let Some(last) = recording.last.clone() {
                self.system.read();
                recording.sample(last, &self.system, None);
            }
        }
        recording.interrupt();
        let loss = recording.disk.close();
        let failure = loss.describe();
        self.chronicle.loss.add(loss);
        failure.map_or(Ok(()), |failure| {
            bail!("the history is incomplete: {failure}")
        })
    }
}
