//! The recent constraints of one edge, as a hull per stretch of time.

use std::collections::VecDeque;

use super::hull::Corridor;
use crate::base::settings::SLICES_PER_EPOCH;

#[derive(Debug, Default)]
struct Span {
    start: i64,
    end: i64,
    corridor: Corridor,
}

/// The newest two epochs are kept in slices, for short windows. Older ones are kept whole.
#[derive(Debug)]
pub(super) struct History {
    slice: i64,
    spans: VecDeque<Span>,
    /// Emptied corridors, so that a running edge does not allocate.
    spare: Vec<Corridor>,
}

impl History {
    pub fn new(slice: i64) -> Self {
        Self {
            slice,
            spans: VecDeque::new(),
            spare: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.spans.clear();
    }

    /// The corridor that takes points at local time `x`.
    pub fn corridor_at(&mut self, x: i64) -> &mut Corridor {
        let after = self
            .spans
            .iter()
            .rposition(|span| span.start <= x)
            .map_or(0, |place| place + 1);
        if after > 0 && x < self.spans[after - 1].end {
            return &mut self.spans[after - 1].corridor;
        }
        let start = x - x.rem_euclid(self.slice);
        let corridor = self.spare.pop().unwrap_or_default();
        self.spans.insert(
            after,
            Span {
                start,
                end: start + self.slice,
                corridor,
            },
        );
        &mut self.spans[after].corridor
    }

    /// Drops what is older than `keep`, and joins old slices into their epochs.
    pub fn tidy(&mut self, newest: i64, keep: i64) {
        while self
            .spans
            .front()
            .is_some_and(|span| span.end <= newest - keep)
        {
            self.recycle(0);
        }
        let epoch = self.slice * SLICES_PER_EPOCH;
        let mut place = 1;
        while self
            .spans
            .get(place)
            .is_some_and(|span| span.end <= newest - 2 * epoch)
        {
            let mut pair = self.spans.range_mut(place - 1..=place);
            match (pair.next(), pair.next()) {
                (Some(older), Some(newer))
                    if newer.start - older.start.div_euclid(epoch) * epoch < epoch =>
                {
                    older.corridor.absorb(&newer.corridor);
                    older.end = newer.end;
                    self.recycle(place);
                }
                _ => place += 1,
            }
        }
    }

    fn recycle(&mut self, place: usize) {
        if let Some(Span { mut corridor, .. }) = self.spans.remove(place) {
            corridor.clear();
            self.spare.push(corridor);
        }
    }

    /// Fills each window with the constraints of its last `slice × 2^index` nanoseconds.
    pub fn gather(&self, newest: i64, windows: &mut [Corridor]) {
        let mut taken = self.spans.len();
        for index in 0..windows.len() {
            let from = self
                .spans
                .partition_point(|span| span.end <= newest - (self.slice << index));
            let (shorter, rest) = windows.split_at_mut(index);
            let window = &mut rest[0];
            window.clear();
            self.spans
                .range(from..taken)
                .for_each(|span| window.absorb(&span.corridor));
            shorter
                .last()
                .into_iter()
                .for_each(|shorter| window.absorb(shorter));
            taken = from;
        }
    }
}
