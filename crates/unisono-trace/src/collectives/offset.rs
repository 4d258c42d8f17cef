//! The offset between two ranks' clocks, from the collectives that they share.
//!
//! Neither ends a collective before the other starts it, which bounds the offset. Both end it at nearly
//! one instant, which estimates it.

use std::collections::HashMap;

use itertools::Itertools;

/// Two system clocks are assumed to drift apart no faster than this. It is the most that NTP slews.
const LARGEST_DRIFT: f64 = 500e-6;
/// Drift is fitted only as far as this much of it would show above the ends' scatter.
const USUAL_DRIFT: f64 = 40e-6;
/// No scatter is taken to be less, so that exact repetitions do not seem to differ.
const LEAST_SCATTER_NS: f64 = 2000.0;
/// A match is taken only if the ends of every other possible one scatter this many times as much.
const MARGIN: f64 = 4.0;
/// A match of fewer pairs than this needs a wider margin over a longer one.
const ENOUGH_PAIRS: usize = 9;
/// Two traces must share this part of the shorter one's collectives.
const LEAST_SHARE: usize = 4;
/// A match is tried on this many of its pairs.
const SAMPLED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub times: [i64; 2],
    pub kind: &'static str,
    pub id: Option<u64>,
    pub step: Option<i64>,
}

/// What must be added to a reading to put it on the other clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offset {
    at_ns: i64,
    shift_ns: i64,
    pub drift: f64,
    /// How far it may be wrong, anywhere in the trace.
    pub bound_ns: i64,
}

impl Offset {
    pub fn widened(self, by_ns: i64) -> Self {
        Self {
            bound_ns: self.bound_ns + by_ns,
            ..self
        }
    }

