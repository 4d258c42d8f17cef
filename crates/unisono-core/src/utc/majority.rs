//! What a set of intervals proves, if a minority of them may be false.

use crate::base::time::{Clock, Interval};

/// The least interval that holds every point which a majority of `count` sources may cover. One that
/// gave no interval may cover any. None unless a majority does cover some point.
pub(super) fn hull<C: Clock>(intervals: &[Interval<C>], count: usize) -> Option<Interval<C>> {
    let majority = count / 2 + 1;
    let cover = |point| intervals.iter().filter(|it| it.contains(point)).count();
    intervals.iter().find(|it| cover(it.earliest) >= majority)?;
    let is_possible = |point: &_| cover(*point) + count - intervals.len() >= majority;
    Some(Interval {
        earliest: intervals
            .iter()
            .map(|it| it.earliest)
            .filter(is_possible)
            .min()?,
        latest: intervals
            .iter()
            .map(|it| it.latest)
            .filter(is_possible)
            .max()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{Time, Utc};

    fn of(ends: &[(i64, i64)], count: usize) -> Option<(i64, i64)> {
        let interval = |&(earliest, latest): &(i64, i64)| Interval::<Utc> {
            earliest: Time::new(earliest),
            latest: Time::new(latest),
        };
        let hull = hull(&Vec::from_iter(ends.iter().map(interval)), count)?;
        Some((hull.earliest.nanos(), hull.latest.nanos()))
    }

    #[test]
    fn a_liar_is_outvoted_and_narrows_nothing() {
        assert_eq!(of(&[(-5, 9), (-9, 5), (90, 91)], 3), Some((-5, 5)));
        assert_eq!(of(&[(-5, 9), (-9, 5), (3, 4)], 3), Some((-5, 5)));
        assert_eq!(of(&[(-5, 9), (3, 4)], 3), Some((-5, 9)));
        assert_eq!([of(&[(-5, 9), (90, 91)], 3), of(&[(3, 4)], 3)], [None; 2]);
    }

    #[test]
    fn the_truth_is_inside_whatever_a_minority_says_and_whoever_is_silent() {
        let (mut rng, mut served) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let count = rng.usize(1..=9);
            let mut ends = Vec::from_iter((0..count).map(|_| (rng.i64(-9..=0), rng.i64(0..=9))));
            for liar in &mut ends[..(count - 1) / 2] {
                let earliest = rng.i64(-12..=12);
                *liar = (earliest, earliest + rng.i64(0..=4));
            }
            ends.retain(|_| rng.f64() < 0.8);
            if let Some((earliest, latest)) = of(&ends, count) {
                assert!(earliest <= 0 && latest >= 0, "{ends:?} of {count}");
                served += 1;
            }
        }
        assert!(served > 10_000, "{served}");
    }
}
