//! Converts a clock's readings into cluster time.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, UNIX_EPOCH};

use unisono_core::time::SECOND;

use super::file::Spans;
use super::intervals::Intervals;
use super::span::STEP_NS;
use super::{Clock, Converted, Knot, Run, Span, kernel};

/// A reading with few digits has a margin, which may reach this far past what is recorded.
const LONGEST_OVERHANG_NS: i64 = SECOND;

/// Why readings cannot be converted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Unmapped {
    cause: String,
    /// Whether the history has the readings, or some of them. They may then well be of this clock,
    /// even if another history converts them.
    pub(crate) is_recorded: bool,
}

/// The map from one clock of one host to cluster time.
#[derive(Clone, Debug)]
pub struct Map {
    pub(super) clock: Clock,
    pub(super) wanted: RangeInclusive<i64>,
    runs: Vec<Run>,
    /// What the system clock may have read while nothing was recorded.
    unrecorded: Vec<Range<i64>>,
    /// Of those two lists.
    indexes: [Intervals; 2],
    /// The newest file, as far as it was read.
    pub(super) newest: Option<Spans>,
    /// The end of this boot's last span, and the system clock's highest reading in the boot.
    reached: Option<(Knot, i64)>,
    /// This boot's last recorded span.
    last: Option<Span>,
    /// The first and the last recorded instant.
    pub(crate) ends: Option<[Knot; 2]>,
    /// Whether some spans do not have this clock.
    lacks_clock: bool,
    /// Whether a daemon is about to record more.
    pub(super) is_growing: bool,
    /// If the last boot is this machine's: how far its monotonic clock is ahead of this process's.
    monotonic_ahead_ns: Option<i64>,
}

impl Map {
    pub(super) fn new(clock: Clock, wanted: RangeInclusive<i64>) -> Self {
        Self {
            clock,
            wanted,
            runs: Vec::new(),
            unrecorded: Vec::new(),
            indexes: Default::default(),
            newest: None,
            reached: None,
            last: None,
            ends: None,
            lacks_clock: false,
            is_growing: false,
            monotonic_ahead_ns: None,
        }
    }

    pub(super) fn push(&mut self, span: Span) {
        let has_leads = span.leads.is_some();
        let Some(span) = span.on(self.clock) else {
            self.lacks_clock |= !has_leads;
            return;
        };
        let start = span.start;
        if let Some(last) = self.last.take().filter(|last| last.end != start)
            && !self.is_moved_by(start.lead_ns() - last.end.lead_ns())
        {
            let until_ns = start.monotonic_ns - 2 * STEP_NS;
            last.promised(until_ns).for_each(|span| self.add(&span));
        }
        self.add(&span);
        self.ends = Some([self.ends.map_or(start, |[first, _]| first), span.end]);
        self.last = Some(span);
    }

    /// A running daemon's next span will be far narrower than its promise, so that is left out.
    /// Only then may more spans of this boot follow.
    pub(super) fn end_boot(&mut self, is_growing: bool, monotonic_ahead_ns: Option<i64>) {
        (self.is_growing, self.monotonic_ahead_ns) = (is_growing, monotonic_ahead_ns);
        if !is_growing {
            if let Some(last) = self.last.take() {
                last.promised(i64::MAX).for_each(|span| self.add(&span));
            }
            self.unrecorded.extend(self.to_repeat());
            self.reached = None;
        }
        let runs = self.runs.iter().map(|it| [it.first_ns, it.last_ns]);
        let gaps = self.unrecorded.iter().map(|it| [it.start, it.end - 1]);
        self.indexes = [Intervals::new(runs), Intervals::new(gaps)];
    }

    /// A clock that was set back goes on to repeat its readings after the last span.
    fn to_repeat(&self) -> Option<Range<i64>> {
        let (last, highest_ns) = self.reached?;
        (last.system_ns < highest_ns).then_some(last.system_ns + 1..highest_ns + SECOND)
    }

    /// Whether anything was recorded from `from_ns` to `to_ns`. It is far quicker than a refusal.
    pub(crate) fn touches(&self, from_ns: i64, to_ns: i64) -> bool {
        self.indexes[0].touching(from_ns, to_ns).next().is_some()
    }

