//! The probe loop, which starts the parts in order and passes values between them.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use unisono_api::config::{Config, host_name};
use unisono_client::counter::Counter;
use unisono_client::writer::PageWriter;
use unisono_core::link::LinkEvent;
use unisono_core::route::MAX_RDMA_PORTS;
use unisono_core::{ElectionEvent, Event, HostId, Node, Startup};
use unisono_net::system::SystemClock;
use unisono_net::watch::Checkpoint;

use crate::control::ControlServer;
use crate::counter;
use crate::host::ThisHost;
use crate::loader::Loader;
use crate::network::Network;
use crate::options::Options;
use crate::outputs::{Outputs, Totals};
use crate::ports::{Notice, await_address};
use crate::record::Recorder;
use crate::reference::Reference;
use crate::serving::{Inputs, Publisher};
use crate::state::{Inherited, RestartState, StateDir, TimelineNote, VoteStore};
use crate::thread::spawn;
use crate::warnings::Warnings;

const RELOAD_TOPIC: &str = "reload";

/// Flags that signal handlers set.
#[derive(Debug)]
pub struct Requests {
    /// Ends [`run`].
    pub stop: Arc<AtomicBool>,
    /// Has the configuration read again.
    pub reload: Arc<AtomicBool>,
}

/// Runs until asked to stop, and leaves the page to expire, so that readers hold over across a
/// restart. If the counter breaks or the page is deleted, it carries on as a fresh daemon.
pub fn run(options: &Options, requests: &Requests) -> Result<()> {
    let load = || Loader::start(options)?.wait(&requests.stop).transpose();
    let Some(config) = load()? else { return Ok(()) };
    let mut daemon = Daemon::start(options, requests, config, Totals::default())?;
    let mut recorder = Recorder::start(options, daemon.host.name(), daemon.host.settings())?;
    while let Err(cause) = daemon.serve(options, requests, recorder.as_mut()) {
        daemon.withdraw();
        tracing::error!("{cause}; the time is withdrawn, and this host starts over");
        let (totals, closed) = daemon.close();
        if let Err(error) = closed {
            tracing::warn!("{error}");
        }
        let Some(config) = load()? else { return Ok(()) };
        daemon = Daemon::start(options, requests, config, totals)?;
    }
    daemon.close().1
}

/// Fields are dropped in order. The publisher holds the run directory's lock, so all that the next
/// daemon will open comes before it. The control socket might otherwise delete its successor.
struct Daemon {
    host: ThisHost,
    network: Network,
    reference: Reference,
    control: ControlServer,
    outputs: Outputs,
    state_dir: StateDir,
    publisher: Publisher,
    restart_state: RestartState,
    timeline_note: TimelineNote,
    votes: VoteStore,
    /// The reload that is under way.
    loader: Option<Loader>,
    /// When the counter was last found sound.
    checkpoint: Checkpoint,
}

impl Daemon {
    fn start(
        options: &Options,
        requests: &Requests,
        mut config: Config,
        mut totals: Totals,
    ) -> Result<Self> {
        let mut own = config.own_host(&options.name.clone().unwrap_or_else(host_name))?;
        let (id, run_dir, counter) = (own.id(), &options.run_dir, Counter::detect());
        let mut page = PageWriter::open(run_dir, counter)?;
        let inherited = Inherited::read(run_dir, counter, options.skew, config.roster.key(), id);
        // Time that this daemon cannot vouch for is withdrawn before anything else can fail.
        if inherited.is_none() {
            page.withdraw_with_history();
        }
        let claim = Outputs::claim(options, inherited.map(|last| last.time.origin.timeline))?;

        let state_dir = StateDir::open(options, &config, &own.name)?;
        let (votes, vote) = VoteStore::open(&state_dir.path, &own.name)?;
        // The other candidates look for one that has joined at the port that it had.
        let contact = vote.contacts.iter().find(|it| HostId::of(&it.name) == id);
        if let Some(contact) = contact.filter(|_| !config.roster.is_listed(id)) {
            own.address.port = contact.address.port();
        }
        await_address(&own, &requests.stop);
        let network = Network::open(&config, &own, options.skew)?;
        let control = ControlServer::start(run_dir)?;
        let timeline_note = TimelineNote::open(&state_dir.path, &own.name);
        let (old_timeline, old_max_age) = timeline_note.earlier;
        totals.begin_on(inherited.map(|it| it.time.origin.timeline).or(old_timeline));
        let (restart_state, clock) =
            RestartState::open(run_dir, counter, options.skew, id, inherited);

        let (roster, now) = (config.roster.clone(), clock.now());
        let startup = Startup {
            offer: network.offer(),
            seed: getrandom::u64()?,
            machine: Some(&host_name()),
            vote,
            old_max_age,
        };
        let mut node = Node::new(roster, &own.name, startup, now);
        config.set_roster(node.roster().clone());
        if let Some(last) = inherited {
            node.resume(&last.time, now);
        }
        let system = SystemClock::new(clock);
        let host = ThisHost {
            id,
            config,
            system,
            node,
            warnings: Warnings::default(),
        };
        Ok(Self {
            outputs: Outputs::open(options, claim, &state_dir.path, &host, totals)?,
            publisher: Publisher::new(page, inherited.is_some(), host.settings(), now),
            host,
            network,
            reference: Reference::new(options.chronyd),
            control,
            state_dir,
            restart_state,
            timeline_note,
            votes,
            loader: None,
            checkpoint: Checkpoint::take(&clock),
        })
    }

