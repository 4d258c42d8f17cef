//! Each host's bound over time, and the changes of root. Its size does not grow with the time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use itertools::Itertools;

/// A chart has at most this many columns.
const COLUMNS: i64 = 800;
/// The narrowest column is 2^24 ns, or 17 ms.
const FINEST: u32 = 24;

/// What the times count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBase {
    Utc,
    Start,
}

/// One host's term as root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RootTerm {
    pub timeline: u64,
    pub term: u64,
    pub root: String,
}

#[derive(Debug)]
pub struct Failover<'a> {
    /// When the first host had the new root's time.
    pub at_ns: i64,
    pub from: &'a RootTerm,
    pub to: &'a RootTerm,
}

/// The widest bound in each column. A column is 2^`shift` nanoseconds wide.
#[derive(Debug, Default)]
pub struct Track {
    shift: u32,
    widest: BTreeMap<i64, i64>,
}

impl Track {
    pub fn push(&mut self, during: RangeInclusive<i64>, bound_ns: i64) {
        let (start, end) = during.into_inner();
        let crowded = self.widest.len() as i64 > COLUMNS;
        let shift = shift_for(start, end).max(self.shift + u32::from(crowded));
        if shift > self.shift {
            (self.widest, self.shift) = (self.columns(shift), shift);
        }
        for column in start >> shift..=end >> shift {
            widen(&mut self.widest, column, bound_ns);
        }
    }

    fn columns(&self, shift: u32) -> BTreeMap<i64, i64> {
        let mut merged = BTreeMap::new();
        for (column, &bound_ns) in &self.widest {
            widen(&mut merged, column >> (shift - self.shift), bound_ns);
        }
        merged
    }
}

fn widen(widest: &mut BTreeMap<i64, i64>, column: i64, bound_ns: i64) {
    let known = widest.entry(column).or_insert(bound_ns);
    *known = bound_ns.max(*known);
}

fn shift_for(start: i64, end: i64) -> u32 {
    let fits = |shift: &u32| (end >> shift) - (start >> shift) < COLUMNS;
    (FINEST..63).find(fits).unwrap_or(63)
}

/// Every host's widest bound in the same columns. A host without time has none.
#[derive(Debug)]
pub struct Grid<'a> {
    pub start_ns: i64,
    pub step_ns: i64,
    pub columns: usize,
    pub hosts: Vec<(&'a str, Vec<Option<i64>>)>,
}

#[derive(Debug)]
pub struct TimeSeries {
    pub base: TimeBase,
    pub tracks: BTreeMap<String, Track>,
    /// When each term was first seen.
    terms: BTreeMap<RootTerm, i64>,
}

impl TimeSeries {
    pub fn new(base: TimeBase) -> Self {
        Self {
            base,
            tracks: BTreeMap::new(),
            terms: BTreeMap::new(),
        }
    }

    pub fn see(&mut self, root_term: RootTerm, at_ns: i64) {
        let first = self.terms.entry(root_term).or_insert(at_ns);
        *first = at_ns.min(*first);
    }

    pub fn failovers(&self) -> Vec<Failover<'_>> {
        let terms = self.terms.iter().sorted_by_key(|&(_, at_ns)| at_ns);
        let failover = |((from, _), (to, &at_ns))| Failover { at_ns, from, to };
        terms.tuple_windows().map(failover).collect()
    }

    /// None if no host ever had time.
    pub fn grid(&self) -> Option<Grid<'_>> {
        let tracks = self.tracks.values();
        let times = (tracks.clone())
            .flat_map(|track| track.widest.keys().map(|column| column << track.shift));
        let (start, end) = times.minmax().into_option()?;
        let shifts = tracks.map(|track| track.shift);
        let shift = shifts.fold(shift_for(start, end), u32::max);
        let columns = start >> shift..=end >> shift;
        let hosts = self.tracks.iter().map(|(name, track)| {
            let widest = track.columns(shift);
            let bounds = columns.clone().map(|column| widest.get(&column).copied());
            (name.as_str(), bounds.collect())
        });
        Some(Grid {
            start_ns: start >> shift << shift,
            step_ns: 1 << shift,
            hosts: hosts.collect(),
            columns: columns.count(),
        })
    }
}
