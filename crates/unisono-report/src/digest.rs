//! The order and the wording in which every view shows telemetry.

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;

use itertools::Itertools;
use unisono_api::units;
use unisono_core::telemetry::{Delay, HostRow, HostState, LinkRow, PathChange, Telemetry};
use unisono_core::time::SECOND;
use unisono_output::text::{line, listed, shorten};
use unisono_trace::history::NOTABLE_LOSS;

/// Every state, the worst first.
const STANDINGS: [HostState; 6] = [
    HostState::Silent,
    HostState::Stale,
    HostState::Starting,
    HostState::Unknown,
    HostState::Holdover,
    HostState::Synced,
];
/// Figures of this age are no longer being updated.
const OLD: i64 = 3 * SECOND;
/// Deeper hosts are indented no further.
const DEEPEST_INDENT: usize = 8;

/// A host's place in the layout.
#[derive(Debug)]
pub struct TreeRow<'a> {
    pub host: &'a HostRow,
    /// The index of its parent's row.
    pub parent: Option<usize>,
    pub depth: usize,
    /// The box-drawing characters that go before its name.
    pub branch: String,
}

/// Every host once, each before its followers, the root first.
pub fn layout(hosts: &[HostRow]) -> Vec<TreeRow<'_>> {
    let places = (0..).zip(hosts);
    let places: HashMap<_, usize> = places.map(|(place, host)| (&host.name, place)).collect();
    let parent_of = |place: usize| places.get(hosts[place].parent.as_ref()?).copied();
    let followers = (0..hosts.len()).filter_map(|place| Some((parent_of(place)?, place)));
    let followers = followers.into_group_map();
    // Summaries of different ages can form a loop, so any host may have to head a tree.
    let heads = (0..hosts.len())
        .sorted_by_key(|&place| (parent_of(place).is_some(), !is_root(&hosts[place])));

    let (mut rows, mut listed) = (Vec::<TreeRow>::new(), vec![false; hosts.len()]);
    let mut waiting = Vec::from_iter(heads.rev().map(|head| (head, None, String::new())));
    while let Some((place, parent, branch)) = waiting.pop() {
        if std::mem::replace(&mut listed[place], true) {
            continue;
        }
        let depth = parent.map_or(0, |parent: usize| rows[parent].depth + 1);
        let stem = branch.replace('├', "│").replace('└', " ");
        let stem = String::from_iter(stem.chars().take(2 * (DEEPEST_INDENT - 1)));
        let below = followers.get(&place).into_iter().flatten();
        for (index, &follower) in below.filter(|&&other| !listed[other]).rev().enumerate() {
            let fork = if index == 0 { '└' } else { '├' };
            waiting.push((follower, Some(rows.len()), format!("{stem}{fork} ")));
        }
        rows.push(TreeRow {
            host: &hosts[place],
            parent,
            depth,
            branch,
        });
    }
    rows
}

pub fn is_root(host: &HostRow) -> bool {
    host.root.as_ref() == Some(&host.name)
}

pub fn has_time(host: &HostRow) -> bool {
    matches!(host.state, HostState::Synced | HostState::Holdover)
}

/// The hosts that are known not to be synced, the worst first.
pub fn unsynced(hosts: &[HostRow]) -> Vec<&HostRow> {
    let is_unsynced = |it: &&HostRow| !matches!(it.state, HostState::Synced | HostState::Unknown);
    let unsynced = hosts.iter().filter(is_unsynced);
    unsynced.sorted_by_key(|it| worst_host_first(it)).collect()
}

/// The bound of a host whose reads succeed.
pub fn bound(host: &HostRow) -> Option<i64> {
    host.bound_ns.filter(|_| has_time(host))
}

/// The bound to UTC of a host whose reads succeed.
pub fn utc_bound(host: &HostRow) -> Option<i64> {
    host.utc_bound_ns.filter(|_| has_time(host))
}

/// How far a host's system clock is ahead of UTC, or else of cluster time.
pub fn system_error(host: &HostRow) -> String {
    let error = host.system_error_ns.filter(|_| has_time(host));
    let sign = if error > Some(0) { "+" } else { "" };
    format!("{sign}{}", span(error))
}

/// The first `most` hosts whose system clocks are wrong, the worst first, if there are any.
pub fn wrong_clocks(hosts: &[HostRow], most: usize) -> Option<String> {
    let wrong = hosts
        .iter()
        .filter_map(|it| Some((it.wrong_clock_ns()?, it)));
    let wrong = wrong.sorted_by_key(|(error, _)| Reverse(error.unsigned_abs()));
    let names = wrong.map(|(_, it)| format!("{} ({})", shortened(&it.name, 32), system_error(it)));
    (names.len() > 0).then(|| listed(names, most))
}

/// The drift of a host whose reads succeed.
pub fn drift(host: &HostRow) -> Option<f64> {
    host.drift_ppm.filter(|_| has_time(host))
}

