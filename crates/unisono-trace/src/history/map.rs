//! Converts a clock's readings into cluster time.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, UNIX_EPOCH};

use unisono_core::time::SECOND;

use super::{Clock, Knot, Span};

/// The fractional bits of a piece's gain.
const GAIN_SHIFT: u32 = 56;

/// Cluster time at the instant of a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Converted {
    /// It was no earlier.
    pub earliest_ns: i64,
    /// The estimate.
    pub estimate_ns: i64,
    /// It was no later.
    pub latest_ns: i64,
    /// The timeline.
    pub timeline: u64,
}

/// Why readings cannot be converted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unmapped(String);

#[derive(Clone, Copy, Debug)]
struct Piece {
    from_ns: i64,
    cluster_ns: i64,
    gain: i64,
    below_ns: i64,
    above_ns: i64,
    jitter_ns: i64,
}

/// A stretch of one timeline with no gap and no step. Over it, the estimate never decreases.
#[derive(Clone, Debug)]
pub struct Run {
    timeline: u64,
    first_ns: i64,
    last_ns: i64,
    last_cluster_ns: i64,
    ends_in_step: bool,
    /// Only those that the map was asked for.
    pieces: Vec<Piece>,
}

impl Run {
    /// The timeline.
    pub fn timeline(&self) -> u64 {
        self.timeline
    }

    /// Cluster time at a reading for which [`Map::run`] gave this run.
    #[inline]
    pub(crate) fn estimate_ns(&self, reading_ns: i64) -> i64 {
        let piece = &self.pieces[self.place(reading_ns)];
        let since_ns = reading_ns - piece.from_ns;
        let gained_ns = (i128::from(since_ns) * i128::from(piece.gain)) >> GAIN_SHIFT;
        piece.cluster_ns + since_ns + gained_ns as i64
    }

    /// The furthest that cluster time may be from the estimate, anywhere in the readings.
    pub fn bound_ns(&self, readings: RangeInclusive<i64>) -> i64 {
        let places = self.place(*readings.start())..=self.place(*readings.end());
        places.flat_map(|place| self.sides(place)).fold(0, i64::max)
    }

    #[inline]
    fn place(&self, reading_ns: i64) -> usize {
        let after = (self.pieces).partition_point(|piece| piece.from_ns <= reading_ns);
        after.saturating_sub(1)
    }

    /// A small step back repeats readings of the neighboring pieces, so their jitter counts too.
    fn sides(&self, place: usize) -> [i64; 2] {
        let near = &self.pieces[place.saturating_sub(1)..self.pieces.len().min(place + 2)];
        let jitter_ns = near.iter().map(|piece| piece.jitter_ns).fold(0, i64::max);
        let piece = &self.pieces[place];
        [piece.below_ns, piece.above_ns].map(|side_ns| side_ns + jitter_ns)
    }
}

/// The map from one clock of one host to cluster time.
#[derive(Clone, Debug)]
pub struct Map {
    clock: Clock,
    wanted: RangeInclusive<i64>,
    runs: Vec<Run>,
    /// What the system clock may have read while nothing was recorded.
    unrecorded: Vec<Range<i64>>,
    /// The end of this boot's last span, and the system clock's highest reading in the boot.
    last: Option<(Knot, i64)>,
}

impl Map {
    pub(super) fn new(clock: Clock, wanted: RangeInclusive<i64>) -> Self {
        Self {
            clock,
            wanted,
            runs: Vec::new(),
            unrecorded: Vec::new(),
            last: None,
        }
    }

    pub(super) fn push(&mut self, span: &Span) {
        let (start, end) = (span.start, span.end);
        let length_ns = end.monotonic_ns - start.monotonic_ns;
        if self.clock == Clock::System {
            self.follow(span);
        }
        match self.clock {
            Clock::Monotonic => self.extend(span, start.monotonic_ns, end.monotonic_ns),
            Clock::System if !span.stepped => self.extend(span, start.system_ns, end.system_ns),
            // The step may have come at any instant of the span, so both courses cover all of it.
            Clock::System => {
                self.extend(span, start.system_ns, start.system_ns + length_ns);
                if let Some(run) = self.runs.last_mut() {
                    run.ends_in_step = true;
                }
                self.extend(span, end.system_ns - length_ns, end.system_ns);
            }
        }
    }

