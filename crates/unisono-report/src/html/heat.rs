//! The delay from each host to each other, as a heat map.

use std::collections::HashMap;

use itertools::Itertools;
use maud::{Markup, html};
use unisono_core::telemetry::{HostRow, LinkRow, Telemetry};
use unisono_output::text::line;

use crate::digest::{self, shortened, span};
use crate::tables;

/// With more hosts than this, neighbors in the roster share a row and a column.
const MOST_ROWS: usize = 40;
/// The hosts in a row of the maps that have a cell for each.
const HOSTS_IN_ROW: usize = 25;
/// Up to this many rows, a cell has room for its figure.
const MOST_WRITTEN: usize = 10;
/// The style sheet has a class for each shade.
const SHADES: usize = 7;
const LONGEST_LABEL: usize = 18;

pub fn draw(telemetry: &Telemetry, is_past: bool) -> Markup {
    let scale = Scale::of(&telemetry.links);
    let size = telemetry.hosts.len().div_ceil(MOST_ROWS).max(1);
    let oldest = telemetry.links.iter().max_by_key(|link| link.delay.age_ns);
    html! {
        p.quiet {
            @if is_past { "The 99th percentile of the worst second." } @else { "The 99th percentile over ten seconds." }
            " An empty cell has no probes."
            @if let Some(age) = oldest.and_then(|link| digest::old_age(&link.delay)) {
                " Some figures are up to " (age) " old."
            }
        }
        (scale.legend())
        @if size == 1 {
            (pairs(telemetry, size, &scale))
        } @else {
            // Few of a large cluster's pairs are probed, so its matrix is nearly empty.
            div.maps {
                (singles("The slowest link into each host", telemetry, |link| &link.to, &scale))
                (singles("The slowest link out of each host", telemetry, |link| &link.from, &scale))
            }
            details {
                summary { "The slowest link between groups of " (size) " hosts" }
                (pairs(telemetry, size, &scale))
            }
        }
    }
}

/// A row for each `size` senders, and a column for as many recipients.
fn pairs(telemetry: &Telemetry, size: usize, scale: &Scale) -> Markup {
    let labels = telemetry.hosts.chunks(size).map(label).collect_vec();
    let places = telemetry.hosts.iter().zip(0..);
    let group_of: HashMap<_, usize> = places.map(|(host, at)| (&host.name, at / size)).collect();
    let cells = (telemetry.links.iter())
        .filter_map(|link| Some(((*group_of.get(&link.from)?, *group_of.get(&link.to)?), link)))
        .into_group_map();
    let is_written = labels.len() <= MOST_WRITTEN;
    html! {
        div.scrolls {
            table.heat.dense[!is_written] {
                tr {
                    th { "from ↓ to →" }
                    @for label in &labels { th scope="col" { span { (label) } } }
                }
                @for (from, label) in labels.iter().enumerate() {
                    tr {
                        th scope="row" { (label) }
                        @for to in 0..labels.len() { (scale.cell(cells.get(&(from, to)), is_written)) }
                    }
                }
            }
        }
    }
}

/// A cell for each host, with the links that have it at this `end`.
fn singles(
    title: &str,
    telemetry: &Telemetry,
    end: fn(&LinkRow) -> &String,
    scale: &Scale,
) -> Markup {
    let cells = telemetry.links.iter().into_group_map_by(|link| end(link));
    html! {
        table.heat.dense {
            caption { (title) }
            @for row in telemetry.hosts.chunks(HOSTS_IN_ROW) {
                tr {
                    th scope="row" { (label(row)) }
                    @for host in row { (scale.cell(cells.get(&host.name), false)) }
                }
            }
        }
    }
}

fn label(hosts: &[HostRow]) -> String {
    shortened(&hosts[0].name, LONGEST_LABEL)
}

/// The least delay of each shade but the first.
struct Scale(Vec<i64>);

impl Scale {
    /// A log scale that spans at least a factor of ten, so that an even cluster looks even.
    fn of(links: &[LinkRow]) -> Self {
        let delays = links.iter().filter_map(|link| link.delay.p99_ns);
        let (low, high) = delays.minmax().into_option().unwrap_or((1, 1));
        let low = low.max(high / 10_000).max(1) as f64;
        let range = (high as f64 / low).max(10.0);
        let least = |shade: usize| (low * range.powf(shade as f64 / SHADES as f64)) as i64;
        Self((1..SHADES).map(least).collect())
    }

    fn legend(&self) -> Markup {
        html! {
            p.legend {
                span { i.shade0 {} "under " (span(self.0[0])) }
                @for (shade, &least) in (1..).zip(&self.0) {
                    span { i.{ "shade" (shade) } {} "from " (span(least)) }
                }
                span { i.lossy {} "loses 1% or more on some path" }
            }
        }
    }

    fn cell(&self, links: Option<&Vec<&LinkRow>>, is_written: bool) -> Markup {
        let links = links.into_iter().flatten().copied();
        let slowest = links.clone().max_by_key(|link| link.delay.p99_ns);
        let worst = links.min_by(digest::worst_link_first);
        let Some((slowest, worst)) = slowest.zip(worst) else {
            return html! { td {} };
        };
        let p99_ns = slowest.delay.p99_ns;
        let shade = p99_ns.map(|delay| self.0.partition_point(|&least| least <= delay));
        let shade = shade.map_or("untimed".into(), |shade| format!("shade{shade}"));
        let told = [slowest, worst].into_iter().dedup();
        let told = told.map(describe).join("\n");
        html! {
            td.(shade).lossy[digest::is_notable(worst.delay.worst_path_loss)] title=(told) {
                @if is_written { (span(p99_ns)) }
            }
        }
    }
}

fn describe(link: &LinkRow) -> String {
    let [from, to] = [&link.from, &link.to].map(line);
    format!("{from} → {to}: {}", tables::brief(&link.delay))
}
