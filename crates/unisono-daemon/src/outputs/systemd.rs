//! Keeps systemd informed.
//!
//! The service is ready once its loop runs, with or without time: time depends on other hosts, and
//! neither a boot nor an upgrade should wait for those.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use unisono_core::State;

use crate::thread::spawn;

/// systemd advises two pings in each watchdog period. Ours wait for a refresh, so we send more.
const PINGS_PER_PERIOD: u32 = 4;
const QUEUE_LENGTH: usize = 16;

type Message = Vec<NotifyState<'static>>;

/// The service manager, and what it has been told.
#[derive(Debug)]
pub struct Systemd {
    /// A send blocks while the manager is busy, so a thread of its own does the sending.
    outbox: SyncSender<(Message, Option<String>)>,
    ping_interval: Option<Duration>,
    last_ping: Instant,
    /// The state and `reload_refused`. None while the manager waits to hear that the service is ready.
    told: Option<(State, bool)>,
    is_reloading: bool,
    reload_refused: bool,
}

impl Systemd {
    /// Nothing unless systemd started this process.
    pub fn connect() -> Option<Self> {
        std::env::var_os("NOTIFY_SOCKET")?;
        let (outbox, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        if let Err(error) = spawn("systemd", || deliver(queue)) {
            tracing::error!("cannot start the thread that notifies systemd: {error}");
            return None;
        }
        Some(Self {
            outbox,
            ping_interval: sd_notify::watchdog_enabled().map(|period| period / PINGS_PER_PERIOD),
            last_ping: Instant::now(),
            told: None,
            is_reloading: false,
            reload_refused: false,
        })
    }

    /// Runs at every refresh, with or without time, so the watchdog notices a probe loop that hangs.
    /// What finds the queue full is tried again at the next call.
    pub fn feed(&mut self, state: State) {
        let summary = (state, self.reload_refused);
        let news =
            (self.told != Some(summary) && !self.is_reloading).then(|| match self.reload_refused {
                true => format!("{state}; the last reload was refused: see the log"),
                false => state.to_string(),
            });
        let ping_is_due = (self.ping_interval).is_some_and(|it| self.last_ping.elapsed() >= it);
        if news.is_none() && !ping_is_due {
            return;
        }
        let mut message = Message::new();
        message.extend((self.told.is_none() && !self.is_reloading).then_some(NotifyState::Ready));
        message.extend(self.ping_interval.map(|_| NotifyState::Watchdog));
        if self.outbox.try_send((message, news)).is_ok() {
            self.told = (!self.is_reloading).then_some(summary);
            self.last_ping = Instant::now();
        }
    }

    pub fn begin_reload(&mut self) {
        let mut message = vec![NotifyState::Reloading];
        message.extend(NotifyState::monotonic_usec_now());
        let _ = self.outbox.try_send((message, None));
        (self.told, self.is_reloading) = (None, true);
    }

    pub fn end_reload(&mut self, is_taken: bool, state: State) {
        (self.is_reloading, self.reload_refused) = (false, !is_taken);
        self.feed(state);
    }
}

fn deliver(queue: Receiver<(Message, Option<String>)>) {
    let mut failing = false;
    for (message, status) in queue {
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
