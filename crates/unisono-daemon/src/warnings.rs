//! Warnings that may recur thousands of times a second, logged once in a while.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use itertools::Itertools;
use unisono_core::HostId;
use unisono_output::text::line;

const REPEAT: Duration = Duration::from_secs(60);
/// A condition is shown for this long after it was last seen.
const LINGER: Duration = Duration::from_secs(3);

/// What a warning is about: a subject, and perhaps a peer.
type Topic = (&'static str, Option<HostId>);

/// The last message on each topic, and its time. Like the log, it can be written through a shared
/// reference, so a part that only reads the host's state can still warn.
#[derive(Debug, Default)]
pub struct Warnings(RefCell<HashMap<Topic, Warning>>);

#[derive(Debug)]
struct Warning {
    at: Instant,
    text: String,
    shown_for: Duration,
}

impl Warning {
    fn new(text: String, shown_for: Duration) -> Self {
        let at = Instant::now();
        Self {
            at,
            text,
            shown_for,
        }
    }
}

impl Warnings {
    /// Logs `message`, unless one on this topic and peer was logged in the last minute.
    pub fn warn(&self, topic: &'static str, peer: Option<HostId>, message: impl Display) {
        let mut all = self.0.borrow_mut();
        let last = all.get(&(topic, peer));
        if last.is_none_or(|last| last.at.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
            all.insert((topic, peer), Warning::new(line(message), 2 * REPEAT));
        }
    }

    /// Logs a lasting fault once, and again only if its message changes or it comes back. It stays
    /// among the recent ones for as long as it is repeated here.
    pub fn hold(&self, topic: &'static str, message: String) {
        let (mut all, message) = (self.0.borrow_mut(), line(message));
        let last = all.get(&(topic, None));
        if last.is_none_or(|last| last.text != message || last.at.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
        }
        all.insert((topic, None), Warning::new(message, 2 * REPEAT));
    }

    /// Shows a condition only for as long as it is repeated here, and logs it again only after a minute without it.
    pub fn observe(&self, topic: &'static str, peer: Option<HostId>, message: impl Display) {
        let mut all = self.0.borrow_mut();
        let last = all.get(&(topic, peer));
        if last.is_none_or(|last| last.at.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
        }
        if last.is_none_or(|last| last.at.elapsed() >= LINGER / 3) {
            all.insert((topic, peer), Warning::new(line(message), LINGER));
        }
    }

    /// Drops the last warning on a topic that concerns no peer.
    pub fn forget(&self, topic: &'static str) {
        self.0.borrow_mut().remove(&(topic, None));
    }

    /// The messages of the last two minutes, oldest first. A lasting fault is always among them.
    pub fn recent(&self) -> Vec<String> {
        let mut all = self.0.borrow_mut();
        all.retain(|_, it| it.at.elapsed() < 2 * REPEAT);
        let recent = all.values().filter(|it| it.at.elapsed() < it.shown_for);
        let sorted = recent.sorted_by_key(|it| (it.at, &it.text));
        sorted.map(|it| it.text.clone()).collect()
    }
}
