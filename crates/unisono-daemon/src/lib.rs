//! The probe loop: one thread that joins the core to clocks, sockets and the page.

#![allow(missing_docs)]

mod alarms;
mod ballot;
mod chronicle;
mod control;
pub mod doctor;
mod drain;
mod events;
mod exports;
mod metrics;
mod ports;
mod publish;
mod rdma;
pub mod record;
mod reload;
mod report;
mod resolver;
mod service;
pub mod state_dir;
mod stored;
mod testament;
mod timeline_note;
mod udp;
mod warnings;

pub use ports::verbs_options;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use unisono_api::config::Config;
use unisono_api::units::duration;
use unisono_client::counter::Counter;
use unisono_client::writer::{AdapterFit, PageWriter, Publication};
use unisono_core::roster::HostId;
use unisono_core::route::{Route, Stamps, Transport};
use unisono_core::time::{Cpu, MILLISECOND, Time, nanos};
use unisono_core::wire::{Packet, Rejection};
use unisono_core::{Node, Origin, State};
use unisono_net::clock::{HostClock, Skew};
use unisono_net::system::SystemClock;
use unisono_net::watch::Checkpoint;

use ballot::BallotStore;
use control::ControlServer;
use drain::DrainPace;
use ports::Ports;
use rdma::Rdma;
use record::Recorder;
use state_dir::{StateDir, StateRequest};
use testament::{Inherited, Testament};
use timeline_note::TimelineNote;
use warnings::Warnings;

/// The loop wakes at least this often, to follow the system clock.
const LONGEST_SLEEP: i64 = 26 * MILLISECOND;
/// A publication's lines start this long ago, since another CPU's counter may lag a little.
const PUBLICATION_LEAD: i64 = 100_000;

/// What signals ask of the daemon.
#[derive(Debug)]
pub struct Requests {
    pub stop: Arc<AtomicBool>,
    pub reload: Arc<AtomicBool>,
}

/// The flags of all that a daemon feeds besides its page.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Outlets {
    #[command(flatten)]
    exports: exports::Flags,
    #[command(flatten)]
    metrics: metrics::MetricsFlags,
}

#[derive(Debug)]
pub struct Daemon {
    config: Config,
    place: usize,
    node: Node,
    clock: HostClock,
    system: SystemClock,
    ports: Ports,
    // The socket goes before the page's lock does, or it might take a successor's with it.
    control: ControlServer,
    exports: exports::Exports,
    chronicle: chronicle::Chronicle,
    metrics: metrics::Metrics,
    service: service::Service,
    state_dir: StateDir,
    page: PageWriter,
    first_publication: Time<Cpu>,
    testament: Testament,
    timeline_note: TimelineNote,
    ballots: BallotStore,
    checkpoint: Checkpoint,
    burst: Vec<Packet>,
    drain_pace: DrainPace,
    next_adapter_read: Time<Cpu>,
    recorder: Option<Recorder>,
    warnings: Warnings,
    logged_standing: (State, Option<HostId>, Option<Origin>),
    logged_routes: HashMap<HostId, Route>,
    logged_rejections: HashMap<Rejection, u64>,
}

impl Daemon {
    pub fn start(
        config: Config,
        place: usize,
        run_dir: &Path,
        state: &StateRequest<'_>,
        skew: Skew,
        outlets: &Outlets,
    ) -> Result<Self> {
        let counter = Counter::detect();
        let mut page = PageWriter::open(run_dir, counter)?;
        let (key, own) = (config.roster.key(), config.roster.members()[place].id);
        let inherited = Inherited::read(run_dir, counter, skew, key, own);
        // Time that this daemon cannot vouch for is withdrawn before anything else can fail.
        if inherited.is_none() {
            page.withdraw_with_history();
        }
        let claim = outlets.exports.claim(inherited.map(|last| last.timeline))?;
        let ports = Ports::open(&config, place, skew)?;
        let control = ControlServer::start(run_dir)?;
        let (state_dir, name) = (state.open(&config, place)?, &config.hosts[place].name);
        let exports = claim.open(&state_dir.path, name, counter)?;
        let (ballots, ballot) = BallotStore::open(&state_dir.path, name)?;
        let (timeline_note, old_max_age) = TimelineNote::open(&state_dir.path, name);
        let testament = Testament::open(run_dir, counter, skew, inherited);
        let clock = testament.clock;
        let now = clock.now();
        let mut node = Node::new(
            config.roster.clone(),
            place,
            ports.offer(),
            getrandom::u64()?,
            now,
        );
        node.set_machine(&unisono_api::config::host_name());
        node.restore_ballot(ballot, now);
        node.recall_timeline(old_max_age);
        if let Some(last) = inherited {
            node.inherit(&last.packet, now);
        }
        let mut first_publication = now;
        if inherited.is_none() || page.is_new() {
            first_publication = now + publish::wait_for_lost_page(config.roster.settings());
        }
        Ok(Self {
            exports,
            first_publication,
            chronicle: chronicle::Chronicle::open(&state_dir.path, &config, place, clock)?,
            metrics: metrics::Metrics::open(&outlets.metrics)?,
            service: service::Service::open(),
            logged_standing: (State::Starting, node.parent(), None),
            config,
            place,
            node,
            clock,
            system: SystemClock::new(clock),
            ports,
            control,
            page,
            testament,
            timeline_note,
            ballots,
            state_dir,
            checkpoint: Checkpoint::take(&clock),
            burst: Vec::new(),
            drain_pace: DrainPace::new(now),
            next_adapter_read: now,
            recorder: None,
            warnings: Warnings::default(),
            logged_routes: HashMap::new(),
            logged_rejections: HashMap::new(),
        })
    }

