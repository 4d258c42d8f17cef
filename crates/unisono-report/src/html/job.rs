//! The page about a job: its verdict, who waited for whom, and its links.

use itertools::Itertools;
use maud::{Markup, html};
use unisono_output::text::line;
use unisono_trace::stragglers::{Cause, Column, Findings, RankRow};

use super::frame;
use crate::digest::{percent, shortened, span};
use crate::stragglers::{basis, direction, shown_ranks, verdict};

/// A larger job has a row for each of its latest ranks, and for each of some bands of the others.
const MOST_ROWS: usize = 32;
const LATEST: usize = 8;
const BANDS: usize = 16;
const LISTED: usize = 10;
/// Up to this many columns, each has its number.
const MOST_NUMBERED: usize = 25;

/// The whole page.
pub fn render_job(findings: &Findings) -> String {
    let is_calm = findings.cause == Cause::Nothing && findings.missing.is_empty();
    let body = html! {
        p.verdict.warning[!is_calm] { (verdict(findings)) }
        p.quiet { (basis(findings)) }
        h2 { "Who waited for whom" }
        p.legend {
            span { i.late {} "late: only this rank had yet to come" }
            span { i.waited {} "waited for another" }
            span { i.transfer {} "transfer, after all had come" }
        }
        (picture(findings))
        h2 { "Worst incidents" }
        (incidents(findings))
        h2 { "Links" }
        (links(findings))
        details open[findings.ranks.len() <= MOST_ROWS] {
            summary { h2 { "Every rank" } }
            (ranks(findings))
        }
    };
    frame::page("Job", body)
}

fn name(rank: &RankRow) -> String {
    let host = rank
        .host
        .as_ref()
        .map(|it| format!(" on {}", shortened(it, 20)));
    format!("rank {}{}", rank.rank, host.unwrap_or_default())
}

/// Each row's name, and its ranks.
fn rows(findings: &Findings) -> Vec<(String, Vec<&RankRow>)> {
    let alone = shown_ranks(
        findings,
        if findings.ranks.len() <= MOST_ROWS {
            MOST_ROWS
        } else {
            LATEST
        },
    );
    let rest = Vec::from_iter(
        findings
            .ranks
            .iter()
            .filter(|it| !alone.iter().any(|own| own.rank == it.rank)),
    );
    let bands = rest.chunks(rest.len().div_ceil(BANDS).max(1));
    let bands = bands.map(|it| {
        (
            format!("others of {}-{}", it[0].rank, it[it.len() - 1].rank),
            it.to_vec(),
        )
    });
    alone
        .iter()
        .map(|&it| (name(it), vec![it]))
        .chain(bands)
        .collect()
}

fn when(column: &Column, origin_ns: i64) -> String {
    match column.steps {
        Some([first, last]) if first == last => format!("step {first}"),
        Some([first, last]) => format!("steps {first}-{last}"),
        None => format!("from {}", span(column.times[0] - origin_ns)),
    }
}

