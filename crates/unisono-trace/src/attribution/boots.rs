//! Tells in which of a host's boots a clock that counts from the boot may have shown a reading.

use std::time::{Duration, UNIX_EPOCH};

use itertools::Itertools;

use crate::history::{Clock, History, Knot, Map};

/// No message lists more.
const MOST_LISTED: usize = 8;

/// What all histories of one boot span.
#[derive(Debug)]
pub struct Boot {
    pub id: String,
    pub first: Knot,
    pub last: Knot,
    /// That clock now, if the boot is this machine's.
    now_ns: Option<i64>,
}

/// The oldest first.
pub fn of<'a>(clock: Clock, maps: impl Iterator<Item = (&'a History, &'a Map)>) -> Vec<Boot> {
    let by_id = maps.into_group_map_by(|&(history, _)| history.boot());
    let boot = |(id, maps): (&str, Vec<(&History, &Map)>)| {
        let ends = maps.iter().filter_map(|(_, map)| map.ends).flatten();
        let (first, last) = ends.minmax_by_key(|knot| knot.monotonic_ns).into_option()?;
        Some(Boot {
            id: id.into(),
            first,
            last,
            now_ns: maps[0].0.uptime_ns(clock),
        })
    };
    let boots = by_id.into_iter().filter_map(boot);
    boots.sorted_by_key(|boot| boot.first.cluster_ns).collect()
}

/// Whether `given` spells the id, as the kernel does or as journalctl does.
pub fn is_id(id: &str, given: &str) -> bool {
    let plain = |text: &str| text.trim().replace('-', "").to_lowercase();
    plain(id) == plain(given)
}

/// The newest of them, for a message.
pub fn list<'a>(boots: impl IntoIterator<Item = &'a Boot>) -> String {
    let describe = |boot: &Boot| {
        let since = Duration::from_nanos(boot.first.cluster_ns.max(0) as u64);
        let since = humantime::format_rfc3339_seconds(UNIX_EPOCH + since);
        format!("{} (from {since})", boot.id)
    };
    let boots = Vec::from_iter(boots);
    let cut = (boots.len() > MOST_LISTED).then(|| "...".to_owned());
    let newest = boots.into_iter().tail(MOST_LISTED).map(describe);
    cut.into_iter().chain(newest).join(", ")
}

impl Boot {
    /// Whether it may have reached `reading_ns` in the period that `all` span, recorded or not.
    /// A boot starts before its daemon does, and may go on after it.
    pub fn may_have_read(&self, reading_ns: i64, all: &[Self]) -> bool {
        let at = |knot: &Knot| (knot.cluster_ns - knot.monotonic_ns).saturating_add(reading_ns);
        if reading_ns < self.first.monotonic_ns {
            return all
                .iter()
                .any(|boot| boot.last.cluster_ns <= at(&self.first));
        }
        let mut later = all.iter().map(|boot| boot.first);
        let is_in_time = match later.find(|first| first.cluster_ns > self.last.cluster_ns) {
            Some(next) => at(&self.last) < next.cluster_ns - next.monotonic_ns,
            None => self.now_ns.is_some_and(|now_ns| reading_ns <= now_ns),
        };
        reading_ns <= self.last.monotonic_ns || is_in_time
    }
}
