//! What held a job up, in words.

use std::fmt::Write;

use itertools::Itertools;
use unisono_output::text::{line, listed};
use unisono_trace::stragglers::{Cause, Findings, Link, RankRow};
use unisono_trace::traces::Missing;

use crate::digest::{half_width, is_notable, percent, shortened, span};

const MOST_NAMED: usize = 8;
/// Of links, and of ranks with their lateness.
const MOST_DESCRIBED: usize = 3;
const MOST_RANKS: usize = 16;
const MOST_INCIDENTS: usize = 5;
const LONGEST_OPERATION: usize = 100;

/// As in `3, 5 and 8`.
fn and(items: Vec<String>) -> String {
    match &items[..] {
        [some @ .., last] if !some.is_empty() && items.len() <= MOST_NAMED => {
            format!("{} and {last}", some.join(", "))
        }
        _ => listed(items.iter(), MOST_NAMED),
    }
}

/// As in `steps 3, 5 and 8-12`.
fn numbered(noun: &str, numbers: impl ExactSizeIterator<Item = i128>) -> String {
    let plural = if numbers.len() > 1 { "s" } else { "" };
    let runs = numbers.map(|it| [it, it]).coalesce(|a, b| {
        if a[1] + 1 == b[0] {
            Ok([a[0], b[1]])
        } else {
            Err((a, b))
        }
    });
    let items = runs.flat_map(|[first, last]| match last - first {
        0 | 1 => Vec::from_iter((first..=last).map(|it| it.to_string())),
        _ => vec![format!("{first}-{last}")],
    });
    format!("{noun}{plural} {}", and(items.collect()))
}

fn in_steps(steps: &[i64]) -> String {
    match steps {
        [] => String::new(),
        _ => format!(
            ", in {}",
            numbered("step", steps.iter().map(|&it| it.into()))
        ),
    }
}

/// As in `ranks 2 and 3 on gpu7`.
fn who(ranks: Vec<(u64, Option<&String>)>) -> String {
    let hosts = Vec::from_iter(ranks.iter().flat_map(|it| it.1).unique().map(line));
    let on = if hosts.is_empty() {
        String::new()
    } else {
        format!(" on {}", and(hosts))
    };
    numbered("rank", ranks.iter().map(|it| it.0.into())) + &on
}

/// The ranks, with their hosts.
pub fn missing(ranks: &[Missing]) -> String {
    who(ranks.iter().map(|it| (it.rank, it.host.as_ref())).collect())
}

fn sentence(text: String) -> String {
    text[..1].to_uppercase() + &text[1..] + "."
}

fn share(ns: i64, findings: &Findings) -> String {
    format!(
        "{:.0}%",
        (100.0 * ns as f64 / findings.span_ns.max(1) as f64).min(100.0)
    )
}

/// As in `gpu1 → gpu7`.
pub fn direction(from: &str, to: &str, rail: Option<&str>) -> String {
    let by = rail.map(|it| format!(" by {}", line(it)));
    format!("{} → {}{}", line(from), line(to), by.unwrap_or_default())
}

fn slow_link(link: &Link) -> String {
    let loss = is_notable(link.loss).then(|| format!(", {} lost", percent(link.loss)));
    let name = direction(&link.from, &link.to, link.rail.as_deref());
    format!(
        "{name} (p99 {}, usually {}{})",
        span(link.p99_ns),
        span(link.usual_ns),
        loss.unwrap_or_default()
    )
}

/// The ranks of these numbers, which are sorted.
fn named(findings: &Findings, ranks: &[u64]) -> String {
    let rows = findings
        .ranks
        .iter()
        .filter(|it| ranks.binary_search(&it.rank).is_ok());
    who(rows.map(|it| (it.rank, it.host.as_ref())).collect())
}