    pub fn at(&self, reading_ns: i64) -> i64 {
        self.shift_ns + (self.drift * (reading_ns - self.at_ns) as f64).round() as i64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Impossible,
    Ambiguous,
    /// The best match pairs calls of different steps.
    OtherSteps,
}

/// One collective's times on the known clock, and on the one in question.
type Pair = [[i64; 2]; 2];

/// Both lists are in the order of their starts. `extent` is that of the trace with `own`, and
/// `slack_ns` is how far the two traces' times were rounded.
pub fn find(
    known: &[Call],
    own: &[Call],
    extent: [i64; 2],
    slack_ns: i64,
) -> Result<Offset, Failure> {
    let mut pairs = match known.iter().chain(own).all(|it| it.id.is_some()) {
        true => {
            let by_id = HashMap::<_, _>::from_iter(known.iter().map(|it| (it.id, it.times)));
            own.iter()
                .flat_map(|it| Some([*by_id.get(&it.id)?, it.times]))
                .collect()
        }
        false => only_match(known, own, slack_ns)?,
    };
    pairs.sort_unstable_by_key(|[_, own]| own[1]);
    let mut limits = Vec::from_iter(narrowed(pairs.iter().copied(), slack_ns));
    let backward = Vec::from_iter(narrowed(pairs.iter().copied().rev(), slack_ns));
    for ((_, limits), (_, other)) in limits.iter_mut().zip(backward.into_iter().rev()) {
        *limits = [limits[0].max(other[0]), limits[1].min(other[1])];
    }
    if pairs.is_empty() || limits.iter().any(|(_, [low, high])| low > high) {
        return Err(Failure::Impossible);
    }
    let (line, _) = fit(&pairs);
    let errors = limits
        .iter()
        .map(|&(ns, [low, high])| (ns, (line.at(ns) - low).max(high - line.at(ns))));
    let grown =
        |length_ns: i64| ((LARGEST_DRIFT + line.drift.abs()) * length_ns as f64).ceil() as i64;
    let errors = Vec::from_iter(errors);
    let (first, last) = (errors[0], errors[errors.len() - 1]);
    let between = errors
        .iter()
        .tuple_windows()
        .map(|(a, b)| a.1.max(b.1) + grown(b.0 - a.0) / 2 + 1);
    let outside = [
        first.1 + grown(first.0 - extent[0]),
        last.1 + grown(extent[1] - last.0),
    ];
    Ok(Offset {
        bound_ns: between.chain(outside).fold(0, i64::max),
        ..line
    })
}

/// Ranks call collectives in one order, so a match is a shift of one list against the other.
fn only_match(known: &[Call], own: &[Call], slack_ns: i64) -> Result<Vec<Pair>, Failure> {
    let least = known.len().min(own.len()).div_ceil(LEAST_SHARE).max(2);
    let skips = (0..known.len())
        .map(|it| (it, 0))
        .chain((1..own.len()).map(|it| (0, it)));
    let both = |(one, other): (usize, usize)| known[one..].iter().zip(&own[other..]);
    let times = |(one, other): (&Call, &Call)| [one.times, other.times];
    let scatter = |skip| {
        let sample = both(skip).step_by(both(skip).len().div_ceil(SAMPLED));
        let is_possible = narrowed(sample.clone().map(times), slack_ns)
            .all(|(_, [low, high])| low <= high)
            && both(skip).all(|(one, other)| one.kind == other.kind);
        is_possible.then(|| (skip, fit(&Vec::from_iter(sample.map(times))).1))
    };
    let possible = Vec::from_iter(
        skips
            .filter(|&it| both(it).len() >= least)
            .flat_map(scatter),
    );
    let best = possible
        .iter()
        .min_by(|one, other| one.1.total_cmp(&other.1));
    let &(skip, least_ns) = best.ok_or(Failure::Impossible)?;
    let is_rival = |&(other, ns): &_| {
        other != skip && ns < margin(both(skip).len(), both(other).len()) * least_ns
    };
    if possible.iter().any(is_rival) {
        return Err(Failure::Ambiguous);
    }
    let agree = both(skip)
        .filter_map(|(one, other)| Some(one.step? == other.step?))
        .counts();
    if agree.get(&false) > agree.get(&true) {
        return Err(Failure::OtherSteps);
    }
    Ok(both(skip).map(times).collect())
}

/// Few pairs may agree by chance: each after the first is `r` times closer than usual about once in `r`.
fn margin(pairs: usize, other_pairs: usize) -> f64 {
    match pairs < other_pairs.min(ENOUGH_PAIRS) {
        true => MARGIN.powf((ENOUGH_PAIRS - 1) as f64 / (pairs - 1) as f64),
        false => MARGIN,
    }
}

/// At each pair's own end, the least and the most that the offset can be, by that pair and those before it.
fn narrowed(
    pairs: impl Iterator<Item = Pair>,
    slack_ns: i64,
) -> impl Iterator<Item = (i64, [i64; 2])> {
    let drifted = |length_ns: i64| (LARGEST_DRIFT * length_ns.abs() as f64).ceil() as i64;
    pairs.scan(
        None,
        move |last: &mut Option<(i64, [i64; 2])>, [known, own]| {
            let mut limits = [
                known[0] - own[1] - slack_ns,
                known[1] - own[0] + slack_ns + drifted(own[1] - own[0]),
            ];
            if let Some((ns, [low, high])) = *last {
                let room_ns = drifted(own[1] - ns);
                limits = [limits[0].max(low - room_ns), limits[1].min(high + room_ns)];
            }
            Some(*last.insert((own[1], limits)))
        },
    )
}

/// A line through the differences of the ends, and their mean distance from it.
fn fit(pairs: &[Pair]) -> (Offset, f64) {
    let (at_ns, shift_ns) = (pairs[0][1][1], pairs[0][0][1] - pairs[0][1][1]);
    let point = |[known, own]: &Pair| {
        [
            (own[1] - at_ns) as f64,
            (known[1] - own[1] - shift_ns) as f64,
        ]
    };
    let points = Vec::from_iter(pairs.iter().map(point));
    let line = |drift: f64| {
        let height = median(points.iter().map(|[x, y]| y - drift * x));
        let distances = points.iter().map(|[x, y]| (y - height - drift * x).abs());
        (
            height,
            (distances.sum::<f64>() / points.len() as f64).max(LEAST_SCATTER_NS),
        )
    };
    let halves = points.iter().zip(&points[points.len().div_ceil(2)..]);
    let slope = median(halves.map(|(a, b)| (b[1] - a[1]) / (b[0] - a[0]).max(1.0)))
        .clamp(-LARGEST_DRIFT, LARGEST_DRIFT);
    // A slope is the surer the longer it runs, and the more points it has.
    let shown = (USUAL_DRIFT * points[points.len() - 1][0]).powi(2) * points.len() as f64 / 16.0;
    let drift = slope * shown / (shown + line(slope).1.powi(2));
    let (height, scatter) = line(drift);
    (
        Offset {
            at_ns,
            shift_ns: shift_ns + height.round() as i64,
            drift,
            bound_ns: 0,
        },
        scatter,
    )
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let sorted = Vec::from_iter(values.sorted_by(f64::total_cmp));
    let middle = sorted
        .len()
        .checked_sub(1)
        .map(|last| (sorted[last / 2] + sorted[sorted.len() / 2]) / 2.0);
    middle.unwrap_or(0.0)
}
