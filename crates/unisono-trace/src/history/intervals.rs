//! Finds the intervals that touch another.

/// Each has its first value, the last value of any up to it, its own last value, and its index.
#[derive(Clone, Debug, Default)]
pub struct Intervals(Vec<(i64, i64, i64, usize)>);

impl Intervals {
    /// Of intervals with these first and last values.
    pub fn new(ends: impl Iterator<Item = [i64; 2]>) -> Self {
        let mut all = Vec::from_iter(
            ends.zip(0..)
                .map(|([from, to], index)| (from, to, to, index)),
        );
        all.sort_unstable();
        for at in 1..all.len() {
            all[at].1 = all[at].1.max(all[at - 1].1);
        }
        Self(all)
    }

    /// The indexes of those that have a value from `from` to `to`, in the order of their first values.
    pub fn touching(&self, from: i64, to: i64) -> impl Iterator<Item = usize> + Clone {
        let begun = &self.0[..self.0.partition_point(|it| it.0 <= to)];
        let near = &begun[begun.partition_point(|it| it.1 < from)..];
        near.iter().filter(move |it| it.2 >= from).map(|it| it.3)
    }
}
