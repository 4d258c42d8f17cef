//! Sets of instants, in which each counts once.

/// Sorted, and apart from each other.
#[derive(Clone, Debug, Default)]
pub struct Periods(Vec<[i64; 2]>);

impl FromIterator<[i64; 2]> for Periods {
    fn from_iter<I: IntoIterator<Item = [i64; 2]>>(periods: I) -> Self {
        let mut all = Vec::from_iter(periods.into_iter().filter(|[from, to]| from < to));
        all.sort_unstable();
        all.dedup_by(|next, last| {
            let meets = next[0] <= last[1];
            if meets {
                last[1] = last[1].max(next[1]);
            }
            meets
        });
        Self(all)
    }
}

impl Periods {
    pub fn iter(&self) -> impl Iterator<Item = [i64; 2]> {
        self.0.iter().copied()
    }

    pub fn length_ns(&self) -> i64 {
        self.iter().map(|[from, to]| to - from).sum()
    }

    /// How much of it lies between two times.
    pub fn within(&self, [from_ns, to_ns]: [i64; 2]) -> i64 {
        let later = &self.0[self.0.partition_point(|it| it[1] <= from_ns)..];
        let met = later.iter().take_while(|it| it[0] < to_ns);
        met.map(|it| it[1].min(to_ns) - it[0].max(from_ns)).sum()
    }
}
