//! A stretch of a clock's readings that maps to cluster time without a break.

use std::ops::RangeInclusive;

use unisono_core::time::SECOND;

use super::Span;
use super::span::{RAW, along};

/// The fractional bits of a piece's gain: how much faster cluster time runs than the clock.
const GAIN_SHIFT: u32 = 56;

/// Cluster time at the instant of a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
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

#[derive(Clone, Copy, Debug)]
struct Piece {
    from_ns: i64,
    cluster_ns: i64,
    gain: i64,
    /// The same two for a clock that runs as the CPU's counter does.
    counter: [i64; 2],
    below_ns: i64,
    above_ns: i64,
    jitter_ns: i64,
}

impl Piece {
    #[inline]
    fn estimate_ns(&self, reading_ns: i64) -> i64 {
        advanced([self.cluster_ns, self.gain], reading_ns - self.from_ns)
    }
}

/// A stretch of one timeline with no gap and no step. Over it, the estimate never decreases.
#[derive(Clone, Debug)]
pub struct Run {
    timeline: u64,
    pub(super) first_ns: i64,
    pub(super) last_ns: i64,
    last_cluster_ns: i64,
    pub(super) ends_in_step: bool,
    /// Only those that the map was asked for.
    pieces: Vec<Piece>,
}

impl Run {
    /// An empty one, at the start of `span`.
    pub(super) fn new(span: &Span, first_ns: i64) -> Self {
        Self {
            timeline: span.provenance.timeline,
            first_ns,
            last_ns: first_ns,
            last_cluster_ns: span.start.cluster_ns,
            ends_in_step: false,
            pieces: Vec::new(),
        }
    }

    /// A straight line over `readings`, on which the first of them moves by `shift_ns`, and the others by `drift`
    /// more for each nanosecond.
    pub(crate) fn line(
        timeline: u64,
        readings: RangeInclusive<i64>,
        (shift_ns, drift): (i64, f64),
        bound_ns: i64,
    ) -> Self {
        let (first_ns, last_ns) = readings.into_inner();
        let line @ [cluster_ns, gain] = [
            first_ns + shift_ns,
            (drift * (1_u64 << GAIN_SHIFT) as f64) as i64,
        ];
        let piece = Piece {
            from_ns: first_ns,
            cluster_ns,
            gain,
            counter: [first_ns, 0],
            below_ns: bound_ns,
            above_ns: bound_ns,
            jitter_ns: 0,
        };
        Self {
            timeline,
            first_ns,
            last_ns,
            last_cluster_ns: advanced(line, last_ns - first_ns),
            ends_in_step: false,
            pieces: vec![piece],
        }
    }

    pub(super) fn leads_to(&self, span: &Span, from_ns: i64) -> bool {
        let start = (span.provenance.timeline, from_ns, span.start.cluster_ns);
        (self.timeline, self.last_ns, self.last_cluster_ns) == start && !self.ends_in_step
    }

    /// Adds a span, at whose end the clock read `to_ns`. Gives nothing if its rate is absurd.
    pub(super) fn extend(&mut self, span: &Span, to_ns: i64, is_wanted: bool) -> Option<()> {
        let length_ns = to_ns - self.last_ns;
        // Where the raw clock was not recorded, cluster time is nearly as steady.
        let [from_counter, to_counter] = match span.leads {
            Some(leads) => [
                span.start.monotonic_ns + leads[RAW].from_ns,
                span.end.monotonic_ns + leads[RAW].to_ns,
            ],
            None => [span.start.cluster_ns, span.end.cluster_ns],
        };
        let piece = Piece {
            from_ns: self.last_ns,
            cluster_ns: span.start.cluster_ns,
            gain: gain(span.end.cluster_ns - span.start.cluster_ns, length_ns)?,
            counter: [from_counter, gain(to_counter - from_counter, length_ns)?],
            below_ns: span.below_ns,
            above_ns: span.above_ns,
            jitter_ns: span.jitter_ns,
        };
        self.pieces.extend(is_wanted.then_some(piece));
        (self.last_ns, self.last_cluster_ns) = (to_ns, span.end.cluster_ns);
        Some(())
    }

    /// The timeline.
    pub fn timeline(&self) -> u64 {
        self.timeline
    }

    /// Cluster time at a reading for which [`super::Map::run`] gave this run.
    #[inline]
    pub(crate) fn estimate_ns(&self, reading_ns: i64) -> i64 {
        self.pieces[self.index_at(reading_ns)].estimate_ns(reading_ns)
    }