    /// Records every probe and fit, if `options` ask for that.
    pub fn record(&mut self, options: &record::Options) -> Result<()> {
        let name = &self.config.hosts[self.place].name;
        self.record_with(Recorder::start(
            options,
            name,
            self.config.roster.settings(),
        )?);
        Ok(())
    }

    fn record_with(&mut self, recorder: Option<Recorder>) {
        if recorder.is_some() {
            self.node.start_recording();
        }
        self.recorder = recorder;
    }

    /// Runs until asked to stop, and leaves the page to expire, so that readers hold over across a
    /// restart. If the counter breaks or the page is deleted, it carries on as a fresh daemon.
    pub fn run(
        mut self,
        requests: &Requests,
        load: impl Fn() -> Result<Config>,
        start: impl Fn() -> Result<Self>,
    ) -> Result<()> {
        while let Err(cause) = self.serve(requests, &load) {
            self.announce(None);
            self.testament.revoke();
            tracing::error!("{cause}; the time is withdrawn, and this host starts over");
            let recorder = self.recorder.take();
            let mut memory = self.metrics.memory;
            memory.earlier_alarms += self.node.counters().alarms;
            if let Err(error) = self.close_history() {
                tracing::warn!("{error}");
            }
            let loss = std::mem::take(&mut self.chronicle.loss);
            drop(self);
            self = start()?;
            self.chronicle.loss = loss;
            self.metrics.memory = memory;
            self.record_with(recorder);
        }
        self.close_history()
    }

    fn serve(
        &mut self,
        requests: &Requests,
        load: impl Fn() -> Result<Config>,
    ) -> Result<(), String> {
        tracing::info!(
            "{} is starting; {}",
            self.config.hosts[self.place].name,
            self.reason(None)
        );
        while !requests.stop.load(Ordering::Relaxed) {
            if requests.reload.swap(false, Ordering::Relaxed) {
                self.reloading(|daemon| daemon.reload(load()));
            }
            match self.ballots.next_stored() {
                Some(Ok(ballot)) => self.node.ballot_stored(ballot),
                Some(Err(error)) => {
                    let message = format_args!(
                        "{error:#}; this host keeps time, but cannot vote for a root until it can"
                    );
                    self.warnings.warn("ballot", None, message);
                }
                None => {}
            }
            self.serve_rdma();
            let backlog = self.serve_udp();
            let (now, system) = self.system.last();
            self.check_counter()?;
            self.tend_exports();
            if self.node.refresh(now, system) {
                if self.page.is_deleted() {
                    return Err("the run directory was deleted; if a logout did that, run `loginctl enable-linger`".into());
                }
                self.publish();
                self.log_changes();
                self.ports.reopen_rdma(now);
                self.tend_rdma();
                self.tend_metrics();
                self.tend_service();
            }
            if self.ports.offer() != *self.node.offer() {
                self.node.set_offer(self.ports.offer(), now);
                tracing::info!("this host's ports changed; {}", self.reason(None));
            }
            self.handle_events();
            self.ports
                .udp
                .take_answers(&self.config, &mut self.warnings);
            self.transmit();
            self.serve_control();
            if !backlog {
                self.sleep();
            }
        }
        Ok(())
    }

    fn check_counter(&mut self) -> Result<(), String> {
        let earlier = std::mem::replace(&mut self.checkpoint, Checkpoint::take(&self.clock));
        let broken = self.checkpoint.since(&earlier);
        self.metrics.memory.earlier_alarms += u64::from(broken.is_some());
        broken.map(alarms::describe_break).map_or(Ok(()), Err)
    }

