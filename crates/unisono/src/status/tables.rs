//! Surveys and delays as text for a terminal.

use unisono_core::survey::{Delay, HostRow, Standing, Survey};
use unisono_output::text;

use super::digest::{self, half_width, percent, span};

/// The most hosts that a message names.
const MOST_NAMED: usize = 8;

pub const DELAY_HEADINGS: [&str; 8] =
    ["min", "p50", "p99", "max", "bound", "loss", "probes", "age"];

/// A cell for each of [`DELAY_HEADINGS`].
pub fn delay_cells(delay: &Delay) -> [String; 8] {
    [
        span(delay.min_ns),
        span(delay.p50_ns),
        span(delay.p99_ns),
        span(delay.max_ns),
        half_width(delay.bound_ns),
        percent(delay.loss),
        delay.count.to_string(),
        seconds(delay.age_ns),
    ]
}

/// The median, the 99th percentile and the loss, on one line.
pub fn brief(delay: &Delay) -> String {
    let (p50, p99) = (span(delay.p50_ns), span(delay.p99_ns));
    let loss = percent(delay.loss);
    let age = digest::old_age(delay).map_or(String::new(), |age| format!(", {age} ago"));
    format!("p50 {p50}, p99 {p99}, loss {loss}{age}")
}

pub fn hosts(survey: &Survey) -> String {
    let headings = ["host", "state", "parent", "root", "bound", "drift", "heard"];
    let row = |host: &HostRow| {
        vec![
            host.name.clone(),
            host.state.to_string(),
            or_dash(host.parent.clone()),
            or_dash(host.root.clone()),
            half_width(digest::bound(host)),
            or_dash(digest::drift(host).map(|drift| format!("{drift:+.3} ppm"))),
            or_dash(host.age_ns.map(|age| seconds(age) + " ago")),
        ]
    };
    table(&headings, 4, survey.hosts.iter().map(row))
}

/// Columns as wide as their cells. The first `words` are flush left, and the others flush right.
pub fn table(headings: &[&str], words: usize, rows: impl Iterator<Item = Vec<String>>) -> String {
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

/// Names the hosts that stand so, as in `silent: a, b`, if there are any.
pub fn those(survey: &Survey, standing: Standing) -> Option<String> {
    let hosts = survey.hosts.iter().filter(|host| host.state == standing);
    let names = Vec::from_iter(hosts.map(|host| host.name.as_str()));
    let (named, others) = names.split_at(names.len().min(MOST_NAMED));
    let more = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!names.is_empty()).then(|| format!("{standing}: {}{more}", named.join(", ")))
}

/// Why the survey leaves hosts out, if it does.
pub fn shortfall(survey: &Survey) -> Option<String> {
    (!survey.complete).then(|| {
        format!(
            "the root gives no survey, so only {} and the hosts below it are known; see that the root runs this release and can be reached",
            survey.source
        )
    })
}

fn seconds(nanos: i64) -> String {
    format!("{:.1} s", nanos as f64 / 1e9)
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or("-".into())
}
