//! The page about a cluster.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use unisono_core::telemetry::{BoundParts, HostRow, HostState, LinkRow, Telemetry};
use unisono_output::text::{line, listed};
use unisono_trace::history::{Direction, loss};

use super::series::{TimeBase, TimeSeries};
use super::{chart, frame, heat, tree};
use crate::digest::{self, TreeRow, half_width, percent, ppm, span};
use crate::stragglers::direction;

/// How many of the widest bounds, of the worst links and of the hosts in trouble are listed.
const LISTED: usize = 10;
/// A longer table of hosts starts folded.
const MOST_UNFOLDED: usize = 40;
const PARTS: [(&str, &str); 4] = [
    ("upstream", "the parent's bound"),
    ("edge", "half the round trip"),
    ("adapter", "CPU to adapter"),
    ("aging", "wander since the evidence"),
];

/// All that a report shows.
#[derive(Debug)]
pub struct Subject {
    pub(super) title: &'static str,
    /// Where the figures come from.
    pub(super) origin: String,
    /// The cluster at the end.
    pub(super) telemetry: Telemetry,
    pub(super) series: TimeSeries,
    /// In a report of the past, each direction with whether it was ever slow, the worst first.
    pub(super) slow_links: Option<Vec<(Direction, bool)>>,
    /// What is missing, and why.
    pub(super) notes: Vec<String>,
    /// The files that it was made from.
    pub files: Vec<PathBuf>,
}

/// The whole page.
pub fn render(subject: &Subject) -> Result<String> {
    let telemetry = &subject.telemetry;
    let rows = digest::layout(&telemetry.hosts);
    let page = html! {
        p.quiet { (subject.origin) @for note in &subject.notes { " " (line(note)) } }
        @if let Some(caveat) = digest::caveat(telemetry) { p.warning { (caveat) } }
        (trouble(&telemetry.hosts))
        (headlines(&telemetry.hosts))
        h2 { "Bound over time" }
        (chart::section(&subject.series)?)
        h2 { "Layout" }
        p.legend {
            @for (state, count) in digest::tally(&telemetry.hosts) {
                span { i.(state) {} (count) " " (state) }
            }
        }
        (tree::draw(&rows))
        h2 { "What the bound is made of" }
        (parts(&telemetry.hosts))
        h2 { "One-way delay" }
        @if telemetry.links.is_empty() {
            p.quiet { "No delay is on record." }
        } @else {
            (heat::draw(telemetry, subject.slow_links.is_some()))
            h2 { "Worst links" }
            @match &subject.slow_links {
                Some(all) => (slow_links(all)),
                None => (links(&telemetry.links)),
            }
        }
        details open[rows.len() <= MOST_UNFOLDED] {
            summary { h2 { "Every host" } }
            (hosts(&rows))
        }
    };
    Ok(frame::page(subject.title, page))
}

fn trouble(hosts: &[HostRow]) -> Markup {
    let unsynced = digest::unsynced(hosts);
    let describe = |host: &&HostRow| format!("{} ({})", line(&host.name), host.state);
    html! {
        @if !unsynced.is_empty() {
            p.warning { "Not synced: " (listed(unsynced.iter().map(describe), LISTED)) }
        }
        @if let Some(names) = digest::wrong_clocks(hosts, LISTED) {
            p.warning { "Wrong system clock: " (names) }
        }
    }
}

fn headlines(hosts: &[HostRow]) -> Markup {
    let synced = hosts.iter().filter(|host| host.state == HostState::Synced);
    html! {
        dl.headlines {
            div { dt { "Hosts synced" } dd { (synced.count()) " of " (hosts.len()) } }
            @if let Some((root, term)) = digest::current_root(hosts) {
                div { dt { "Root, in term " (term) } dd { (digest::shortened(root, 32)) } }
            }
            @if let Some((median, widest, whose)) = digest::bounds(hosts) {
                div { dt { "Median bound" } dd { (half_width(median)) } }
                div {
                    dt { "Widest, on " (digest::shortened(whose, 20)) }
                    dd { (half_width(widest)) }
                }
            }
            @if let Some(widest) = hosts.iter().filter_map(digest::utc_bound).max() {
                div { dt { "Widest bound to UTC" } dd { (half_width(widest)) } }
            }
        }
    }
}

