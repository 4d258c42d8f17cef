//! Warnings that may recur thousands of times a second, logged once in a while.

use std::collections::HashMap;
use std::fmt::Arguments;
use std::time::{Duration, Instant};

use unisono_core::roster::HostId;
use unisono_output::text::line;

const REPEAT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Warnings(HashMap<(&'static str, Option<HostId>), (Instant, String)>);

impl Warnings {
    /// Logs `message`, unless one on this topic and peer was logged in the last minute.
    pub fn warn(&mut self, topic: &'static str, peer: Option<HostId>, message: Arguments<'_>) {
        if self
            .0
            .get(&(topic, peer))
            .is_none_or(|(logged, _)| logged.elapsed() >= REPEAT)
        {
            self.0
                .insert((topic, peer), (Instant::now(), line(message)));
            tracing::warn!("{message}");
        }
    }

    /// Logs a lasting fault once, and again only if its message changes or it comes back. It stays
    /// among the recent ones for as long as it is repeated here.
    pub fn hold(&mut self, topic: &'static str, message: String) {
        let message = line(message);
        let last = self.0.get(&(topic, None));
        if last.is_none_or(|(held, last)| *last != message || held.elapsed() >= REPEAT) {
            tracing::warn!("{message}");
        }
        self.0.insert((topic, None), (Instant::now(), message));
    }

    /// Drops the last warning on a topic that concerns no peer.
    pub fn forget(&mut self, topic: &'static str) {
        self.0.remove(&(topic, None));
    }

    /// The messages of the last two minutes, oldest first. A lasting fault is always among them.
    pub fn recent(&self) -> Vec<String> {
        let mut recent = Vec::from_iter(
            self.0
                .values()
                .filter(|(logged, _)| logged.elapsed() < 2 * REPEAT),
        );
        recent.sort();
        recent
            .into_iter()
            .map(|(_, message)| message.clone())
            .collect()
    }
}
