//! Feeds the history. Only a thread of its own touches the disk.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use rustix::time::ClockId;
use unisono_client::writer::Publication;
use unisono_core::roster::HostId;
use unisono_core::settings::HoldoverSettings;
use unisono_core::time::{Cluster, Cpu, Interval};
use unisono_core::{Observation, Origin, State};
use unisono_net::clock::{Bracket, HostClock, kernel_ns};
use unisono_trace::history::{
    BoundParts, Condenser, DIRECTORY, Owner, Reading, Sample, Span, Standing, Writer,
};

use super::Daemon;
use crate::config::{self, Config};

/// The spans that may wait for a slow disk: several minutes of them.
const BACKLOG: usize = 512;
/// How long a daemon that stops waits for the disk.
const PATIENCE: Duration = Duration::from_secs(5);
/// The two kernel clocks are compared this many times, and the quickest comparison counts.
const TRIES: usize = 3;

/// It is empty if the configuration keeps no history.
#[derive(Debug)]
pub struct Chronicle(Option<Recording>);

#[derive(Debug)]
struct Recording {
    clock: HostClock,
    holdover: HoldoverSettings,
    condenser: Condenser,
    /// What the last sample was taken from, unless the time has been withdrawn since.
    last: Option<Knowledge>,
    /// `None` ends the thread.
    spans: SyncSender<Option<Span>>,
    failures: Receiver<String>,
}

#[derive(Clone, Debug)]
struct Knowledge {
    observation: Observation<Cpu>,
    standing: Arc<Standing>,
    /// What `standing` spells out: the origin, the parent and the state.
    source: (Origin, Option<HostId>, State),
}

impl Chronicle {
    pub fn open(state_dir: &Path, config: &Config, place: usize, clock: HostClock) -> Result<Self> {
        if config.history.retention.is_zero() {
            return Ok(Self(None));
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let owner = Owner {
            host: config.hosts[place].name.clone(),
            machine: config::host_name(),
            boot: boot.context("cannot read the boot id")?.trim().into(),
        };
        let mut writer = Writer::new(state_dir, owner, config.history.retention);
        let (spans, queue) = mpsc::sync_channel(BACKLOG);
        let (failed, failures) = mpsc::sync_channel(1);
        let directory = state_dir.join(DIRECTORY);
        let report = move |error: io::Error| {
            let _ = failed.try_send(format!("{}: {error}", directory.display()));
        };
        thread::Builder::new()
            .name("history".into())
            .spawn(move || {
                while let Ok(Some(span)) = queue.recv() {
                    writer.append(&span).map(drop).unwrap_or_else(&report);
                }
                writer.close().unwrap_or_else(&report);
            })?;
        Ok(Self(Some(Recording {
            clock,
            holdover: config.roster.settings().holdover.clone(),
            condenser: Condenser::new(reading(&clock, &clock.read_system())),
            last: None,
            spans,
            failures,
        })))
    }
}

impl Recording {
    fn sample(
        &mut self,
        knowledge: Knowledge,
        read: &Bracket<i64>,
        slack_ns: Option<i64>,
        parts: Option<BoundParts>,
    ) {
        let during = self.clock.during(read);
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
        let estimate = knowledge.observation.map.estimate_at(during.middle());
        self.condenser.push(Sample {
            reading: reading(&self.clock, read),
            slack_ns,
            estimate_ns: estimate.rounded().nanos(),
            bound,
            carried: self.last.as_ref().and_then(bound_by),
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

    /// A span that finds the queue full leaves a gap.
    fn send(&mut self) {
        for span in self.condenser.drain() {
            let _ = self.spans.try_send(Some(span));
        }
    }
}

impl Drop for Recording {
    /// Carries the history up to this moment.
    fn drop(&mut self) {
        if let Some(last) = self.last.clone() {
            self.sample(last, &self.clock.read_system(), None, None);
        }
        self.interrupt();
        if self.spans.try_send(None).is_ok() {
            while let Ok(failure) = self.failures.recv_timeout(PATIENCE) {
                tracing::warn!("the end of the history is lost: {failure}");
            }
        }
    }
}

/// A read of the system clock, with its lead over the monotonic clock now.
fn reading(clock: &HostClock, read: &Bracket<i64>) -> Reading {
    let compare = |_| {
        let [before, system, after] =
            [ClockId::Monotonic, ClockId::Realtime, ClockId::Monotonic].map(kernel_ns);
        ((after - before) / 2 + 1, system - before.midpoint(after))
    };
    let (lead_error_ns, lead_ns) = (1..TRIES).map(compare).fold(compare(0), Ord::min);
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
        let Some(recording) = &mut self.chronicle.0 else {
            return;
        };
        if let Ok(failure) = recording.failures.try_recv() {
            let message = format_args!("the history has a gap until this is mended: {failure}");
            self.warnings.warn("history", None, message);
        }
        let Some((publication, view)) = publication.zip(self.node.view()) else {
            return recording.interrupt();
        };
        let (system, now) = (publication.system, self.clock.now());
        let source = (view.origin, view.parent, self.node.state(now));
        let name = |id| self.config.roster.name(id).to_owned();
        let standing = match &recording.last {
            Some(last) if last.source == source => last.standing.clone(),
            _ => Arc::new(Standing {
                timeline: view.origin.timeline,
                term: view.origin.term,
                root: name(view.origin.root),
                parent: view.parent.map(name),
                holdover: source.2 != State::Synced,
            }),
        };
        let knowledge = Knowledge {
            observation: view.cpu,
            standing,
            source,
        };
        let read = Bracket {
            before: system.before,
            value: system.system_ns,
            after: system.after,
        };
        let slack_ns = system.slack_ns.try_into().ok();
        recording.sample(knowledge, &read, slack_ns, self.node.bound_parts(now));
    }
}
