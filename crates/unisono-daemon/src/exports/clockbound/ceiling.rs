//! A time on disk that no client has been given, so that time does not go back across a reboot.
//!
//! It is stored ahead of need, on a thread of its own.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use unisono_core::time::SECOND;

use crate::stored;
use crate::warnings::Warnings;

const TOPIC: &str = "clockbound ceiling";
/// How far it is raised past the need, when half of that is used. A quick reboot waits this much longer.
const LEAD: i64 = 10 * SECOND;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceiling {
    pub timeline: u64,
    pub ceiling_ns: i64,
}

#[derive(Debug)]
pub struct CeilingStore {
    stored: Option<Ceiling>,
    is_writing: bool,
    requests: Sender<Ceiling>,
    outcomes: Receiver<Result<Ceiling, String>>,
}

impl CeilingStore {
    /// With `forget`, what an earlier daemon stored does not count.
    pub fn open(path: PathBuf, forget: bool) -> Result<Self> {
        let stored = if forget { None } else { read(&path)? };
        let ((requests, requested), (done, outcomes)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            for ceiling in requested {
                let outcome = stored::write(&path, ceiling).map_err(|error| {
                    thread::sleep(RETRY);
                    format!(
                        "cannot store {}: {error}; ClockBound's clients get no time past what it holds, so mend the state directory",
                        path.display()
                    )
                });
                let _ = done.send(outcome.map(|()| ceiling));
            }
        };
        thread::Builder::new()
            .name("clockbound".into())
            .spawn(work)?;
        Ok(Self {
            stored,
            is_writing: false,
            requests,
            outcomes,
        })
    }

    pub fn stored(&self) -> Option<Ceiling> {
        self.stored
    }

    /// Asks for room up to `needed_ns`, and says how far there is room on this timeline already.
    pub fn raise(&mut self, timeline: u64, needed_ns: i64, warnings: &mut Warnings) -> Option<i64> {
        if let Ok(outcome) = self.outcomes.try_recv() {
            self.is_writing = false;
            match outcome {
                Ok(ceiling) => {
                    self.stored = Some(ceiling);
                    warnings.forget(TOPIC);
                }
                Err(message) => warnings.hold(TOPIC, message),
            }
        }
        let own = self.stored.filter(|stored| stored.timeline == timeline);
        let room = own.map(|stored| stored.ceiling_ns);
        if !self.is_writing && room < Some(needed_ns.saturating_add(LEAD / 2)) {
            let ceiling_ns = needed_ns.saturating_add(LEAD);
            let ceiling = Ceiling {
                timeline,
                ceiling_ns,
            };
            self.is_writing = self.requests.send(ceiling).is_ok();
        }
        room
    }
}

fn read(path: &Path) -> Result<Option<Ceiling>> {
    stored::read(path).with_context(|| {
        format!(
            "cannot use {}; delete it, which lets ClockBound's time go back once",
            path.display()
        )
    })
}
