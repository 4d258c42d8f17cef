//! Telemetry and delays as text for a terminal.

use std::collections::HashSet;

use unisono_api::control::Echo;
use unisono_core::telemetry::{Delay, HostRow, HostState, LinkRow, RailRow, Telemetry};
use unisono_output::text;

use crate::digest::{self, half_width, percent, span};

/// The most hosts that a message names.
const MOST_NAMED: usize = 8;

const CSV_HEADINGS: &str = "from,to,min_ns,p50_ns,p99_ns,max_ns,bound_ns,loss,count,age_ns,path_change_age_ns,\
    paths,path_spread_ns,worst_path_loss\n";
const DELAY_HEADINGS: [&str; 11] = [
    "min",
    "p50",
    "p99",
    "max",
    "bound",
    "loss",
    "paths",
    "spread",
    "worst loss",
    "probes",
    "age",
];

/// A cell for each of [`DELAY_HEADINGS`].
fn delay_cells(delay: &Delay) -> [String; 11] {
    [
        span(delay.min_ns),
        span(delay.p50_ns),
        span(delay.p99_ns),
        span(delay.max_ns),
        half_width(delay.bound_ns),
        percent(delay.loss),
        delay.paths.to_string(),
        span(delay.path_spread_ns),
        percent(delay.worst_path_loss),
        delay.count.to_string(),
        seconds(delay.age_ns),
    ]
}

/// The median, the 99th percentile and the loss, on one line.
pub(crate) fn brief(delay: &Delay) -> String {
    let (p50, p99) = (span(delay.p50_ns), span(delay.p99_ns));
    let loss = percent(delay.loss);
    let age = digest::old_age(delay).map_or(String::new(), |age| format!(", {age} ago"));
    let worst = match (delay.paths, percent(delay.worst_path_loss)) {
        (..=1, _) => String::new(),
        (paths, worst) => format!(" ({worst} on the worst of {paths} flows)"),
    };
    format!("p50 {p50}, p99 {p99}, loss {loss}{worst}{age}")
}

/// A row for each host.
pub fn hosts(telemetry: &Telemetry) -> String {
    let headings = [
        "host",
        "state",
        "parent",
        "root",
        "bound",
        "drift",
        "heard",
        "utc",
        "system clock",
    ];
    let row = |host: &HostRow| {
        vec![
            host.name.clone(),
            host.state.to_string(),
            or_dash(host.parent.clone()),
            or_dash(host.root.clone()),
            half_width(digest::bound(host)),
            or_dash(digest::drift(host).map(|drift| format!("{drift:+.3} ppm"))),
            or_dash(host.age_ns.map(|age| seconds(age) + " ago")),
            half_width(digest::utc_bound(host)),
            digest::system_error(host) + host.wrong_clock_ns().map_or("", |_| " (wrong)"),
        ]
    };
    table(&headings, 4, telemetry.hosts.iter().map(row))
}

/// A row for each direction of each link, then the paths that have changed, and the rails.
pub fn links(telemetry: &Telemetry) -> String {
    let row = |link: &LinkRow| {
        let names = [link.from.clone(), link.to.clone()];
        Vec::from_iter(names.into_iter().chain(delay_cells(&link.delay)))
    };
    let headings = [&["from", "to"][..], &DELAY_HEADINGS].concat();
    table(&headings, 2, telemetry.links.iter().map(row))
        + &path_changes(telemetry)
        + &rails(telemetry)
}

/// A row for each direction of each rail, if there are any.
fn rails(telemetry: &Telemetry) -> String {
    let row = |RailRow { rail, link, .. }: &RailRow| {
        let [min, p50, p99, max, bound, loss, .., probes, age] = delay_cells(&link.delay);
        let names = [rail, &link.from, &link.to].map(String::clone);
        [&names[..], &[min, p50, p99, max, bound, loss, probes, age]].concat()
    };
    let headings = [
        &["rail", "from", "to"][..],
        &DELAY_HEADINGS[..6],
        &DELAY_HEADINGS[9..],
    ]
    .concat();
    match telemetry.rails.is_empty() {
        true => String::new(),
        false => format!("\n{}", table(&headings, 3, telemetry.rails.iter().map(row))),
    }
}

