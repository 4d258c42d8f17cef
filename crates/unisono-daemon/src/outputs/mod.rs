//! All that follows the page. Each output is fed the same [`Decision`], and none decides anything.

mod alarms;
mod chrony;
mod clockbound;
mod conditions;
mod history;
mod log;
mod metrics;
mod status;
mod systemd;
mod utc;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use unisono_api::status::Status;
use unisono_core::Event;
use unisono_core::link::LinkEvent;

use self::chrony::Chrony;
use self::clockbound::{ClockBound, Directory, StepAlarm};
use self::conditions::Conditions;
use self::history::{HistoryWriter, Loss};
use self::log::Log;
use self::metrics::{Counts, Metrics};
use self::systemd::Systemd;
use self::utc::ClockWarnings;
use crate::host::ThisHost;
use crate::network::Network;
use crate::options::{ClockBoundTime, Options};
use crate::serving::{Decision, Served};
use crate::state::file;

/// What is counted for the life of the process, so that it still shows why a daemon started over.
#[derive(Debug, Default)]
pub struct Totals {
    counts: Counts,
    lost_history: Loss,
}

impl Totals {
    /// Says which timeline this host had before, so that a move to another is reported.
    pub fn begin_on(&mut self, timeline: Option<u64>) {
        self.counts.last_timeline = self.counts.last_timeline.or(timeline);
    }
}

pub struct Outputs {
    decision: Decision,
    clockbound: Option<ClockBound>,
    chrony: Option<Chrony>,
    history: Option<HistoryWriter>,
    log: Log,
    conditions: Conditions,
    clock_warnings: ClockWarnings,
    metrics: Option<Metrics>,
    systemd: Option<Systemd>,
    state_dir: PathBuf,
    totals: Totals,
}

impl Outputs {
    /// Locks ClockBound's files, and withdraws what they hold unless it is of `timeline`, which
    /// this daemon continues.
    pub fn claim(options: &Options, timeline: Option<u64>) -> Result<Option<Directory>> {
        let dir = options.clockbound_dir.as_deref();
        let timeline = timeline.map(|own| match options.clockbound_time {
            ClockBoundTime::Utc => unisono_client::Time::UTC,
            ClockBoundTime::Cluster => own,
        });
        dir.map(|dir| Directory::open(dir, timeline)).transpose()
    }

    pub fn open(
        options: &Options,
        claim: Option<Directory>,
        state_dir: &Path,
        host: &ThisHost,
        totals: Totals,
    ) -> Result<Self> {
        let ceiling = file::path(state_dir, host.name(), "clockbound");
        let (counter, socket) = (host.system.host().counter(), options.chrony_sock.as_deref());
        let choices = (options.clockbound_time, options.clockbound_slew_ppm);
        let clockbound = |dir| ClockBound::open(dir, ceiling, counter, choices);
        Ok(Self {
            decision: Decision::STARTING,
            clockbound: claim.map(clockbound).transpose()?,
            chrony: socket.map(Chrony::new).transpose()?,
            history: HistoryWriter::open(state_dir, host)?,
            log: Log::new(host, totals.counts.last_timeline),
            conditions: Conditions::new(),
            clock_warnings: ClockWarnings::default(),
            metrics: options.metrics.map(Metrics::open).transpose()?,
            systemd: Systemd::connect(),
            state_dir: state_dir.into(),
            totals,
        })
    }

    pub fn feed(&mut self, decision: Decision, host: &ThisHost, network: &Network) {
        self.decision = decision;
        // Those that hand out time come first, so that a withdrawal reaches their clients soonest.
        if decision.served != Served::NotYet {
            if let Some(clockbound) = &mut self.clockbound {
                clockbound.write(&decision, host);
            }
            if let Some(chrony) = &mut self.chrony {
                chrony.feed(&decision, host);
            }
            if let Some(history) = &mut self.history {
                let loss = history.take_loss(&host.warnings);
                self.totals.lost_history.add(loss);
                history.feed(&decision, host);
            }
        }
        self.log.feed(&decision, host);
        self.conditions.observe(decision.state, host, network);
        self.clock_warnings.observe(&decision, host);
        self.totals.counts.follow(host.node.view());
        if let Some(metrics) = &self.metrics {
            metrics.answer(host, &self.totals.counts, || self.status(host, network));
        }
        if let Some(systemd) = &mut self.systemd {
            systemd.feed(decision.state);
        }
    }

    /// Whether the last decision was sent to chronyd.
    pub fn feeds_chrony(&self) -> bool {
        self.chrony.as_ref().is_some_and(Chrony::is_fed)
    }

    /// Reports an event of the node.
    pub fn note(&mut self, event: Event, host: &ThisHost, network: &Network) {
        if let Event::Link(_, LinkEvent::PathChanged { .. }) = event {
            self.totals.counts.path += 1;
        }
        self.log.note(event, host, network);
    }

    /// Counts an alarm that the node does not know of.
    pub fn count_alarm(&mut self) {
        self.totals.counts.other_alarms += 1;
    }

    pub fn status(&self, host: &ThisHost, network: &Network) -> Status {
        Status {
            // JSON has no way to spell any other path.
            state_dir: self.state_dir.to_str().map(Into::into),
            history_failure: self.totals.lost_history.describe(),
            ..status::describe(&self.decision, host, network)
        }
    }

    /// What the loop must wake for, to call [`Self::watch_system_clock`].
    pub fn step_alarm(&self) -> Option<&StepAlarm> {
        self.clockbound.as_ref()?.step_alarm()
    }

    /// Runs at every turn of the loop, since a step of that clock makes ClockBound's records false.
    pub fn watch_system_clock(&mut self, host: &ThisHost) {
        if let Some(clockbound) = &mut self.clockbound
            && clockbound.is_outdated(host.system.host(), &host.warnings)
        {
            clockbound.write(&self.decision, host);
        }
    }

    pub fn begin_reload(&mut self) {
        self.systemd.iter_mut().for_each(Systemd::begin_reload);
    }

    pub fn end_reload(&mut self, is_taken: bool) {
        if let Some(systemd) = &mut self.systemd {
            systemd.end_reload(is_taken, self.decision.state);
        }
    }

    /// Carries the history up to this moment. It is an error if its end is not on the disk.
    pub fn close(&mut self, host: &mut ThisHost) -> (Totals, Result<()>) {
        let history = self.history.take();
        let loss = history.map_or_else(Loss::default, |it| it.close(&mut host.system));
        let incomplete = |failure| bail!("the history is incomplete: {failure}");
        let closed = loss.describe().map_or(Ok(()), incomplete);
        self.totals.lost_history.add(loss);
        self.totals.counts.other_alarms += host.node.counters().alarms;
        (std::mem::take(&mut self.totals), closed)
    }
}