    /// Whether this clock may have jumped, if the system clock's lead changed by `step_ns`.
    /// The monotonic clock loses the time that the machine sleeps, which looks like a step forward.
    fn is_moved_by(&self, step_ns: i64) -> bool {
        step_ns > STEP_NS || (step_ns < -STEP_NS && self.clock == Clock::System)
    }

    fn add(&mut self, span: &Span) {
        let (start, end, length_ns) = (span.start, span.end, span.length_ns());
        if self.clock == Clock::System {
            self.follow(span);
        }
        if self.clock != Clock::System || !span.stepped {
            return self.extend(span, self.clock.at(&start), self.clock.at(&end));
        }
        // The step may have come at any instant of the span, so the readings from before it and
        // those from after it must each cover the whole span.
        self.extend(span, start.system_ns, start.system_ns + length_ns);
        if let Some(run) = self.runs.last_mut() {
            run.ends_in_step = true;
        }
        self.extend(span, end.system_ns - length_ns, end.system_ns);
    }

    /// Notes what the system clock may have read in a gap before this span. If it was stepped there,
    /// that is both what follows the last span and what leads up to this one.
    fn follow(&mut self, Span { start, end, .. }: &Span) {
        let (last, highest_ns) = self.reached.unwrap_or((*start, i64::MIN));
        let gap_ns = start.monotonic_ns - last.monotonic_ns;
        if gap_ns > 0 && self.is_moved_by(start.lead_ns() - last.lead_ns()) {
            let starts = [last.system_ns, start.system_ns - gap_ns];
            (self.unrecorded).extend(starts.map(|from_ns| from_ns + 1..from_ns + gap_ns));
        } else if gap_ns > 0 {
            self.unrecorded.push(last.system_ns + 1..start.system_ns);
        }
        self.reached = Some((*end, highest_ns.max(start.system_ns).max(end.system_ns)));
    }

    fn extend(&mut self, span: &Span, from_ns: i64, to_ns: i64) {
        // With a margin, for the jitter of the neighbors.
        let is_wanted =
            from_ns - SECOND <= *self.wanted.end() && to_ns + SECOND >= *self.wanted.start();
        if let Some(run) = (self.runs.last_mut()).filter(|run| run.leads_to(span, from_ns)) {
            run.extend(span, to_ns, is_wanted);
        } else {
            let mut run = Run::new(span, from_ns);
            (self.runs).extend(run.extend(span, to_ns, is_wanted).map(|()| run));
        }
    }

    /// Cluster time when the clock read `reading_ns`, with a bound for all readings within `margin_ns`.
    pub fn convert(&self, reading_ns: i64, margin_ns: i64) -> Result<Converted, Unmapped> {
        let from_ns = reading_ns.saturating_sub(margin_ns);
        let to_ns = reading_ns.saturating_add(margin_ns);
        let run = self.find(from_ns..=to_ns, margin_ns.min(LONGEST_OVERHANG_NS))?;
        Ok(run.convert(reading_ns, margin_ns))
    }

    /// The one run that holds all of `readings`, if the clock showed each of them only once.
    pub fn run(&self, readings: RangeInclusive<i64>) -> Result<&Run, Unmapped> {
        self.find(readings, 0)
    }

    /// The readings may reach past the run by `overhang_ns`.
    fn find(&self, readings: RangeInclusive<i64>, overhang_ns: i64) -> Result<&Run, Unmapped> {
        let (from_ns, to_ns) = readings.into_inner();
        if from_ns > to_ns || !self.wanted.contains(&from_ns) || !self.wanted.contains(&to_ns) {
            return Err(Unmapped {
                cause: "it is too coarse; give it more digits".into(),
                is_recorded: false,
            });
        }
        let (inner_from_ns, inner_to_ns) = (from_ns + overhang_ns, to_ns - overhang_ns);
        let is_awaited =
            self.is_growing && (self.ends).is_some_and(|[_, end]| to_ns > self.clock.at(&end));
        let holds = |run: &Run| {
            run.first_ns <= inner_from_ns
                && inner_to_ns <= run.last_ns
                && (to_ns <= run.last_ns || !is_awaited)
        };
        let touching = self.indexes[0].touching(from_ns, to_ns);
        // The two that were recorded first.
        let first = touching.clone().min();
        let second = touching.clone().filter(|&it| Some(it) != first).min();
        let [first, second] = [first, second].map(|it| it.map(|index| &self.runs[index]));
        let show = |ns| Shown(self.clock, ns);
        let cause = match (first, second) {
            (Some(run), None) if holds(run) => {
                let doubt = self.repetition(run, from_ns, to_ns);
                match doubt.or_else(|| self.unrecorded_step(to_ns)) {
                    None => return Ok(run),
                    Some(cause) => cause,
                }
            }
            (Some(one), Some(_)) if one.ends_in_step => {
                format!("the system clock was stepped near {}", show(one.last_ns))
            }
            (Some(one), Some(other)) if one.timeline() != other.timeline() => format!(
                "the history passes from timeline {} to timeline {} at {}",
                one.timeline(),
                other.timeline(),
                show(other.first_ns)
            ),
            (Some(one), Some(other)) if other.first_ns <= one.last_ns => format!(
                "the clock read {} more than once",
                show(from_ns.max(one.first_ns).max(other.first_ns))
            ),
            (Some(run), _) if run.first_ns <= inner_from_ns => self.gap_at(run.last_ns + 1),
            _ => self.gap_at(from_ns),
        };
        let has = |run: &Run| run.first_ns <= inner_to_ns && run.last_ns >= inner_from_ns;
        let is_recorded = touching.map(|index| &self.runs[index]).any(has);
        Err(Unmapped { cause, is_recorded })
    }

