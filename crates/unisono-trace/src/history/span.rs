//! The straight pieces of which a history is made.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unisono_core::telemetry::BoundParts;
use unisono_core::time::{MILLISECOND, SLEW};

/// A smaller step of the system clock only widens the bound.
pub const STEP_NS: i64 = 10_000;
/// After the last span, the bound grows with time. It is given in spans this long, each wider than
/// the one before.
const PROMISED_SPAN_NS: i64 = 20 * MILLISECOND;

/// The places of those clocks among a span's leads.
pub const RAW: usize = 0;
const BOOTTIME: usize = 1;

/// A clock whose readings can be converted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// `CLOCK_REALTIME`.
    #[default]
    System,
    /// `CLOCK_MONOTONIC`, in the last boot that the history has.
    Monotonic,
    /// `CLOCK_MONOTONIC_RAW`, likewise.
    Raw,
    /// `CLOCK_BOOTTIME`, likewise.
    Boottime,
}

impl Clock {
    /// The knot is of a span that is on this clock.
    pub(crate) fn at(self, knot: &Knot) -> i64 {
        match self {
            Self::System => knot.system_ns,
            _ => knot.monotonic_ns,
        }
    }
}

/// Whose time a host kept, and through whom.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// The timeline.
    pub timeline: u64,
    /// The term in which the root was elected.
    pub term: u64,
    /// The root's name.
    pub root: String,
    /// The parent's name. The root has none.
    pub parent: Option<String>,
    /// Whether the host was in holdover.
    pub holdover: bool,
    /// Whether a peer's machine had the same name. It follows the rest in a record, or is absent.
    #[serde(skip)]
    pub has_namesake: bool,
}

/// One instant on three clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knot {
    /// The estimate of cluster time.
    pub cluster_ns: i64,
    /// The system clock.
    pub system_ns: i64,
    /// The monotonic clock.
    pub monotonic_ns: i64,
}

/// What the daemon's last promise to readers says of the time after a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promise {
    /// For how long it holds, on the CPU's counter.
    pub length_ms: u16,
    /// How far cluster time may be meanwhile from the span's end plus the counter's advance.
    pub width_ns: i64,
}

/// How far another clock is ahead of the monotonic clock, over a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lead {
    /// At its start.
    pub from_ns: i64,
    /// At its end.
    pub to_ns: i64,
    /// How far it may be from the line between those.
    pub jitter_ns: i64,
}

/// A stretch of time, usually half a second, over which the map is a straight line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Where it begins. Unless there is a gap, the span before ends here.
    pub start: Knot,
    /// Where it ends.
    pub end: Knot,
    /// How far below the line cluster time may lie, anywhere in the span.
    pub below_ns: i64,
    /// How far above.
    pub above_ns: i64,
    /// How far the system clock less the monotonic clock may be from its own line.
    pub jitter_ns: i64,
    /// Whether the system clock was stepped at some instant of the span.
    pub stepped: bool,
    /// What the daemon's bound was made of at the start.
    pub parts: Option<BoundParts>,
    /// Whose time it is.
    pub provenance: Arc<Provenance>,
    /// What holds if no span follows. A daemon that stops or withdraws its time promises nothing.
    pub promise: Option<Promise>,
    /// Those of the raw clock and the boot clock. Release 0.1.0 recorded none.
    pub leads: Option<[Lead; 2]>,
}

impl Span {
    /// How long it is on the monotonic clock.
    pub fn length_ns(&self) -> i64 {
        self.end.monotonic_ns - self.start.monotonic_ns
    }

    /// The half-width of the bound.
    pub fn bound_ns(&self) -> i64 {
        (self.below_ns + 1).midpoint(self.above_ns)
    }

    /// With the raw or the boot clock in place of the monotonic one, if it has that. The system
    /// clock moves along, so that its lead still shows steps.
    pub(super) fn on(mut self, clock: Clock) -> Option<Self> {
        let lead = match clock {
            Clock::System | Clock::Monotonic => return Some(self),
            Clock::Raw => self.leads?[RAW],
            Clock::Boottime => self.leads?[BOOTTIME],
        };
        for (knot, ns) in [(&mut self.start, lead.from_ns), (&mut self.end, lead.to_ns)] {
            knot.monotonic_ns += ns;
            knot.system_ns += ns;
        }
        self.below_ns += in_cluster_time(lead.jitter_ns);
        self.above_ns += in_cluster_time(lead.jitter_ns);
        (self.length_ns() > 0).then_some(self)
    }