fn path_changes(telemetry: &Telemetry) -> String {
    let mut told = HashSet::new();
    let mut lines = String::new();
    for link in &telemetry.links {
        let (from, to) = (&link.from, &link.to);
        if let Some(change) = link.delay.path_change
            && told.insert((from.min(to), from.max(to)))
        {
            let [before, after, age] = [change.from_ns, change.to_ns, change.age_ns].map(span);
            lines += &format!(
                "the path between {from} and {to} changed {age} ago: its shortest round trip went from {before} to {after}\n"
            );
        }
    }
    lines
}

/// The links as comma-separated values.
pub fn csv(telemetry: &Telemetry) -> String {
    CSV_HEADINGS.to_owned() + &String::from_iter(telemetry.links.iter().map(csv_row))
}

/// Names are always quoted and figures never, so a host called 007 can be told from a number.
/// No name holds a quote or begins a formula: the configuration allows neither.
fn csv_row(link: &LinkRow) -> String {
    fn cell(figure: Option<impl ToString>) -> String {
        figure.map(|figure| figure.to_string()).unwrap_or_default()
    }
    let delay = &link.delay;
    let cells = [
        format!("\"{}\"", link.from),
        format!("\"{}\"", link.to),
        cell(delay.min_ns),
        cell(delay.p50_ns),
        cell(delay.p99_ns),
        cell(delay.max_ns),
        cell(delay.bound_ns),
        cell(delay.loss),
        delay.count.to_string(),
        delay.age_ns.to_string(),
        cell(delay.path_change.map(|change| change.age_ns)),
        delay.paths.to_string(),
        cell(delay.path_spread_ns),
        cell(delay.worst_path_loss),
    ];
    cells.join(",") + "\n"
}

/// A row for each direction of a ping.
pub fn echo(echo: &Echo) -> String {
    let Echo { from, to, .. } = echo;
    let ways = [
        (["forward", from, to], &echo.forward),
        (["return", to, from], &echo.back),
    ];
    let rows = ways.into_iter().map(|(words, delay)| {
        let words = words.map(String::from).into_iter();
        Vec::from_iter(words.chain(delay_cells(delay)))
    });
    let headings = [&["", "from", "to"][..], &DELAY_HEADINGS].concat();
    table(&headings, 3, rows)
}

/// Columns as wide as their cells. The first `words` are flush left, and the others flush right.
fn table(headings: &[&str], words: usize, rows: impl Iterator<Item = Vec<String>>) -> String {
    let headings = Vec::from_iter(headings.iter().map(ToString::to_string));
    let rows = rows.map(|row| Vec::from_iter(row.iter().map(text::line)));
    let rows = Vec::from_iter([headings].into_iter().chain(rows));
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..rows[0].len()).filter_map(widest));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate();
        let cells = cells.map(|(column, (cell, &width))| match column < words {
            true => format!("{cell:<width$}"),
            false => format!("{cell:>width$}"),
        });
        Vec::from_iter(cells).join("  ") + "\n"
    };
    rows.iter().map(line).collect()
}

/// Names the hosts in this state, as in `silent: a, b`, if there are any.
pub fn those(telemetry: &Telemetry, state: HostState) -> Option<String> {
    let hosts = telemetry.hosts.iter().filter(|host| host.state == state);
    let names = Vec::from_iter(hosts.map(|host| host.name.as_str()));
    (!names.is_empty()).then(|| format!("{state}: {}", text::listed(names.iter(), MOST_NAMED)))
}

/// Fails if the telemetry leaves hosts out.
pub fn check_complete(telemetry: &Telemetry) -> anyhow::Result<()> {
    anyhow::ensure!(
        telemetry.complete,
        "the root gives no telemetry, so only {} and the hosts below it are known; see that the root runs and can be reached",
        telemetry.source
    );
    Ok(())
}

fn seconds(nanos: i64) -> String {
    format!("{:.1} s", nanos as f64 / 1e9)
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or("-".into())
}