fn picture(findings: &Findings) -> Markup {
    let columns = &findings.columns;
    let (origin_ns, every) = (
        columns[0].times[0],
        columns
            .len()
            .div_ceil(MOST_NUMBERED / if columns[0].steps.is_some() { 1 } else { 5 }),
    );
    let length_ns = |it: &Column| (it.times[1] - it.times[0]).max(1);
    let longest_ns = columns.iter().map(length_ns).fold(1, i64::max);
    let bar = |class: &str, ns: i64| {
        let height = 100.0 * ns as f64 / longest_ns as f64;
        html! { @if height >= 0.5 { i.(class) style=(format!("height:{:.1}%", height.min(100.0))) {} } }
    };
    html! {
        div.scrolls {
            table.steps {
                tr {
                    th scope="row" { @if columns[0].steps.is_some() { "step" } @else { "time" } }
                    @for some in columns.chunks(every) {
                        th colspan=(some.len()) { (some[0].steps.map_or_else(|| span(some[0].times[0] - origin_ns), |it| it[0].to_string())) }
                    }
                }
                tr.tall {
                    th scope="row" { "length" }
                    @for it in columns {
                        td title={ (when(it, origin_ns)) " took " (span(length_ns(it))) ", with " (span(it.transfer_ns)) " of transfer" } {
                            div { (bar("transfer", it.transfer_ns)) (bar("rest", length_ns(it) - it.transfer_ns)) }
                        }
                    }
                }
                @for (label, ranks) in rows(findings) {
                    tr {
                        th scope="row" { (label) }
                        @for (at, column) in columns.iter().enumerate() {
                            // A band is as late as its latest rank, and waits as long as its median one.
                            @let late_ns = ranks.iter().map(|it| it.cells[at][0]).fold(0, i64::max);
                            @let waited_ns = ranks.iter().map(|it| it.cells[at][1]).sorted().nth(ranks.len() / 2).unwrap_or(0);
                            td title={ (when(column, origin_ns)) ": late " (span(late_ns)) ", waited " (span(waited_ns)) } {
                                div { (bar("late", late_ns)) (bar("waited", waited_ns)) }
                            }
                        }
                    }
                }
            }
        }
        p.quiet { "A full cell is " (span(longest_ns)) ", the longest column. Point at a cell for its figures." }
    }
}

/// The first `names` columns hold text.
fn table<const N: usize>(
    heads: [&str; N],
    names: usize,
    rows: impl Iterator<Item = ([String; N], bool)>,
) -> Markup {
    html! {
        div.scrolls {
            table.figures {
                tr { @for (at, head) in heads.iter().enumerate() { th.name[at < names] { (head) } } }
                @for (cells, is_bad) in rows {
                    tr.bad[is_bad] { @for (at, cell) in cells.iter().enumerate() { td.name[at < names] { (cell) } } }
                }
            }
        }
    }
}

fn incidents(findings: &Findings) -> Markup {
    if findings.incidents.is_empty() {
        return html! { p.quiet { "No rank was late by more than the clocks' bounds." } };
    }
    let rows = findings.incidents.iter().take(LISTED).map(|it| {
        let step = it.step.map_or("-".into(), |it| it.to_string());
        (
            [
                it.rank.to_string(),
                shortened(&it.operation, 200),
                step,
                span(it.late_ns),
            ],
            false,
        )
    });
    table(["Rank", "Operation", "Step", "Late"], 2, rows)
}

fn links(findings: &Findings) -> Markup {
    let rows = findings.links.iter().take(LISTED).map(|it| {
        let name = direction(&it.from, &it.to, it.rail.as_deref());
        (
            [
                name,
                span(it.usual_ns),
                span(it.p50_ns),
                span(it.p99_ns),
                percent(it.loss),
            ],
            it.slow,
        )
    });
    html! {
        @if findings.links.is_empty() {
            p.quiet { "No delays are on record. They come from --history, some ten seconds after the fact." }
        } @else {
            p.quiet {
                "One-way delays during the slow steps, or else the whole job. "
                (findings.links.iter().filter(|it| it.slow).count()) " of " (findings.links.len()) " probed directions were slow."
            }
            (table(["Link", "Usual", "p50", "p99", "Loss"], 1, rows))
        }
    }
}

fn ranks(findings: &Findings) -> Markup {
    let rows = findings.ranks.iter().map(|it| {
        let host = line(it.host.as_deref().unwrap_or("-"));
        let cells = [
            it.rank.to_string(),
            host,
            line(&it.file),
            it.times_last.to_string(),
            span(it.late_ns),
            span(it.waited_ns),
        ];
        (cells, Some(it.rank) == findings.culprit)
    });
    table(
        ["Rank", "Host", "Trace", "Times last", "Late", "Waited"],
        3,
        rows,
    )
}
