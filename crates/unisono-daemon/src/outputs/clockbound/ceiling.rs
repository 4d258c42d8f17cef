//! The ceiling: a stored time that is later than any that a client was given. It keeps time from
//! going back across a reboot.
//!
//! It is stored ahead of need, on a thread of its own.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use unisono_core::time::SECOND;

use crate::state::file::{self, Writer};
use crate::warnings::Warnings;

const TOPIC: &str = "clockbound ceiling";
/// How far ahead of need the ceiling is stored. It is raised again when half of this is left. After
/// a quick reboot, a new timeline waits up to this much longer.
const LEAD: i64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceiling {
    pub timeline: u64,
    pub ceiling_ns: i64,
}

impl file::Stored for Ceiling {}

#[derive(Debug)]
pub struct CeilingStore {
    stored: Option<Ceiling>,
    is_writing: bool,
    writer: Writer<Ceiling>,
}

impl CeilingStore {
    /// With `forget`, what an earlier daemon stored does not count.
    pub fn open(path: PathBuf, forget: bool) -> Result<Self> {
        let advice = || {
            let shown = path.display();
            format!("cannot use {shown}; delete it, which lets ClockBound's time go back once")
        };
        let stored = match forget {
            true => None,
            false => file::read(&path).with_context(advice)?,
        };
        Ok(Self {
            stored,
            is_writing: false,
            writer: Writer::start("clockbound", path)?,
        })
    }

    pub fn stored(&self) -> Option<Ceiling> {
        self.stored
    }

    /// Asks for room up to `needed_ns`, and says how far there is room on this timeline already.
    pub fn raise(&mut self, timeline: u64, needed_ns: i64, warnings: &Warnings) -> Option<i64> {
        while let Some(outcome) = self.writer.next_outcome() {
            match outcome {
                Ok(ceiling) => {
                    (self.stored, self.is_writing) = (Some(ceiling), false);
                    warnings.forget(TOPIC);
                }
                Err(error) => {
                    let advice = "ClockBound's clients get no time past what it holds, so mend the state directory";
                    warnings.hold(TOPIC, format!("{error:#}; {advice}"));
                }
            }
        }
        let own = self.stored.filter(|stored| stored.timeline == timeline);
        let room = own.map(|stored| stored.ceiling_ns);
        if !self.is_writing && room < Some(needed_ns.saturating_add(LEAD / 2)) {
            self.writer.store(Ceiling {
                timeline,
                ceiling_ns: needed_ns.saturating_add(LEAD),
            });
            self.is_writing = true;
        }
        room
    }
}