fn parts(hosts: &[HostRow]) -> Markup {
    let sizes = |it: BoundParts| [it.upstream_ns, it.edge_ns, it.adapter_ns, it.aging_ns];
    let total = |sizes: &[i64; 4]| sizes.iter().map(|&size| size as f64).sum::<f64>();
    let known = hosts.iter().filter(|host| digest::has_time(host));
    let known = known.filter_map(|host| Some((host, sizes(host.bound_parts?))));
    let known = known.sorted_by(|(_, one), (_, other)| total(other).total_cmp(&total(one)));
    let (count, shown) = (known.len(), known.take(LISTED).collect_vec());
    let Some(widest) = shown.first().map(|(_, sizes)| total(sizes).max(1.0)) else {
        return html! { p.quiet { "No host has a bound." } };
    };
    html! {
        p.legend {
            @for (part, meaning) in PARTS { span { i.(part) {} (part) ": " (meaning) } }
        }
        div.scrolls {
            table.figures {
                tr { th.name { "Host" } th.bar {} @for (part, _) in PARTS { th { (part) } } }
                @for (host, sizes) in &shown {
                    tr {
                        td.name { (line(&host.name)) }
                        td.bar {
                            @for ((part, _), &size) in PARTS.iter().zip(sizes) {
                                i.(part) style=(format!("width:{:.2}%", 99.0 * size as f64 / widest)) {}
                            }
                        }
                        @for &size in sizes { td { (span(size)) } }
                    }
                }
            }
        }
        @if count > LISTED { p.quiet { "The " (LISTED) " widest of " (count) "." } }
    }
}

fn links(links: &[LinkRow]) -> Markup {
    let worst = links.iter().sorted_by(digest::worst_link_first);
    html! {
        div.scrolls {
            table.figures {
                tr {
                    th.name { "From" } th.name { "To" }
                    @for head in ["Min", "p50", "p99", "Max", "Within", "Loss", "Paths", "Spread", "Worst path's loss", "New path", "Age"] { th { (head) } }
                }
                @for link in worst.take(LISTED) {
                    @let delay = link.delay;
                    tr {
                        td.name { (line(&link.from)) }
                        td.name { (line(&link.to)) }
                        @for nanos in [delay.min_ns, delay.p50_ns, delay.p99_ns, delay.max_ns] { td { (span(nanos)) } }
                        td { (half_width(delay.bound_ns)) }
                        td.bad[digest::is_notable(delay.loss)] { (percent(delay.loss)) }
                        td { (delay.paths) }
                        td { (span(delay.path_spread_ns)) }
                        td.bad[digest::is_notable(delay.worst_path_loss)] { (percent(delay.worst_path_loss)) }
                        td { (digest::path_change(link)) }
                        td { (digest::old_age(&delay).unwrap_or_default()) }
                    }
                }
            }
        }
        @if links.len() > LISTED {
            p.quiet { "The " (LISTED) " worst of " (links.len()) " directions." }
        }
    }
}

fn slow_links(all: &[(Direction, bool)]) -> Markup {
    html! {
        div.scrolls {
            table.figures {
                tr {
                    th.name { "Link" }
                    @for head in ["Min", "Usual", "p50", "Worst p99", "From", "For", "Max", "Loss"] { th { (head) } }
                }
                @for (it, is_slow) in all.iter().take(LISTED) {
                    @let delay = |at: usize| span(it.traffic.delays_ns.map(|it| it[at]));
                    tr {
                        td.name { (direction(&it.from, &it.to, it.rail.as_deref())) }
                        td { (delay(0)) }
                        td { (span(it.traffic.delays_ns.map(|_| it.usual_ns))) }
                        td { (delay(1)) }
                        td.bad[*is_slow] { (delay(2)) }
                        td { (chart::moment(TimeBase::Utc, it.worst[0])) }
                        td { (span(it.worst[1] - it.worst[0])) }
                        td { (delay(3)) }
                        td.bad[digest::is_notable(loss(&it.traffic))] { (percent(loss(&it.traffic))) }
                    }
                }
            }
        }
        @if all.len() > LISTED { p.quiet { "The " (LISTED) " worst of " (all.len()) " directions." } }
    }
}

fn hosts(rows: &[TreeRow]) -> Markup {
    html! {
        div.scrolls {
            table.figures {
                tr {
                    @for head in ["Host", "State", "Parent"] { th.name { (head) } }
                    @for head in ["Bound", "Estimated error", "Drift, ppm", "Bound to UTC", "System clock"] { th { (head) } }
                }
                @for TreeRow { host, branch, .. } in rows {
                    tr {
                        td.name { span.branch { (branch) } (line(&host.name)) }
                        td.name.state { i.(host.state) {} (host.state) }
                        td.name { (line(host.parent.as_deref().unwrap_or("-"))) }
                        td { (half_width(digest::bound(host))) }
                        td { (span(host.estimated_error_ns.filter(|_| digest::has_time(host)))) }
                        td { (ppm(digest::drift(host))) }
                        td { (half_width(digest::utc_bound(host))) }
                        td.bad[host.wrong_clock_ns().is_some()] { (digest::system_error(host)) }
                    }
                }
            }
        }
    }
}
