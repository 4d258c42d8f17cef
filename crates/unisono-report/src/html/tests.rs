//! The page, for clusters that no test can run.

use unisono_core::telemetry::{HostState, Telemetry};
use unisono_core::time::SECOND;

use super::page::{self, Subject};
use super::series::{RootTerm, TimeBase, TimeSeries};
use crate::samples::{self, HOSTILE};

const WEEK: i64 = 7 * 86_400 * SECOND;

fn render(telemetry: Telemetry, series: TimeSeries) -> String {
    let subject = Subject {
        title: "Test",
        origin: String::new(),
        telemetry,
        series,
        slow_links: None,
        notes: Vec::new(),
        files: Vec::new(),
    };
    page::render(&subject).unwrap()
}

fn root_term(timeline: u64, term: u64, root: &str) -> RootTerm {
    let root = root.into();
    RootTerm {
        timeline,
        term,
        root,
    }
}

#[test]
fn a_week_shrinks_to_columns_that_keep_its_spike_and_its_gap() {
    let mut series = TimeSeries::new(TimeBase::Utc);
    let (gap, spike) = (WEEK / 2..WEEK * 3 / 4, WEEK / 7);
    let track = series.tracks.entry("h0".into()).or_default();
    for start in (0..WEEK).step_by(20 * SECOND as usize) {
        let bound_ns = if start == spike { 9000 } else { 5 };
        if !gap.contains(&start) {
            track.push(start..=start + SECOND, bound_ns);
        }
    }
    let grid = series.grid().unwrap();
    let at = |time: i64| grid.hosts[0].1[((time - grid.start_ns) / grid.step_ns) as usize];
    assert!((400..=800).contains(&grid.columns));
    assert_eq!(
        [0, spike, spike + grid.step_ns, WEEK * 5 / 8].map(at),
        [Some(5), Some(9000), Some(5), None]
    );
}

#[test]
fn a_failover_is_dated_by_the_first_host_that_saw_it() {
    let mut series = TimeSeries::new(TimeBase::Start);
    let track = series.tracks.entry("a".into()).or_default();
    track.push(0..=9 * SECOND, 5000);
    for (timeline, term, root, second) in [
        (7, 1, "a", 0),
        (7, 2, "b", 5),
        (3, 3, "b", 8),
        (7, 2, "b", 4),
        (7, 1, "a", 6),
    ] {
        series.see(root_term(timeline, term, root), second * SECOND);
    }
    let list = "<li>4.00 s: <b>b</b> takes over from a, in term 2</li>\
        <li>8.00 s: <b>b</b> is the root again, in term 3, <b>on a new timeline</b></li></ol>";
    let page = render(Telemetry::default(), series);
    assert!(page.contains(list), "{page}");
    assert_eq!(page.matches("stroke=\"#BE281E\"").count(), 2);
}

#[test]
fn one_bad_link_among_a_thousand_hosts_stands_out() {
    let mut telemetry = samples::cluster(1000);
    telemetry.hosts[777].state = HostState::Stale;
    telemetry.links[499].delay.p99_ns = Some(4_000_000);
    telemetry.links[499].delay.age_ns = 600 * SECOND;
    let page = render(telemetry, TimeSeries::new(TimeBase::Utc));
    assert!(page.contains("up to 10 min old") && page.contains("loss 0%, 10 min ago"));
    assert!(page.contains("Not synced: gpu0777 (stale)") && page.contains("999 of 1000"));
    assert_eq!(page.matches("<circle").count(), 1000);
    // Once into a host, once out of one, and once between two groups.
    assert_eq!(page.matches("<td class=\"shade6").count(), 3);
    assert!(page.contains("gpu0500</th><td class=\"shade6"));
    // Its sender is in the first row, and its recipient in the column of the hosts from 500 on.
    let row = page.split("<th scope=\"row\">gpu0000</th>").last().unwrap();
    let cell = row.split("<td").nth(1 + 500 / 25).unwrap();
    assert!(cell.contains("shade6") && cell.contains("gpu0015 → gpu0500"));
    assert!(page.len() < 1 << 20);
}

#[test]
fn names_stay_text_and_no_figure_is_too_extreme() {
    for (during, bound_ns) in [(0..=0, 0), (i64::MIN..=i64::MAX, i64::MAX), (-9..=9, -1)] {
        let mut series = TimeSeries::new(TimeBase::Utc);
        series.see(root_term(1, 1, HOSTILE), *during.start());
        series.see(root_term(1, 2, &HOSTILE.repeat(2)), *during.end());
        let track = series.tracks.entry(HOSTILE.into()).or_default();
        track.push(during, bound_ns);
        let page = render(samples::hostile(), series);
        assert!(page.contains("&lt;script&gt;&quot;'&amp;\\u{1b}"));
        assert!(!page.contains("<script") && !page.contains(['\x1b', '\u{202e}']));
    }
}
