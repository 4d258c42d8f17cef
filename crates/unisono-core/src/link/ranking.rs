//! Ranks the flows of one direction by their delays.
//!
//! A probe's two stamps differ by its delay plus the offset of the clocks. That offset is the same
//! for all flows, so with the drift taken out, probes that are close in time can be compared.

use std::collections::VecDeque;

use crate::base::flow::Flow;
use crate::base::time::{Local, Remote, SECOND, Time};
use crate::estimator::{Constraint, Side};

/// The shortest flow is chosen from the fastest probes of this many slices. With more, a changed
/// path would be noticed later. With fewer, a lucky probe on a longer path would win more often.
const RECENT_SLICES: usize = 8;
/// A flow's least delay is taken over the present period of this length, and the one before.
const PERIOD: i64 = 30 * SECOND;
/// A slower burst raises a flow's score by this share of the difference. A faster one sets it.
const RISE: f32 = 0.25;

/// What a follower asks of the sender of one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    pub shortest: Flow,
    /// Another flow that deserves a second look.
    pub retry: Flow,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    flow: Flow,
    here: Time<Local>,
    /// The other clock's stamp less this one's.
    offset: i64,
}

/// Delays are in nanoseconds beyond the fastest probe of their time.
#[derive(Clone, Copy, Debug)]
struct FlowDelay {
    score: f32,
    /// In the present period, and the one before.
    least: [f32; 2],
    bursts: [u8; 2],
}

impl FlowDelay {
    const UNKNOWN: Self = Self {
        score: f32::INFINITY,
        least: [f32::INFINITY; 2],
        bursts: [0; 2],
    };

    fn add(&mut self, excess: f32) {
        self.score = excess.min(self.score * (1.0 - RISE) + excess * RISE);
        self.least[0] = self.least[0].min(excess);
        self.bursts[0] = self.bursts[0].saturating_add(1);
    }

    /// If it rests on so many bursts.
    fn least(&self, bursts: u8) -> Option<f32> {
        let is_known = self.bursts[0].saturating_add(self.bursts[1]) >= bursts;
        is_known.then(|| self.least[0].min(self.least[1]))
    }
}

#[derive(Debug)]
pub(crate) struct Ranking {
    side: Side,
    fresh: Vec<Sample>,
    /// The fastest probe of each recent slice that had any.
    recent: VecDeque<Sample>,
    flows: Box<[FlowDelay]>,
    period_end: Time<Local>,
    retries_slowest: bool,
    pub advice: Advice,
}

impl Ranking {
    pub fn new(side: Side) -> Self {
        Self {
            side,
            fresh: Vec::new(),
            recent: VecDeque::with_capacity(RECENT_SLICES),
            flows: vec![FlowDelay::UNKNOWN; Flow::COUNT.into()].into(),
            period_end: Time::MIN,
            retries_slowest: false,
            advice: Advice::default(),
        }
    }

    pub fn add(&mut self, flow: Flow, probe: &Constraint<Local, Remote>) {
        let (here, offset) = (probe.here, probe.there - probe.here.rename());
        self.fresh.push(Sample { flow, here, offset });
    }

    /// Ranks the probes since the last call. `rate` is the drift of the other clock, if it is known.
    pub fn refresh(&mut self, rate: Option<f64>) {
        let Some((rate, &origin)) = rate.zip(self.fresh.first()) else {
            self.fresh.clear();
            self.recent.retain(|_| rate.is_some());
            return;
        };
        let sign = if self.side == Side::Upper { 1.0 } else { -1.0 };
        let delay = |sample: &Sample| {
            let drift = rate * (sample.here - origin.here) as f64;
            sign * (sample.offset.saturating_sub(origin.offset) as f64 - drift)
        };
        let by_delay = |one: &&Sample, other: &&Sample| delay(one).total_cmp(&delay(other));
        if self.recent.len() == RECENT_SLICES {
            self.recent.pop_front();
        }
        self.recent.extend(self.fresh.iter().min_by(by_delay));
        let fastest = self.recent.iter().min_by(by_delay).unwrap_or(&origin);
        // By the mean, a flow that won on one lucky probe loses again after a slice in use.
        let mean = |flow: Flow| {
            let won = self.recent.iter().filter(|sample| sample.flow == flow);
            won.clone().map(delay).sum::<f64>() / won.count() as f64
        };
        let means = self.recent.iter().map(|it| (it.flow, mean(it.flow)));
        let shortest = means.min_by(|one, other| one.1.total_cmp(&other.1));

        if origin.here >= self.period_end {
            self.period_end = origin.here + PERIOD;
            for flow in &mut self.flows {
                (flow.least, flow.bursts) = ([f32::INFINITY, flow.least[0]], [0, flow.bursts[0]]);
            }
        }
        for burst in self.fresh.chunk_by(|one, other| one.flow == other.flow) {
            let least = burst.iter().map(delay).fold(f64::INFINITY, f64::min);
            self.flows[burst[0].flow.index()].add((least - delay(fastest)) as f32);
        }
        self.fresh.clear();
        self.advise(shortest.map_or(origin.flow, |(flow, _)| flow));
    }

    /// Retries go in turn to the flow that may be shorter still, and to the one that seems slowest,
    /// which may only have met a queue.
    fn advise(&mut self, shortest: Flow) {
        self.retries_slowest ^= true;
        let flows = (0..).map(Flow::new).zip(&self.flows);
        let others = flows.filter(|&(flow, _)| flow != shortest);
        let ranked = others.filter_map(|(flow, delay)| match self.retries_slowest {
            true => Some((flow, -delay.least(1)?)),
            false => delay.score.is_finite().then_some((flow, delay.score)),
        });
        let retry = ranked.min_by(|one, other| one.1.total_cmp(&other.1));
        let retry = retry.map_or(shortest, |(flow, _)| flow);
        self.advice = Advice { shortest, retry };
    }

    /// The slowest least delay less the fastest, among the flows that had two bursts timed.
    pub fn spread(&self) -> Option<i64> {
        let delays = || self.flows.iter().filter_map(|flow| flow.least(2));
        Some((delays().reduce(f32::max)? - delays().reduce(f32::min)?) as i64)
    }
}