/// Sorts hosts by their state, then by their bound.
pub fn worst_host_first(host: &HostRow) -> impl Ord + use<> {
    let rank = STANDINGS.iter().position(|&state| state == host.state);
    (rank, Reverse(bound(host)))
}

/// Whether a loss should stand out.
pub fn is_notable(loss: Option<f64>) -> bool {
    loss.is_some_and(|loss| loss >= NOTABLE_LOSS)
}

/// Sorts links by the loss on their worst path if it is notable, then by their 99th percentile.
pub fn worst_link_first(one: &&LinkRow, other: &&LinkRow) -> Ordering {
    let loss = |link: &LinkRow| {
        let worst = link.delay.worst_path_loss;
        worst.filter(|_| is_notable(worst)).unwrap_or(0.0)
    };
    (loss(other).total_cmp(&loss(one))).then(other.delay.p99_ns.cmp(&one.delay.p99_ns))
}

/// How many hosts have each state that occurs, the best first.
pub fn tally(hosts: &[HostRow]) -> impl Iterator<Item = (HostState, usize)> + use<> {
    let counts = hosts.iter().counts_by(|host| host.state);
    let count = move |state| Some((state, *counts.get(&state)?));
    STANDINGS.into_iter().rev().filter_map(count)
}

/// The root of the latest term that a host with time knows of.
pub fn current_root(hosts: &[HostRow]) -> Option<(&str, u64)> {
    let roots = hosts.iter().filter(|host| has_time(host));
    let roots = roots.filter_map(|host| host.root.as_deref().zip(host.term));
    roots.max_by_key(|&(_, term)| term)
}

/// The median bound, the widest, and whose that is.
pub fn bounds(hosts: &[HostRow]) -> Option<(i64, i64, &str)> {
    let bounds = hosts.iter();
    let bounds = bounds.filter_map(|host| Some((bound(host)?, host.name.as_str())));
    let bounds = Vec::from_iter(bounds.sorted());
    let &(widest, name) = bounds.last()?;
    Some((bounds[bounds.len() / 2].0, widest, name))
}

/// Why the table is incomplete or misleading, if it is.
pub fn caveat(telemetry: &Telemetry) -> Option<String> {
    let timelines = telemetry.hosts.iter().filter(|host| has_time(host));
    let timelines = timelines.filter_map(|host| host.timeline).unique().count();
    let is_unknown = |host: &HostRow| host.state == HostState::Unknown;
    if !telemetry.complete {
        let source = line(&telemetry.source);
        Some(format!(
            "The root does not answer; this is only what {source} knows."
        ))
    } else if telemetry.hosts.iter().any(is_unknown) {
        Some("The root is new, and has not heard from every host yet.".into())
    } else {
        (timelines > 1)
            .then(|| format!("Hosts are on {timelines} timelines, whose times cannot be compared."))
    }
}

/// A name of up to `room` characters that is safe to show. Hosts differ at either end, so the middle goes.
pub fn shortened(name: &str, room: usize) -> String {
    shorten(&line(name), room)
}

pub fn span(nanos: impl Into<Option<i64>>) -> String {
    nanos.into().map_or("-".into(), units::span)
}

pub fn half_width(nanos: impl Into<Option<i64>>) -> String {
    (nanos.into()).map_or("-".into(), |nanos| format!("±{}", span(nanos)))
}

pub fn ppm(drift: Option<f64>) -> String {
    drift.map_or("-".into(), |drift| format!("{drift:+.3}"))
}

/// A single lost probe must not round to none.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "-".into(),
        Some(0.0) => "0%".into(),
        Some(..0.001) => "<0.1%".into(),
        Some(share) => format!("{:.1}%", 100.0 * share),
    }
}

fn elapsed(age_ns: i64) -> String {
    match age_ns / SECOND {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// The age of figures that are no longer updated, as after a ping or from a silent host.
pub fn old_age(delay: &Delay) -> Option<String> {
    (delay.age_ns >= OLD).then(|| elapsed(delay.age_ns))
}

/// How long ago a link's path changed, if it has.
pub fn path_change(link: &LinkRow) -> String {
    let ago = |change: PathChange| elapsed(change.age_ns) + " ago";
    link.delay.path_change.map(ago).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples;

    #[test]
    fn the_layout_lists_every_host_once_even_in_a_loop() {
        let mut hosts = samples::cluster(7).hosts;
        hosts[0] = HostRow::silent("lost");
        for (place, parent) in [(2, 1), (3, 1), (4, 2), (5, 6), (6, 5)] {
            hosts[place].parent = Some(hosts[parent].name.clone());
        }
        (hosts[1].parent, hosts[1].root) = (None, Some(hosts[1].name.clone()));
        let lines = layout(&hosts).into_iter();
        assert_eq!(
            lines.map(|row| row.branch + &row.host.name).join("\n"),
            "gpu0001\n├ gpu0002\n│ └ gpu0004\n└ gpu0003\nlost\ngpu0005\n└ gpu0006"
        );
    }
}