    /// The run over `readings` of a clock that agrees with this one at both `ends`, and runs as the
    /// CPU's counter does. Its bound also covers the furthest that the two were apart near there.
    pub(crate) fn straightened(
        &self,
        ends: [i64; 2],
        readings: RangeInclusive<i64>,
    ) -> Option<Self> {
        let counter_ns = |ns| {
            let piece = &self.pieces[self.index_at(ns)];
            advanced(piece.counter, ns - piece.from_ns)
        };
        let [start, end] = ends.map(|ns| (counter_ns(ns), ns));
        let first_ns = (readings.start() - SECOND).max(self.first_ns);
        let last_ns = (readings.end() + SECOND).min(self.last_ns);
        let inner = self
            .pieces
            .iter()
            .map(|it| it.from_ns)
            .filter(|&ns| first_ns < ns && ns < last_ns);
        let knots = [first_ns].into_iter().chain(inner).chain([last_ns]);
        let knots = Vec::from_iter(knots.map(|ns| (ns, along(counter_ns(ns), start, end))));
        let apart_ns = knots.iter().map(|(own, other)| (own - other).abs()).max()?;
        let piece = |pair: &[(i64, i64)]| {
            let [(own_ns, from_ns), (next_ns, to_ns)] = [pair[0], pair[1]];
            let (cluster_ns, piece) =
                (self.estimate_ns(own_ns), self.pieces[self.index_at(own_ns)]);
            let gain = gain(self.estimate_ns(next_ns) - cluster_ns, to_ns - from_ns)?;
            Some(Piece {
                from_ns,
                cluster_ns,
                gain,
                jitter_ns: piece.jitter_ns + apart_ns,
                ..piece
            })
        };
        let pieces = Vec::from_iter(knots.windows(2).filter_map(piece));
        (start.0 < end.0 && !pieces.is_empty()).then_some(Self { pieces, ..*self })
    }

    /// The estimate at a reading of this run, with a bound that holds within `margin_ns` of it.
    pub(super) fn convert(&self, reading_ns: i64, margin_ns: i64) -> Converted {
        let (from_ns, to_ns) = (reading_ns - margin_ns, reading_ns + margin_ns);
        // Nearly always all readings are in one piece, and one search serves them.
        let first = self.index_at(from_ns);
        let next_ns = self.pieces.get(first + 1).map_or(i64::MAX, |it| it.from_ns);
        let index_at = |ns| {
            if ns < next_ns {
                first
            } else {
                self.index_at(ns)
            }
        };
        let estimate_at = |ns| self.pieces[index_at(ns)].estimate_ns(ns);
        let estimate_ns = estimate_at(reading_ns);
        let [below_ns, above_ns] = self.sides(index_at(reading_ns));
        let mut time = Converted {
            earliest_ns: estimate_ns - below_ns - margin_ns,
            estimate_ns,
            latest_ns: estimate_ns + above_ns + margin_ns,
            timeline: self.timeline,
        };
        // The clock's rate is not that of cluster time, and nearby pieces may be wider.
        for index in first..=index_at(to_ns) {
            let next = self.pieces.get(index + 1);
            let first_ns = self.pieces[index].from_ns.max(from_ns);
            let last_ns = next.map_or(self.last_ns, |it| it.from_ns).min(to_ns);
            let [below_ns, above_ns] = self.sides(index);
            let before_ns = unrecorded_ns(self.first_ns - from_ns);
            let after_ns = unrecorded_ns(to_ns - self.last_ns);
            let earliest_ns = estimate_at(first_ns) - below_ns - before_ns;
            time.earliest_ns = time.earliest_ns.min(earliest_ns);
            let latest_ns = estimate_at(last_ns) + above_ns + after_ns;
            time.latest_ns = time.latest_ns.max(latest_ns);
        }
        time
    }

    /// The furthest that cluster time may be from the estimate, anywhere in the readings.
    pub fn bound_ns(&self, readings: RangeInclusive<i64>) -> i64 {
        let indexes = self.index_at(*readings.start())..=self.index_at(*readings.end());
        indexes
            .flat_map(|index| self.sides(index))
            .fold(0, i64::max)
    }

    #[inline]
    fn index_at(&self, reading_ns: i64) -> usize {
        let after = (self.pieces).partition_point(|piece| piece.from_ns <= reading_ns);
        after.saturating_sub(1)
    }

    /// A small step back repeats readings of the neighboring pieces, so their jitter counts too.
    fn sides(&self, index: usize) -> [i64; 2] {
        let near = &self.pieces[index.saturating_sub(1)..self.pieces.len().min(index + 2)];
        let jitter_ns = near.iter().map(|piece| piece.jitter_ns).fold(0, i64::max);
        let piece = &self.pieces[index];
        [piece.below_ns, piece.above_ns].map(|side_ns| side_ns + jitter_ns)
    }
}

/// That of a line which rises by `rise_ns` in `length_ns`, unless it is absurd.
fn gain(rise_ns: i64, length_ns: i64) -> Option<i64> {
    let gained = (i128::from(rise_ns) - i128::from(length_ns)) << GAIN_SHIFT;
    gained
        .checked_div_euclid(length_ns.max(0).into())?
        .try_into()
        .ok()
}

#[inline]
fn advanced([from_ns, gain]: [i64; 2], since_ns: i64) -> i64 {
    from_ns + since_ns + ((i128::from(since_ns) * i128::from(gain)) >> GAIN_SHIFT) as i64
}

/// The most cluster time that can pass while an unrecorded clock advances by `ns`. A slew can slow
/// it by an eighth, which makes a seventh more. A sixth also covers the counter's rate error.
fn unrecorded_ns(ns: i64) -> i64 {
    ns.max(0) + (ns.max(0) + 5) / 6
}
