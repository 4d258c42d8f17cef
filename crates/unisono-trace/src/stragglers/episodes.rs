//! Groups lateness by step.

use itertools::Itertools;

use super::periods::Periods;
use super::waits::Late;
use crate::collectives::Matching;

/// One party's lateness in one step, or where steps are not marked, in one stretch.
pub struct Episode {
    pub step: Option<i64>,
    /// In the order of time. There is some.
    pub late: Vec<Late>,
    pub late_ns: i64,
}

impl Episode {
    /// The longest that the party was late for one collective.
    pub fn longest_ns(&self) -> i64 {
        self.late.iter().map(Late::length_ns).fold(0, i64::max)
    }

    /// Where the party fell behind.
    pub fn onset(&self) -> Late {
        let least_ns = self.longest_ns() * 2 / 3;
        *self
            .late
            .iter()
            .find(|it| it.length_ns() >= least_ns)
            .unwrap_or(&self.late[0])
    }
}

/// The worst first.
pub fn episodes(matching: &Matching, late: &[Late]) -> Vec<Episode> {
    let mut all = Vec::<Episode>::new();
    for &it in late.iter().sorted_by_key(|it| (it.party, it.period)) {
        let collective = &matching.collectives[it.collective];
        let step = matching.ranks[collective.last_rank]
            .step_at(collective.last_start_ns)
            .map(|it| it.number);
        let goes_on = |last: &&mut Episode| {
            let before = &last.late[last.late.len() - 1];
            before.party == it.party
                && last.step == step
                && (step.is_some() || it.period[0] <= before.period[1])
        };
        match all.last_mut().filter(goes_on) {
            Some(last) => last.late.push(it),
            None => all.push(Episode {
                step,
                late: vec![it],
                late_ns: 0,
            }),
        }
    }
    all.iter_mut()
        .for_each(|it| it.late_ns = length_ns(&it.late));
    all.sort_by_key(|it| -it.late_ns);
    all
}

/// The length of all the periods together.
pub fn length_ns<'a>(late: impl IntoIterator<Item = &'a Late>) -> i64 {
    Periods::from_iter(late.into_iter().map(|it| it.period)).length_ns()
}