    /// In a gap the clock went on from the last span, and arrived at this one.
    fn follow(&mut self, Span { start, end, .. }: &Span) {
        let (last, highest_ns) = self.last.unwrap_or((*start, i64::MIN));
        let gap_ns = start.monotonic_ns - last.monotonic_ns;
        if gap_ns > 0 {
            let courses = [last.system_ns, start.system_ns - gap_ns];
            (self.unrecorded).extend(courses.map(|from_ns| from_ns + 1..from_ns + gap_ns));
        }
        self.last = Some((*end, highest_ns.max(start.system_ns).max(end.system_ns)));
    }

    /// A clock that was set back goes on to repeat its readings after the last span.
    pub(super) fn end_boot(&mut self) {
        if let Some((last, highest_ns)) = self.last.take().filter(|(it, most)| it.system_ns < *most)
        {
            self.unrecorded
                .push(last.system_ns + 1..highest_ns + SECOND);
        }
    }

    fn extend(&mut self, span: &Span, from_ns: i64, to_ns: i64) {
        let (length_ns, timeline) = (to_ns - from_ns, span.standing.timeline);
        let gained_ns = i128::from(span.end.cluster_ns - span.start.cluster_ns) - length_ns as i128;
        let Ok(gain) = i64::try_from((gained_ns << GAIN_SHIFT).div_euclid(length_ns.into())) else {
            return;
        };
        let continues = |run: &mut Run| {
            (
                run.timeline,
                run.last_ns,
                run.last_cluster_ns,
                run.ends_in_step,
            ) == (timeline, from_ns, span.start.cluster_ns, false)
        };
        let mut run = self.runs.pop_if(continues).unwrap_or(Run {
            timeline,
            first_ns: from_ns,
            last_ns: to_ns,
            last_cluster_ns: 0,
            ends_in_step: false,
            pieces: Vec::new(),
        });
        (run.last_ns, run.last_cluster_ns) = (to_ns, span.end.cluster_ns);
        // With a margin, for the jitter of the neighbors.
        if from_ns - SECOND <= *self.wanted.end() && to_ns + SECOND >= *self.wanted.start() {
            run.pieces.push(Piece {
                from_ns,
                cluster_ns: span.start.cluster_ns,
                gain,
                below_ns: span.below_ns,
                above_ns: span.above_ns,
                jitter_ns: span.jitter_ns,
            });
        }
        self.runs.push(run);
    }

    /// Cluster time when the clock read `reading_ns`.
    pub fn convert(&self, reading_ns: i64) -> Result<Converted, Unmapped> {
        let run = self.run(reading_ns..=reading_ns)?;
        let estimate_ns = run.estimate_ns(reading_ns);
        let [below_ns, above_ns] = run.sides(run.place(reading_ns));
        Ok(Converted {
            earliest_ns: estimate_ns - below_ns,
            estimate_ns,
            latest_ns: estimate_ns + above_ns,
            timeline: run.timeline,
        })
    }

    /// The one run that holds all of `readings`, if the clock showed each of them only once.
    pub fn run(&self, readings: RangeInclusive<i64>) -> Result<&Run, Unmapped> {
        let (from_ns, to_ns) = readings.into_inner();
        if from_ns > to_ns || !self.wanted.contains(&from_ns) || !self.wanted.contains(&to_ns) {
            return Err(Unmapped("that part of the history was not read".into()));
        }
        let mut touching =
            (self.runs.iter()).filter(|run| run.first_ns <= to_ns && run.last_ns >= from_ns);
        let show = |ns| Shown(self.clock, ns);
        Err(Unmapped(match (touching.next(), touching.next()) {
            (Some(run), None) if run.first_ns <= from_ns && to_ns <= run.last_ns => {
                let mut unrecorded = self.unrecorded.iter();
                match unrecorded.find(|again| again.start <= to_ns && from_ns < again.end) {
                    None => return Ok(run),
                    Some(again) => format!(
                        "the system clock was stepped back, and may have read {} more than once",
                        show(from_ns.max(again.start))
                    ),
                }
            }
            (Some(one), Some(_)) if one.ends_in_step => {
                format!("the system clock was stepped near {}", show(one.last_ns))
            }
            (Some(one), Some(other)) if one.timeline != other.timeline => format!(
                "the history passes from timeline {} to timeline {} at {}",
                one.timeline,
                other.timeline,
                show(other.first_ns)
            ),
            (Some(one), Some(other)) if other.first_ns <= one.last_ns => format!(
                "the clock read {} more than once",
                show(from_ns.max(one.first_ns).max(other.first_ns))
            ),
            (Some(run), _) if run.first_ns <= from_ns => self.gap_at(run.last_ns + 1),
            _ => self.gap_at(from_ns),
        }))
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