    /// One span whose bound holds those of this one and the next, unless a gap, a step or a new
    /// timeline is in the way.
    pub(super) fn joined(&self, next: &Self) -> Option<Self> {
        if (self.end, self.provenance.timeline) != (next.start, next.provenance.timeline)
            || self.stepped
            || next.stepped
        {
            return None;
        }
        // The two lines are furthest from the new one where they meet.
        let off_ns = |value: fn(&Knot) -> i64| {
            let point = |knot: &Knot| (knot.monotonic_ns, value(knot));
            value(&self.end) - along(self.end.monotonic_ns, point(&self.start), point(&next.end))
        };
        let cluster_off_ns = off_ns(|knot| knot.cluster_ns);
        let lead_off_ns = off_ns(Knot::lead_ns).abs();
        let join = |one: Lead, other: Lead| {
            let (from_ns, to_ns) = (one.from_ns, other.to_ns);
            let ends = ((0, from_ns), (self.length_ns() + next.length_ns(), to_ns));
            let line_ns = along(self.length_ns(), ends.0, ends.1);
            let off_ns = (one.to_ns - line_ns)
                .abs()
                .max((other.from_ns - line_ns).abs());
            Lead {
                from_ns,
                to_ns,
                jitter_ns: one.jitter_ns.max(other.jitter_ns) + off_ns + 2,
            }
        };
        let leads = self.leads.zip(next.leads);
        Some(Self {
            leads: leads.map(|(one, other)| [0, 1].map(|at| join(one[at], other[at]))),
            end: next.end,
            below_ns: self.below_ns.max(next.below_ns) + (-cluster_off_ns).max(0) + 2,
            above_ns: self.above_ns.max(next.above_ns) + cluster_off_ns.max(0) + 2,
            jitter_ns: self.jitter_ns.max(next.jitter_ns) + in_cluster_time(lead_off_ns),
            promise: next.promise,
            ..self.clone()
        })
    }

    /// The spans that follow from the promise, up to a reading of the monotonic clock. Their
    /// estimate keeps this span's rate. Nobody watched the clock, so their bound allows any slew.
    pub(super) fn promised(&self, until_ns: i64) -> impl Iterator<Item = Self> {
        let (promised_ns, width_ns) = (self.promise).map_or((0, 0), |promise| {
            (i64::from(promise.length_ms) * MILLISECOND, promise.width_ns)
        });
        let length_ns =
            (promised_ns - promised_ns / SLEW).min(until_ns.saturating_sub(self.end.monotonic_ns));
        let rise_ns = self.end.cluster_ns - self.start.cluster_ns;
        let gain_ns = move |since_ns: i64| {
            let gain_ns = along(since_ns, (0, 0), (self.length_ns(), rise_ns)) - since_ns;
            gain_ns.clamp(-since_ns / SLEW, since_ns / SLEW)
        };
        let knot = move |since_ns| Knot {
            cluster_ns: self.end.cluster_ns + since_ns + gain_ns(since_ns),
            system_ns: self.end.system_ns + since_ns,
            monotonic_ns: self.end.monotonic_ns + since_ns,
        };
        let starts = (0..length_ns).step_by(PROMISED_SPAN_NS as usize);
        starts.map(move |from_ns| {
            let to_ns = (from_ns + PROMISED_SPAN_NS).min(length_ns);
            let side_ns = width_ns + to_ns / (SLEW - 1) + gain_ns(to_ns).abs() + 2 * STEP_NS;
            Self {
                start: knot(from_ns),
                end: knot(to_ns),
                below_ns: side_ns,
                above_ns: side_ns,
                stepped: false,
                promise: None,
                ..self.clone()
            }
        })
    }
}

impl Knot {
    /// How far the system clock is ahead of the monotonic clock. Only a step changes that.
    pub(super) fn lead_ns(&self) -> i64 {
        self.system_ns - self.monotonic_ns
    }
}

/// The most cluster time in `ns` of a slewed clock, whose nanoseconds may be an eighth longer than
/// true ones. A quarter and 2 ns leave room for rounding.
pub fn in_cluster_time(ns: i64) -> i64 {
    ns + ns / 4 + 2
}

/// The line through two points, at `x`, rounded down.
pub fn along(x: i64, (x0, y0): (i64, i64), (x1, y1): (i64, i64)) -> i64 {
    let rise = (i128::from(x - x0) * i128::from(y1 - y0)).div_euclid((x1 - x0).max(1).into());
    y0.saturating_add(rise.clamp(-1 << 61, 1 << 61) as i64)
}
