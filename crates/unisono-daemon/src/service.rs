//! Keeps systemd informed.
//!
//! The service is ready once its loop runs, with or without time: time depends on other hosts, and
//! neither a boot nor an upgrade should wait for those.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use unisono_core::State;

use super::Daemon;

/// systemd advises two signs of life to a watchdog period. Ours wait for a refresh, so may be late.
const SIGNS_PER_PERIOD: u32 = 4;
const QUEUE_LENGTH: usize = 16;

type Message = Vec<NotifyState<'static>>;

#[derive(Debug)]
pub struct Service(Option<Manager>);

/// The service manager, and what it has been told.
#[derive(Debug)]
struct Manager {
    /// A send blocks while the manager is busy, so a thread of its own does the sending.
    outbox: SyncSender<(Message, Option<Summary>)>,
    sign_interval: Option<Duration>,
    last_sign: Instant,
    /// None while the manager waits to hear that the service is ready.
    told: Option<Summary>,
    reload_refused: bool,
}

/// What `systemctl status` shows.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Summary {
    state: State,
    reload_refused: bool,
}

impl Service {
    pub fn open() -> Self {
        Self(std::env::var_os("NOTIFY_SOCKET").and_then(|_| Manager::connect()))
    }
}

impl Manager {
    fn connect() -> Option<Self> {
        let (outbox, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        thread::Builder::new()
            .name("service".into())
            .spawn(|| deliver(queue))
            .inspect_err(|error| {
                tracing::error!("cannot start the thread that notifies systemd: {error}");
            })
            .ok()?;
        Some(Self {
            outbox,
            sign_interval: sd_notify::watchdog_enabled().map(|period| period / SIGNS_PER_PERIOD),
            last_sign: Instant::now(),
            told: None,
            reload_refused: false,
        })
    }

    /// What finds the queue full is tried again at the next call.
    fn update(&mut self, state: State) {
        let summary = Summary {
            state,
            reload_refused: self.reload_refused,
        };
        let news = (self.told != Some(summary)).then_some(summary);
        let sign_is_due = self
            .sign_interval
            .is_some_and(|interval| self.last_sign.elapsed() >= interval);
        if news.is_none() && !sign_is_due {
            return;
        }
        let mut message = Message::new();
        message.extend(self.told.is_none().then_some(NotifyState::Ready));
        message.extend(self.sign_interval.map(|_| NotifyState::Watchdog));
        if self.outbox.try_send((message, news)).is_ok() {
            (self.told, self.last_sign) = (Some(summary), Instant::now());
        }
    }

    fn begin_reload(&mut self) {
        let mut message = vec![NotifyState::Reloading];
        message.extend(NotifyState::monotonic_usec_now());
        let _ = self.outbox.try_send((message, None));
        self.told = None;
    }
}

impl Summary {
    fn text(self) -> String {
        if self.reload_refused {
            format!("{}; the last reload was refused: see the log", self.state)
        } else {
            self.state.to_string()
        }
    }
}

fn deliver(queue: Receiver<(Message, Option<Summary>)>) {
    let mut failing = false;
    for (message, summary) in queue {
        let status = summary.map(Summary::text);
        let status = status.as_deref().map(NotifyState::Status);
        let outcome = sd_notify::notify(&Vec::from_iter(message.into_iter().chain(status)));
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(
                "cannot notify systemd: {error}; set NOTIFY_SOCKET to the path of its socket, or unset it"
            );
        }
        failing = outcome.is_err();
    }
}

impl Daemon {
    /// Runs at every refresh, with or without time, so the watchdog notices a probe loop that hangs.
    pub(super) fn tend_service(&mut self) {
        let state = self.service.0.is_some().then(|| self.state());
        if let Some((manager, state)) = self.service.0.as_mut().zip(state) {
            manager.update(state);
        }
    }

    pub(super) fn reloading(&mut self, reload: impl FnOnce(&mut Self)) {
        let roster = Arc::clone(&self.config.roster);
        self.service.0.iter_mut().for_each(Manager::begin_reload);
        reload(self);
        if let Some(manager) = &mut self.service.0 {
            // A configuration that is taken brings its own roster, even if nothing in it changed.
            manager.reload_refused = Arc::ptr_eq(&roster, &self.config.roster);
        }
        self.tend_service();
    }
}
