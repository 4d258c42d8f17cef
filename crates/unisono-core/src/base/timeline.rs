//! A timeline's id, which also tells every host when the timeline before it has expired everywhere.
//!
//! The low 32 bits are that second of cluster time. The id is the one thing that every relay and
//! every later root passes on unchanged.

use super::time::{Cluster, SECOND, Time};

/// Ids fit a JSON number exactly.
const BITS: u32 = 53;
/// The limit of `holdover.max_age`.
const LONGEST_AGE: i64 = 3600 * SECOND;
/// No wait is longer, in seconds. An id that seems to name a later second names a past one that has wrapped.
const LONGEST_WAIT: u32 = 3700;

/// The id of a timeline that begins at `now`. Promises of an earlier one may hold for `old_max_age`.
pub(crate) fn new_id(random: u64, now: Time<Cluster>, old_max_age: Option<i64>) -> u64 {
    let second = match old_max_age.map(|age| age.min(LONGEST_AGE)) {
        // Other hosts time that age on their own counters, which may be slower.
        Some(age) => second_of(now + age + age / 128).wrapping_add(1),
        // Any second of the last 34 years will do, and keeps the id random.
        None => second_of(now).wrapping_sub(1 + (random as u32 >> 2)),
    };
    (random >> (96 - BITS) << 32) | u64::from(second)
}

/// For how many nanoseconds after `now` some host may still serve the timeline before `id`.
pub fn overlap(id: u64, now: Time<Cluster>) -> i64 {
    match (id as u32).wrapping_sub(second_of(now)) {
        seconds @ 1..=LONGEST_WAIT => i64::from(seconds) * SECOND - now.nanos().rem_euclid(SECOND),
        _ => 0,
    }
}

fn second_of(time: Time<Cluster>) -> u32 {
    time.nanos().div_euclid(SECOND) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_overlaps_for_the_old_max_age_and_little_more() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (now, random) = (Time::new(rng.i64(-1 << 62..1 << 62)), rng.u64(..));
            let age = rng.i64(SECOND..=3600 * SECOND);
            let (first, next) = (new_id(random, now, None), new_id(random, now, Some(age)));
            assert!(first.max(next) < 1 << BITS);
            assert_eq!(overlap(first, now - SECOND / 20), 0);
            let wait = overlap(next, now);
            assert!((age + 1..=age + age / 128 + SECOND).contains(&wait));
            assert_eq!([wait - 1, wait].map(|by| overlap(next, now + by)), [1, 0]);
        }
    }
}
