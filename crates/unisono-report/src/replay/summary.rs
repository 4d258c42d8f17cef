//! What a replay found, as text and as JSON.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use unisono_api::units::{duration, span};
use unisono_core::estimator::Fit;
use unisono_core::time::{Local, Remote};
use unisono_daemon::record::format::{Direction, Outcome, Step};
use unisono_output::text::line;

use super::sketch::{Sketch, seconds};

/// The version of the JSON.
pub const VERSION: u32 = 1;
/// Gaps and crossings past this many are counted but not listed.
const LISTED: usize = 20;

/// What a replay found.
#[derive(Serialize)]
pub struct Summary {
    pub(super) version: u32,
    pub(super) record: Option<RecordSummary>,
    pub(super) edges: Vec<EdgeSummary>,
}

#[derive(Serialize)]
pub struct RecordSummary {
    pub host: String,
    pub release: String,
    pub started: String,
    pub end: String,
    pub lost_steps: Option<u64>,
    pub unknown_settings: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct EdgeSummary {
    pub peer: String,
    transport: Option<String>,
    stamps: Option<String>,
    from_s: f64,
    to_s: f64,
    probes_ab: u64,
    probes_ba: u64,
    fits: u64,
    ready_fits: u64,
    offset_ns: Option<i64>,
    drift_ppm: Option<f64>,
    bound_ns: Option<i64>,
    widest_bound_ns: Option<i64>,
    pub round_trip_ns: Option<f64>,
    crossings: Occurrences,
    pub gaps: Occurrences,
    agreement: Option<Agreement>,
    #[serde(skip)]
    pub sketch: Sketch,
}

#[derive(Default, Serialize)]
pub struct Occurrences {
    count: u64,
    at_s: Vec<f64>,
}

#[derive(Default, Serialize)]
struct Agreement {
    compared: u64,
    differing: Occurrences,
}

impl Occurrences {
    pub fn add(&mut self, step: &Step) {
        self.count += 1;
        if self.at_s.len() < LISTED {
            self.at_s.push(seconds(step));
        }
    }
}

impl EdgeSummary {
    pub fn new(step: &Step) -> Self {
        Self {
            peer: step.peer.clone(),
            transport: step.transport.clone(),
            stamps: step.stamps.clone(),
            from_s: seconds(step),
            agreement: step.fit.map(|_| Agreement::default()),
            ..Self::default()
        }
    }

    pub fn add(&mut self, step: &Step, fit: &Fit<Local, Remote>) {
        self.to_s = seconds(step);
        self.fits += 1;
        self.sketch.add(step, fit);
        for probe in &step.probes {
            match probe.0 {
                Direction::Ab => self.probes_ab += 1,
                Direction::Ba => self.probes_ba += 1,
            }
        }
        match fit {
            Fit::Ready(map) => {
                self.ready_fits += 1;
                let estimate_ns = map.estimate.rounded().nanos();
                self.offset_ns = Some(estimate_ns.saturating_sub(map.at.nanos()));
                self.drift_ppm = Some(map.rate * 1e6);
                self.bound_ns = Some(map.bound.half_width());
                self.widest_bound_ns = self.widest_bound_ns.max(self.bound_ns);
            }
            Fit::Crossed { .. } => self.crossings.add(step),
            Fit::Empty | Fit::Warming(_) => {}
        }
    }

    pub fn compare(&mut self, step: &Step, replayed: Outcome, is_own_release: bool) {
        if let (Some(agreement), Some(recorded)) = (&mut self.agreement, step.fit) {
            agreement.compared += 1;
            let agrees = match is_own_release {
                true => recorded == replayed,
                false => replayed.is_within(recorded),
            };
            if !agrees {
                agreement.differing.add(step);
            }
        }
    }

    pub fn probes(&self) -> u64 {
        self.probes_ab + self.probes_ba
    }

    pub fn title(&self) -> String {
        let route = match (&self.transport, &self.stamps) {
            (Some(transport), Some(stamps)) => format!(" over {transport} with {stamps} stamps"),
            _ => String::new(),
        };
        line(format_args!(
            "Edge to {}{route}, {:.3} s to {:.3} s",
            self.peer, self.from_s, self.to_s
        ))
    }
}

impl Display for Occurrences {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.at_s.first() {
            None => write!(out, "none"),
            Some(first) => write!(out, "{}, the first at {first:.3} s", self.count),
        }
    }
}

impl Display for EdgeSummary {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.title())?;
        let (sent, back) = (self.probes_ab, self.probes_ba);
        writeln!(out, "  probes      {sent} out, {back} back")?;
        let (fits, ready) = (self.fits, self.ready_fits);
        writeln!(out, "  fits        {fits}, of which {ready} ready")?;
        if let Some((offset, drift)) = self.offset_ns.zip(self.drift_ppm)
            && let Some((bound, widest)) = self.bound_ns.zip(self.widest_bound_ns)
        {
            let [bound, widest] = [bound, widest].map(span);
            writeln!(out, "  offset      {offset:+} ns")?;
            writeln!(out, "  drift       {drift:+.4} ppm")?;
            writeln!(out, "  bound       ±{bound}, at widest ±{widest}")?;
        } else {
            writeln!(
                out,
                "  offset      unknown: a fit needs probes both ways, without a crossing, for `estimator.warm_up`"
            )?;
        }
        if let Some(round_trip) = self.round_trip_ns {
            writeln!(out, "  round trip  {} at shortest", duration(round_trip))?;
        }
        writeln!(out, "  crossings   {}", self.crossings)?;
        if self.gaps.count > 0 {
            writeln!(out, "  gaps        {}", self.gaps)?;
        }
        let Some(agreement) = &self.agreement else {
            return Ok(());
        };
        let (compared, differing) = (agreement.compared, &agreement.differing);
        let verdict = match (compared, differing.count) {
            (0, _) => "no fit compared".into(),
            (_, 0) => format!("agrees with the record in all {compared} fits"),
            _ => format!("of {compared} fits, differs from the record in {differing}"),
        };
        write!(out, "  replay      {verdict}")?;
        if compared < fits {
            write!(out, "; those after a gap cannot be compared")?;
        }
        writeln!(out)
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if let Some(record) = &self.record {
            let end = match record.end.as_str() {
                "cut" => "It was cut off, or is still being written.",
                "limit" => "It ends at its size limit.",
                _ => "It ends where the daemon stopped.",
            };
            let (host, release, started) = (&record.host, &record.release, &record.started);
            let heading = format!("Record of {host}, begun {started} by unisono {release}. {end}");
            writeln!(out, "{}", line(heading))?;
            if let Some(lost @ 1..) = record.lost_steps {
                writeln!(out, "{lost} fits and their probes could not be written.")?;
            }
            if !record.unknown_settings.is_empty() {
                let names = line(record.unknown_settings.join(", "));
                writeln!(out, "This release ignores its settings {names}.")?;
            }
        }
        self.edges.iter().try_for_each(|edge| edge.fmt(out))
    }
}
