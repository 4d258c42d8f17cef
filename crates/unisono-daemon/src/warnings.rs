//! Warnings that may recur thousands of times a second, logged once in a while.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use itertools::Itertools;
use unisono_core::HostId;
use unisono_output::text::line;

const REPEAT: Duration = Duration::from_secs(60);

/// What a warning is about: a subject, and perhaps a peer.
type Topic = (&'static str, Option<HostId>);

/// The last message on each topic, and its time. Like the log, it can be written through a shared
/// reference, so a part that only reads the host's state can still warn.
#[derive(Debug, Default)]
pub struct Warnings(RefCell<HashMap<Topic, (Instant, String)>>);

impl Warnings {
    /// Logs `message`, unless one on this topic and peer was logged in the last minute.
    pub fn warn(&self, topic: &'static str, peer: Option<HostId>, message: impl Display) {
        let mut all = self.0.borrow_mut();
        let last = all.get(&(topic, peer));
        if last.is_none_or(|(logged, _)| logged.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
            all.insert((topic, peer), (Instant::now(), line(message)));
        }
    }

    /// Logs a lasting fault once, and again only if its message changes or it comes back. It stays
    /// among the recent ones for as long as it is repeated here.
    pub fn hold(&self, topic: &'static str, message: String) {
        let (mut all, message) = (self.0.borrow_mut(), line(message));
        let last = all.get(&(topic, None));
        if last.is_none_or(|(held, last)| *last != message || held.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
        }
        all.insert((topic, None), (Instant::now(), message));
    }

    /// Drops the last warning on a topic that concerns no peer.
    pub fn forget(&self, topic: &'static str) {
        self.0.borrow_mut().remove(&(topic, None));
    }

    /// The messages of the last two minutes, oldest first. A lasting fault is always among them.
    pub fn recent(&self) -> Vec<String> {
        let all = self.0.borrow();
        let recent = all.values().filter(|(at, _)| at.elapsed() < 2 * REPEAT);
        recent.sorted().map(|(_, text)| text.clone()).collect()
    }
}
