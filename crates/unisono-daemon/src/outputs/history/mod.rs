//! The history writer. Only a thread of its own touches the disk.

mod disk;

pub use disk::Loss;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use unisono_api::config::host_name;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::{Cluster, Cpu, Interval, SECOND, Time};
use unisono_core::{HostId, Origin, Promise, State};
use unisono_net::clock::{Bracket, HostClock};
use unisono_net::system::SystemClock;
use unisono_trace::history::{
    BoundParts, Condenser, LinkPeriod, Owner, Provenance, Reading, Sample, read_boot_lead,
    read_lead,
};

use self::disk::Disk;
use crate::host::ThisHost;
use crate::serving::{Decision, Served};
use crate::warnings::Warnings;

/// How far ahead each promise is recorded. That covers what a killed daemon had not yet written.
const PROMISE_NS: i64 = 2 * SECOND;

#[derive(Debug)]
pub struct HistoryWriter {
    holdover: HoldoverSettings,
    condenser: Condenser,
    /// What the last sample was taken from, unless the time has been withdrawn since.
    last: Option<Knowledge>,
    last_read: Bracket<i64>,
    /// Up to when the links' seconds have been taken.
    links_taken: Time<Cpu>,
    disk: Disk,
}

#[derive(Clone, Debug)]
struct Knowledge {
    promise: Promise<Cpu>,
    provenance: Arc<Provenance>,
    /// What `provenance` spells out: the origin, the parent, the state, and whether a
    /// peer's machine has this machine's name.
    source: (Origin, Option<HostId>, State, bool),
}

impl HistoryWriter {
    /// Nothing if the configuration keeps no history.
    pub fn open(state_dir: &Path, host: &ThisHost) -> Result<Option<Self>> {
        let (retention, clock) = (host.config.history.retention, host.system.host());
        if retention.is_zero() {
            return Ok(None);
        }
        let owner = Owner {
            host: host.name().into(),
            machine: host_name(),
            boot: unisono_client::boot::id()?,
        };
        let last_read = clock.read_system();
        Ok(Some(Self {
            holdover: host.settings().holdover.clone(),
            condenser: Condenser::new(reading(clock, &last_read)),
            last: None,
            last_read,
            links_taken: host.now(),
            disk: Disk::start(state_dir, owner, retention)?,
        }))
    }

    /// What has been lost since the last call.
    pub fn take_loss(&mut self, warnings: &Warnings) -> Loss {
        let loss = self.disk.take_loss();
        if let Some(cause) = &loss.cause {
            let message = format_args!("the history has a gap until this is mended: {cause}");
            warnings.warn("history", None, message);
        }
        loss
    }

    pub fn feed(&mut self, decision: &Decision, host: &ThisHost) {
        // The page refuses a view so that reads never go back. Its bound still holds for a conversion.
        let (Served::Time(view) | Served::Refused(view)) = decision.served else {
            return self.interrupt();
        };
        let now = host.now();
        let state = view.cpu.state(now, &self.holdover);
        let has_namesake = host.node.status().has_namesake();
        let source = (view.origin, view.parent, state, has_namesake);
        let name = |id| host.config.roster.name(id).to_owned();
        let provenance = match &self.last {
            Some(last) if last.source == source => last.provenance.clone(),
            _ => Arc::new(Provenance {
                timeline: view.origin.timeline,
                term: view.origin.term,
                root: name(view.origin.root),
                parent: view.parent.map(name),
                holdover: state != State::Synced,
                has_namesake,
            }),
        };
        let knowledge = Knowledge {
            promise: view.cpu,
            provenance,
            source,
        };
        for second in (host.node)
            .status()
            .link_seconds(std::mem::replace(&mut self.links_taken, now))
        {
            let to_ns = view.cpu.map.estimate_at(now).rounded().nanos();
            self.disk.note_link(LinkPeriod {
                peer: name(second.peer),
                rail: second.rail.map(Into::into),
                timeline: view.origin.timeline,
                from_ns: to_ns - SECOND,
                to_ns,
                ways: second.ways,
                bound_ns: second.bound_ns,
            });
        }
        let parts = host.node.status().diagnosis(now).bound_parts();
        self.sample(knowledge, &host.system, parts);
    }

    /// Records up to this moment, waits for the disk, and gives what was lost since [`Self::take_loss`].
    pub fn close(mut self, system: &mut SystemClock) -> Loss {
        // It takes two samples to record a step.
        for _ in 0..2 {
            if let Some(last) = self.last.clone() {
                system.read();
                self.sample(last, system, None);
            }
        }
        self.interrupt();
        self.disk.close()
    }

    fn sample(&mut self, knowledge: Knowledge, system: &SystemClock, parts: Option<BoundParts>) {
        let (read, slack_ns) = system.straightness_since(&self.last_read);
        self.last_read = read;
        let during = system.host().during(&read);
        let bound_by = |known: &Knowledge| -> Option<Interval<Cluster>> {
            let promise = &known.promise;
            let bound = Interval {
                earliest: promise.bound_at(during.earliest)?.earliest,
                latest: promise.bound_at(during.latest)?.latest,
            };
            (promise.serves_at(during.latest, &self.holdover)).then_some(bound)
        };
        let Some(bound) = bound_by(&knowledge) else {
            return self.interrupt();
        };
        let (promise, now) = (&knowledge.promise, during.middle());
        let estimate = promise.map.estimate_at(now);
        let promise_ns = (promise.expiry(now, &self.holdover) - now).min(PROMISE_NS);
        self.condenser.push(Sample {
            reading: reading(system.host(), &read),
            slack_ns,
            estimate_ns: estimate.rounded().nanos(),
            bound,
            carried: self.last.as_ref().and_then(bound_by),
            promised: (promise.bound_at(now + promise_ns)).map(|bound| (promise_ns, bound)),
            parts,
            provenance: knowledge.provenance.clone(),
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

/// A read of the system clock, with its lead over the monotonic clock now, and those of the other clocks.
fn reading(clock: &HostClock, read: &Bracket<i64>) -> Reading {
    let (lead_ns, lead_error_ns) = read_lead();
    let (counter, system) = clock.skewed_system(read);
    let ((raw_ns, raw_error_ns), during) = (clock.raw_at(read), clock.during(read));
    let raw_error_ns = raw_error_ns + during.half_width() + lead_error_ns;
    let raw_lead = (raw_ns - (read.value - lead_ns), raw_error_ns);
    Reading {
        counter_ns: counter.nanos(),
        system_ns: system.nanos(),
        lead_ns,
        error_ns: lead_error_ns.max(during.half_width()),
        leads: Some([raw_lead, read_boot_lead()]),
    }
}