/// One paragraph, whose first sentence is the verdict.
pub fn verdict(findings: &Findings) -> String {
    let (mut parts, whole) = (Vec::new(), span(findings.span_ns));
    let hang = findings
        .hang
        .map(|(name, ns)| format!("waited {} in their last {name}", span(ns)));
    let stalled = findings
        .stalled
        .iter()
        .map(|&(rank, ns)| format!("{} by {}", named(findings, &[rank]), span(ns)));
    let more = (findings.stalled.len() > MOST_DESCRIBED)
        .then(|| format!("{} more", findings.stalled.len() - MOST_DESCRIBED));
    let stalled = and(stalled.take(MOST_DESCRIBED).chain(more).collect());
    if !findings.missing.is_empty() {
        let in_transfer = match &findings.cause {
            Cause::Transfer { steps } => Some(format!(
                "waited far longer than usual{}",
                &in_steps(steps)[1..]
            )),
            _ => None,
        };
        let others = hang
            .clone()
            .or(in_transfer)
            .map(|it| format!(", and the others {it}"));
        parts.push(format!(
            "{} wrote no trace{}",
            missing(&findings.missing),
            others.unwrap_or_default()
        ));
    }
    match &findings.cause {
        Cause::Late { ranks, late_ns, is_upper_limit, steps, operations } => {
            let work = match operations.is_empty() {
                true => "outside any traced operation".into(),
                false => format!("in {}", and(operations.iter().map(|it| shortened(it, LONGEST_OPERATION)).collect())),
            };
            let by = if *is_upper_limit { "by up to" } else { "by" };
            let (name, together) = (named(findings, ranks), if ranks.len() > 1 { " together" } else { "" });
            parts.push(format!("{name} held the job up{together} {by} {} of {whole}{}, {work}", span(*late_ns), in_steps(steps)));
        }
        Cause::Several => parts.push(format!("the time went into waiting, but no rank stands out from the rest: in {whole}, the late ones were {stalled}")),
        Cause::Transfer { steps } if parts.is_empty() => {
            let most = in_steps(steps).replacen(',', ", above all", 1);
            let (took, share) = (span(findings.rank_transfer_ns), share(findings.rank_transfer_ns, findings));
            parts.push(format!("the time went into transfer, and no rank is to blame: collectives took {took} of {whole} ({share}) after all ranks had come{most}"));
        }
        Cause::Nothing if parts.is_empty() => {
            let latest = span(findings.ranks.iter().map(|it| it.late_ns).fold(0, i64::max));
            parts.push(format!("nothing stands out: of {whole}, no rank was late by over {latest}, and transfer took {}", span(findings.rank_transfer_ns)));
            if findings.unmatched_ns >= findings.span_ns / 10 {
                parts.push(format!("but a rank spent {} in calls that have no match, such as sends and receives, where a steady wait blames nobody", span(findings.unmatched_ns)));
            }
        }
        Cause::Transfer { .. } | Cause::Nothing => {}
    }
    if !stalled.is_empty() && findings.cause != Cause::Several {
        parts.push(format!("also late: {stalled}"));
    }
    parts.extend(
        hang.filter(|_| findings.missing.is_empty())
            .map(|it| format!("the ranks {it}")),
    );
    let slow = Vec::from_iter(findings.links.iter().filter(|it| it.slow).map(slow_link));
    if !slow.is_empty() {
        parts.push(format!(
            "slow links then: {}",
            listed(slow.iter(), MOST_DESCRIBED)
        ));
    } else if !findings.links.is_empty() && findings.cause != Cause::Nothing {
        parts.push("no probed link was slow then".into());
    }
    parts.into_iter().map(sentence).join(" ")
}

/// What the verdict rests on.
pub fn basis(findings: &Findings) -> String {
    let clocks = match findings.bound_ns {
        Some(ns) => format!("The clocks are within {}.", half_width(ns)),
        None => {
            "The traces are taken to be on one clock; pass --history if they are of several hosts."
                .into()
        }
    };
    let unmatched = if findings.unmatched > 0 {
        format!(
            ", and {} calls that found no match are left out",
            findings.unmatched
        )
    } else {
        String::new()
    };
    let guessed = if findings.are_ranks_guessed {
        " The traces state no ranks, so the processes are numbered in the order of their files."
    } else {
        ""
    };
    let matched = match (findings.collectives, findings.ranks.len()) {
        (0, _) => "No collective was".into(),
        (1, ranks) => format!("One collective of {ranks} ranks was"),
        (count, ranks) => format!("{count} collectives of {ranks} ranks were"),
    };
    format!("{matched} matched{unmatched}. {clocks}{guessed}")
}

/// All of a small job in their order, or else the latest.
pub fn shown_ranks(findings: &Findings, most: usize) -> Vec<&RankRow> {
    let all = findings.ranks.iter();
    match all.len() <= most {
        true => all.collect(),
        false => all.sorted_by_key(|it| -it.late_ns).take(most).collect(),
    }
}

/// The verdict, the ranks and the worst incidents.
pub fn describe(findings: &Findings) -> String {
    let mut text = verdict(findings) + "\n\n";
    if findings.collectives == 0 {
        return text + &basis(findings) + "\n";
    }
    let has_hosts =
        !findings.are_ranks_guessed && findings.ranks.iter().all(|it| it.host.is_some());
    let place = |it: &RankRow| line(it.host.as_ref().filter(|_| has_hosts).unwrap_or(&it.file));
    let ranks = shown_ranks(findings, MOST_RANKS);
    let width = ranks
        .iter()
        .map(|it| place(it).chars().count())
        .fold(4, usize::max);
    let mut row = |[rank, host, last, late, waited]: [&str; 5]| {
        _ = writeln!(
            text,
            "{rank:>4}  {host:width$}  {last:>10}  {late:>9}  {waited:>9}"
        )
    };
    row([
        "rank",
        if has_hosts { "host" } else { "file" },
        "times last",
        "late",
        "waited",
    ]);
    for it in &ranks {
        row([
            &it.rank.to_string(),
            &place(it),
            &it.times_last.to_string(),
            &span(it.late_ns),
            &span(it.waited_ns),
        ]);
    }
    if ranks.len() < findings.ranks.len() {
        _ = writeln!(
            text,
            "These are the {} latest of {} ranks; --json lists all.",
            ranks.len(),
            findings.ranks.len()
        );
    }
    if !findings.incidents.is_empty() {
        text += "\nrank   step       late  operation\n";
    }
    for it in findings.incidents.iter().take(MOST_INCIDENTS) {
        let step = it.step.map_or("-".into(), |it| it.to_string());
        _ = writeln!(
            text,
            "{:>4}  {step:>5}  {:>9}  {}",
            it.rank,
            span(it.late_ns),
            shortened(&it.operation, LONGEST_OPERATION)
        );
    }
    text + "\n" + &basis(findings) + "\n"
}
