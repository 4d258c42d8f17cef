//! What the checks have found.

use std::fmt::{self, Display};

use serde::Serialize;
use unisono_core::named_enum;
use unisono_output::text::line;

named_enum! {
    enum Level {
        Ok = "ok",
        /// It works, and could work better.
        Note = "note",
        Problem = "problem",
    }
}

#[derive(Debug, Serialize)]
struct Finding {
    topic: &'static str,
    level: Level,
    text: String,
}

/// The sum of the offsets round a loop: from the root through `peer` to this host, and back by its
/// parent. It would be zero if every edge were symmetric and every stamp right.
#[derive(Debug, Serialize)]
pub struct Loop {
    pub peer: String,
    pub samples: usize,
    pub mean_ns: f64,
    pub deviation_ns: f64,
}

/// Every finding. The text of a note or a problem ends with how to fix it.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    version: &'static str,
    kernel: String,
    findings: Vec<Finding>,
    pub(super) loops: Vec<Loop>,
    pub(super) crossed_bounds: Option<u64>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            ..Self::default()
        }
    }

    pub(crate) fn ok(&mut self, topic: &'static str, text: impl Display) {
        self.add(topic, Level::Ok, text);
    }

    pub(crate) fn note(&mut self, topic: &'static str, text: impl Display) {
        self.add(topic, Level::Note, text);
    }

    pub(crate) fn problem(&mut self, topic: &'static str, text: impl Display) {
        self.add(topic, Level::Problem, text);
    }

    fn add(&mut self, topic: &'static str, level: Level, text: impl Display) {
        let text = line(text);
        self.findings.push(Finding { topic, level, text });
    }

    /// How many findings need a fix.
    pub fn problems(&self) -> usize {
        let levels = self.findings.iter().map(|finding| finding.level);
        levels.filter(|&level| level == Level::Problem).count()
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "unisono {} on Linux {}", self.version, self.kernel)?;
        for Finding { topic, level, text } in &self.findings {
            writeln!(out, "{level:<8}{topic:<9}{text}")?;
        }
        Ok(())
    }
}