    /// An error says why this daemon must start over.
    fn serve(
        &mut self,
        options: &Options,
        requests: &Requests,
        mut recorder: Option<&mut Recorder>,
    ) -> Result<(), String> {
        if recorder.is_some() {
            self.host.node.start_recording();
        }
        let ports = self.network.describe(&self.host, None);
        tracing::info!("{} is starting; {ports}", self.host.name());
        while !requests.stop.load(Ordering::Relaxed) {
            self.reload(options, &requests.reload);
            if let Some(vote) = self.votes.next_stored(&self.host) {
                self.host.node.vote_stored(vote, self.host.now());
            }
            self.network.receive(&mut self.host);
            let (now, system) = self.host.system.last();
            self.checkpoint = counter::check(self.host.system.host(), &self.checkpoint)
                .inspect_err(|_| self.outputs.count_alarm())?;
            self.outputs.watch_system_clock(&self.host);
            self.reference.feed(&mut self.host);
            if self.host.node.refresh(now, system) {
                self.network.follow_roster(&mut self.host);
                self.publish()?;
                self.network.refresh(&mut self.host);
            }
            self.network.update_offer(&mut self.host);
            self.handle_events(recorder.as_deref_mut());
            self.network.transmit(&mut self.host);
            let status = |host: &ThisHost| self.outputs.status(host, &self.network);
            self.control.answer(&mut self.host, status);
            let alarm = self.outputs.step_alarm();
            if self.network.sleep(&self.host, alarm.map(|it| it.0.as_fd())) {
                alarm.inspect(|alarm| alarm.clear());
            }
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<(), String> {
        if self.publisher.page_is_deleted() {
            return Err(
                "the run directory was deleted; if a logout did that, run `loginctl enable-linger`"
                    .into(),
            );
        }
        let host = &mut self.host;
        if let Some(time) = host.node.restart_state() {
            self.restart_state
                .update(&time, self.checkpoint, host.config.roster.key());
        }
        let view = host.node.view();
        if let Some(view) = view {
            let max_age = host.settings().holdover.max_age;
            self.timeline_note.note(view.origin.timeline, max_age);
        }
        let mut adapters = [None; MAX_RDMA_PORTS];
        for (place, adapter) in adapters.iter_mut().zip(self.network.adapters()) {
            *place = Some((adapter, host.node.on_adapter(adapter.port)));
        }
        let decision = self.publisher.decide(Inputs {
            view,
            utc: host.node.utc(),
            system: host.system.sample(),
            adapters: &adapters,
            clock: host.system.host(),
            settings: host.settings(),
        });
        host.node.set_withheld(decision.is_withheld);
        self.outputs.feed(decision, host, &self.network);
        host.node.set_follows_cluster(self.outputs.feeds_chrony());
        Ok(())
    }

    fn withdraw(&mut self) {
        let decision = self.publisher.withdraw();
        self.outputs.feed(decision, &self.host, &self.network);
        self.restart_state.revoke();
    }

    fn handle_events(&mut self, mut recorder: Option<&mut Recorder>) {
        let host = &mut self.host;
        while let Some(event) = host.node.poll_event() {
            match (event, &mut recorder) {
                (Event::Election(ElectionEvent::StoreVote), _) => {
                    self.votes.store(host.node.vote())
                }
                (Event::Link(peer, LinkEvent::Recorded(record)), Some(recorder)) => {
                    recorder.take(peer, &host.config.roster, record);
                }
                _ => {
                    if let Event::Link(peer, event) = event {
                        self.network.notify(Notice::Link(peer, event), host);
                    }
                    self.outputs.note(event, host, &self.network);
                }
            }
        }
    }

    /// Begins a reload if one is wanted, or finishes one. A request during a reload waits for its end.
    fn reload(&mut self, options: &Options, is_wanted: &AtomicBool) {
        if self.loader.is_none() && is_wanted.swap(false, Ordering::Relaxed) {
            self.outputs.begin_reload();
            match Loader::start(options) {
                Ok(loader) => self.loader = Some(loader),
                Err(error) => self.take_config(Err(error)),
            }
        }
        if let Some(loaded) = self.loader.as_ref().and_then(Loader::poll) {
            self.loader = None;
            self.take_config(loaded);
        }
    }

    fn take_config(&mut self, loaded: Result<Config>) {
        self.host.warnings.forget(RELOAD_TOPIC);
        let taken = loaded.and_then(|config| self.host.reload(config));
        let is_taken = taken.is_ok();
        match taken {
            Ok(old) => {
                // Even freeing a long list of hosts takes a while.
                let _ = spawn("config", move || drop(old));
                self.state_dir.add_keys(&self.host.config);
                self.reference.reload();
                self.network.reload(&mut self.host);
                let hosts = self.host.config.roster.listed();
                tracing::info!("reloaded the configuration: {hosts} hosts");
            }
            Err(error) => {
                let message = format_args!("keeping the old configuration: {error:#}");
                self.host.warnings.warn(RELOAD_TOPIC, None, message);
            }
        }
        self.outputs.end_reload(is_taken);
    }

    /// The error says that the end of the history is not on the disk.
    fn close(mut self) -> (Totals, Result<()>) {
        self.outputs.close(&mut self.host)
    }
}