    fn serve_rdma(&mut self) {
        let Some(rdma) = &mut self.ports.rdma else {
            return;
        };
        let mut changed = rdma.poll(&mut self.node, &self.clock);
        let now = self.clock.now();
        if now >= self.next_adapter_read {
            self.next_adapter_read =
                now + nanos(self.config.roster.settings().adapter.read_interval);
            changed = rdma.read_clock(&mut self.node, &self.clock).and(changed);
        }
        match changed {
            Ok(false) => return,
            Ok(true) => self
                .ports
                .lose_rdma("the port changed, and is being opened again"),
            Err(error) => self.ports.lose_rdma(error),
        }
        // The next port's counter may have another origin.
        self.node.set_offer(self.ports.offer(), now);
    }

    /// Returns whether more packets wait.
    fn serve_udp(&mut self) -> bool {
        let now = self.clock.now();
        let mut backlog = false;
        let stamps = self.ports.udp.port.stamps();
        if self.drain_pace.is_due(now) || stamps == Stamps::User {
            let count;
            (count, backlog) = self.ports.udp.drain(&mut self.system, &mut self.node);
            self.drain_pace.drained(now, stamps, count, backlog);
        }
        // A drain that found anything has read the clock already.
        if self.system.last().0 < now {
            self.system.read();
        }
        if let Some(step) = self.system.take_step() {
            let message = format_args!(
                "the system clock was stepped by {}; cluster time is unaffected",
                duration(step as f64)
            );
            self.warnings.warn("step", None, message);
            self.node.discard_probes(Transport::Udp, now);
        }
        backlog
    }

    fn transmit(&mut self) {
        // One reading of the time, so that the loop ends however slow the sends are.
        let now = self.clock.now();
        while let Some(transmit) = self.node.poll_transmit(now, &mut self.burst) {
            let (to, burst, node) = (transmit.to, &self.burst, &mut self.node);
            let name = || self.config.roster.name(to);
            match (transmit.via, &mut self.ports.rdma) {
                (Transport::Udp, _) => {
                    if let Err(error) = self.ports.udp.send(to, burst, node, &self.clock) {
                        self.warnings.warn(
                            "udp",
                            Some(to),
                            format_args!("cannot send to {}: {error}", name()),
                        );
                    }
                }
                (Transport::Rdma, Some(rdma)) => {
                    if let Err(error) = rdma.send(transmit, burst, node, &self.clock) {
                        self.warnings.warn(
                            "rdma",
                            Some(to),
                            format_args!("cannot send to {} over RDMA: {error}", name()),
                        );
                    }
                }
                (Transport::Rdma, None) => {}
            }
        }
    }

    fn publish(&mut self) {
        let (settings, system) = (self.config.roster.settings(), self.system.sample());
        let Some(view) = self.node.view() else { return };
        self.node
            .testament()
            .iter()
            .for_each(|testament| self.testament.update(testament, self.checkpoint));
        let roster = &self.config.roster;
        if roster.is_candidate(roster.members()[self.place].id) {
            self.timeline_note
                .write_once(nanos(settings.holdover.max_age));
        }
        if self.clock.now() < self.first_publication {
            return;
        }
        let adapter = self
            .ports
            .rdma
            .as_mut()
            .and_then(Rdma::ruler)
            .and_then(|(ruler, mask)| {
                Some(AdapterFit {
                    fit: publish::fit(&view.adapter?, ruler, settings)?,
                    mask,
                })
            });
        let fit = publish::fit(&view.cpu, self.clock.ruler_ago(PUBLICATION_LEAD), settings);
        self.announce(fit.map(|fit| Publication {
            timeline: view.origin.timeline,
            fit,
            adapter,
            system,
        }));
    }

    /// Tells every reader of this publication, or withdraws the time.
    fn announce(&mut self, publication: Option<Publication>) {
        match &publication {
            Some(publication) => self.page.publish(publication),
            None => self.page.withdraw(),
        }
        self.export(publication.as_ref());
        self.keep_history(publication.as_ref());
    }

    fn sleep(&self) {
        let mut wake_up = self.node.next_wake_up().min(self.drain_pace.wake_up());
        if self.ports.rdma.as_ref().is_some_and(Rdma::has_clock) {
            wake_up = wake_up.min(self.next_adapter_read);
        }
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: (wake_up - self.clock.now()).clamp(0, LONGEST_SLEEP),
        };

        let (udp, alarm) = (&self.ports.udp.port, self.exports.step_alarm());
        let wakers = (self.ports.rdma.iter().flat_map(Rdma::fds))
            .chain((udp.stamps() == Stamps::User).then(|| udp.as_fd()))
            .chain(alarm.map(AsFd::as_fd));
        let polled = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let (mut watched, mut count) = ([udp.as_fd(); 4].map(polled), 0);
        for fd in wakers {
            watched[count] = polled(fd);
            count += 1;
        }
        // A signal cuts the sleep short, which is all that an error here can mean.
        let ready = rustix::event::poll(&mut watched[..count], Some(&timeout));
        if let (Some(alarm), Ok(1..)) = (alarm, ready) {
            alarm.clear();
        }
    }
}