    /// Says so if the clock may also have shown one of the readings while nothing was recorded.
    fn repetition(&self, run: &Run, from_ns: i64, to_ns: i64) -> Option<String> {
        let adjoins = |gap: &Range<i64>| gap.start == run.last_ns + 1 || gap.end == run.first_ns;
        let gaps = self.indexes[1].touching(from_ns, to_ns);
        let mut gaps = gaps
            .map(|index| self.unrecorded[index].clone())
            .chain(self.to_repeat());
        let again = gaps.find(|gap| gap.start <= to_ns && from_ns < gap.end && !adjoins(gap))?;
        Some(format!(
            "the system clock was stepped back, and may have read {} more than once",
            Shown(self.clock, from_ns.max(again.start))
        ))
    }

    /// On the history's own boot, a step since its end shows in the system clock's lead. The kernel
    /// is asked each time, since the step may have come after the history was read.
    fn unrecorded_step(&self, reading_ns: i64) -> Option<String> {
        let (ahead_ns, [_, end]) = (self.monotonic_ahead_ns?, self.ends?);
        let lead_ns = kernel::read_lead().0.saturating_sub(ahead_ns);
        let step_ns = lead_ns.saturating_sub(end.lead_ns());
        let end_ns = self.clock.at(&end);
        let is_doubtful =
            self.is_moved_by(step_ns) && reading_ns > end_ns.saturating_add(step_ns.min(0));
        is_doubtful.then(|| {
            format!(
                "the system clock was stepped by {:+.6} s at some time after the history's end at {}",
                step_ns as f64 / 1e9,
                Shown(self.clock, end_ns)
            )
        })
    }

    fn gap_at(&self, reading_ns: i64) -> String {
        let show = |ns| Shown(self.clock, ns);
        let before = (self.runs.iter()).filter(|run| run.last_ns < reading_ns);
        let after = self.runs.iter().map(|run| run.first_ns);
        let next = after.filter(|&ns| ns > reading_ns).min().map(show);
        match (before.max_by_key(|run| run.last_ns), next) {
            (Some(run), _) if run.ends_in_step => {
                format!("the system clock was stepped near {}", show(run.last_ns))
            }
            (Some(run), Some(next)) => {
                format!("the history has a gap from {} to {next}", show(run.last_ns))
            }
            (Some(run), None) => format!("the history ends at {}", show(run.last_ns)),
            (None, _) if self.lacks_clock => format!(
                "release 0.1.0 wrote the history, and did not record {}; only the system and monotonic clocks convert",
                if self.clock == Clock::Raw {
                    "the raw clock"
                } else {
                    "the boottime clock"
                }
            ),
            (None, Some(next)) => format!("the history begins at {next}"),
            (None, None) => "the history is empty".into(),
        }
    }
}

/// A clock's reading, as people read it.
pub(crate) struct Shown(pub Clock, pub i64);

impl fmt::Display for Shown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, u64::try_from(self.1)) {
            (Clock::System, Ok(ns)) => {
                humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(ns)).fmt(out)
            }
            _ => write!(out, "{:.3} s", self.1 as f64 / 1e9),
        }
    }
}
