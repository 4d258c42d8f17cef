//! Opens the logs, and takes the earliest entry of all in turn.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{BinaryHeap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use unisono_output::text::line;

use super::hosts::{Claim, Head};
use super::lines::Log;
use super::printer::Printer;
use super::source::{Source, Stated};
use super::summary::{Outcome, Summary};
use crate::attribution::{Clocks, Converter};
use crate::convert::Calendar;
use crate::formats::about;
use crate::history::Clock;
use crate::progress::Progress;
use crate::traces::Selection;
use crate::traces::inputs::{self, Input};

const MOST_LOGS: usize = 10_000;
/// How much is read ahead of all logs together, and the least and the most of each.
const AHEAD: usize = 16 << 20;
const LEAST_AHEAD: usize = 4 << 10;
const MOST_AHEAD: usize = 1 << 20;

/// Writes every line of the selection's files to `out`. `begin` is told how many bytes they have.
pub fn merge(
    selection: &Selection,
    calendar: &Calendar,
    out: impl Write,
    (begin, progress): (impl FnOnce(u64), Progress),
) -> Result<Summary> {
    let inputs = inputs::list(selection, None, progress)?;
    ensure!(!inputs.is_empty(), "there is no log");
    ensure!(
        inputs.len() <= MOST_LOGS,
        "there are {} logs, and the limit is {MOST_LOGS}; pass fewer",
        inputs.len()
    );
    begin(inputs::bytes(&inputs));
    let (clocks, names) = (
        Clocks::open(&selection.histories, None)?,
        inputs::output_names(inputs.iter()),
    );
    let claims = claims(&inputs, &names, calendar, &clocks)?;
    let hosts = inputs.iter().zip(&claims).map(|(input, claim)| {
        input
            .host
            .clone()
            .or(claim.as_ref().map(|it| it.host.clone()))
    });
    let hosts = Vec::from_iter(hosts);

    let (mut converters, mut sources, mut timeline) = (HashMap::new(), Vec::new(), None);
    for ((input, host), claim) in inputs.iter().zip(&hosts).zip(claims) {
        let converter = match host.as_deref().map(|it| converters.entry(it)) {
            Some(Occupied(known)) => Some(Rc::clone(known.get())),
            Some(Vacant(place)) => {
                let converter = Converter::new(
                    clocks.clone(),
                    Clock::System,
                    host.as_deref(),
                    selection.boot.as_deref(),
                );
                Some(Rc::clone(place.insert(Rc::new(RefCell::new(
                    converter.map_err(|it| about(&input.path, it))?,
                )))))
            }
            None => None,
        };
        let log = Log::open(&input.path, calendar.clone(), progress)?;
        let mut source = Source::new(
            log,
            converter,
            claim,
            (AHEAD / inputs.len()).clamp(LEAST_AHEAD, MOST_AHEAD),
        );
        source.start(&mut timeline)?;
        sources.push(source);
    }
    ensure!(
        sources
            .iter()
            .any(|it| it.peek().is_some_and(|it| it.key_ns < i64::MAX))
            || sources.iter().all(|it| it.peek().is_none()),
        "no line begins with a time; log with times such as 2026-03-01T12:00:00.250Z"
    );

    let mut printer = Printer::new(out, labels(&hosts, &names));
    let firsts = sources
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some(Reverse((it.peek()?.key_ns, at))));
    let mut next = BinaryHeap::from_iter(firsts);
    while let Some(mut first) = next.peek_mut() {
        let Reverse((_, at)) = *first;
        let source = &mut sources[at];
        source.pop(&mut timeline, |entry, lines| printer.push(entry, lines, at))?;
        match source.peek() {
            // The rest of a long entry follows at once.
            Some(entry) if entry.stated == Stated::Nothing => {}
            Some(entry) => *first = Reverse((entry.key_ns, at)),
            None => _ = PeekMut::pop(first),
        }
    }
    printer.finish()?;
    let heard = (sources.iter().zip(&hosts))
        .filter_map(|(it, host)| Some((host.as_deref()?, it.reading_ns?)));
    let unheard = clocks.others_of_run(&Vec::from_iter(heard))?;
    let outcome = |((source, host), name): ((Source, Option<String>), PathBuf)| Outcome {
        name,
        host,
        is_empty: source.log.number <= 1,
        end_ns: source.watch.last.map(|it| it.estimate_ns),
        failure: source.watch.failure,
        survived: source.watch.survived,
        uncovered: source.uncovered,
    };
    let logs = sources
        .into_iter()
        .zip(hosts.clone())
        .zip(names)
        .map(outcome)
        .collect();
    Ok(Summary {
        logs,
        out_of_order: printer.out_of_order,
        unheard,
    })
}

/// For the logs that have times, and no host by the flags.
fn claims(
    inputs: &[Input],
    names: &[PathBuf],
    calendar: &Calendar,
    clocks: &Clocks,
) -> Result<Vec<Option<Claim>>> {
    let head = |(input, name): (&Input, &PathBuf)| match input.host {
        Some(_) => Ok(None),
        None => Head::read(&input.path, name, calendar.clone(), &*clocks.all()?),
    };
    let heads: Vec<_> = inputs.iter().zip(names).map(head).try_collect()?;
    let least_world = heads
        .iter()
        .flatten()
        .map(Head::least_world)
        .fold(0, u64::max);
    heads
        .into_iter()
        .map(|head| {
            head.map(|it| it.claim(clocks.all()?, least_world))
                .transpose()
        })
        .collect()
}

/// The host, and the file too unless each host has one.
fn labels(hosts: &[Option<String>], names: &[PathBuf]) -> Vec<String> {
    let shows_files = hosts.contains(&None) || !hosts.iter().all_unique();
    let padded = |texts: Vec<String>| {
        let width = texts
            .iter()
            .map(|it| it.chars().count())
            .fold(0, usize::max);
        texts.into_iter().map(move |it| format!("{it:width$} "))
    };
    let hosts = padded(
        hosts
            .iter()
            .map(|it| line(it.as_deref().unwrap_or("-")))
            .collect(),
    );
    let files = padded(names.iter().map(|it| line(it.display())).collect());
    hosts
        .zip(files)
        .map(|(host, file)| host + if shows_files { &file } else { "" } + "| ")
        .collect()
}
