//! A trace whose clock is known.

use serde::Serialize;

use super::info::TraceInfo;
use crate::attribution::Attribution;

/// What was done to one trace.
#[derive(Clone, Debug, Serialize)]
pub struct Aligned {
    /// Its rank, if it has one.
    pub rank: Option<u64>,
    /// Its host.
    pub host: String,
    /// Its file's name, after the directories that tell it from another's.
    pub file: String,
    /// Its events.
    pub events: u64,
    /// Those whose times mean nothing, and were left as they are.
    pub strays: u64,
    /// What was added to its first time.
    pub shift_ns: i64,
    /// What was added to its last time.
    pub end_shift_ns: i64,
    /// How far any of its times may be from cluster time.
    pub bound_ns: i64,
}

/// A trace that is ready to be rewritten.
pub struct Trace {
    pub info: TraceInfo,
    pub clock: Attribution,
    pub aligned: Aligned,
}

impl Trace {
    pub fn new((info, clock): (TraceInfo, Attribution)) -> Self {
        let shift_at = |ns| clock.run.estimate_ns(ns) - ns;
        let aligned = Aligned {
            rank: info.rank,
            host: clock.host.clone(),
            file: info.name.to_string_lossy().into(),
            events: info.events,
            strays: info.strays,
            shift_ns: shift_at(info.first_ns),
            end_shift_ns: shift_at(info.last_ns),
            bound_ns: (clock.run.bound_ns(info.extent())).saturating_add(info.last_digit_ns),
        };
        Self {
            info,
            clock,
            aligned,
        }
    }
}
