//! What a merge saw, and what follows from that about which host failed first.

use std::path::PathBuf;

use anyhow::Error;
use itertools::Itertools;
use unisono_output::text::listed;

use super::failure::Failure;
use super::printer::moment;

const MOST_NAMED: usize = 4;

/// What was seen in one log.
#[derive(Debug)]
pub struct Outcome {
    /// Its file's name, after the directories that tell it from another's.
    pub name: PathBuf,
    /// None if it has no times.
    pub host: Option<String>,
    /// Whether it has no lines.
    pub is_empty: bool,
    /// The time of its last line that has one.
    pub end_ns: Option<i64>,
    /// The error that it did not get over.
    pub failure: Option<Failure>,
    /// The last that it did.
    pub survived: Option<Failure>,
    /// How many of its lines have a time that cannot be converted, and why the first cannot.
    pub uncovered: Option<(u64, Error)>,
}

/// What was seen in all.
#[derive(Debug)]
pub struct Summary {
    /// In the order in which they were given.
    pub logs: Vec<Outcome>,
    /// How many lines stood too far down in their logs to be put in order.
    pub out_of_order: u64,
    /// The other hosts of the same run of `exec`, of which no log has a time.
    pub unheard: Vec<String>,
}

impl Outcome {
    fn writer(&self) -> String {
        (self.host.clone()).unwrap_or_else(|| self.name.display().to_string())
    }
}

/// An error, and the log that has it.
struct Found<'a> {
    host: String,
    log: &'a Outcome,
    error: &'a Failure,
}

impl Found<'_> {
    fn place(&self) -> String {
        let time = match (self.error.estimate_ns, self.error.earliest_ns) {
            (Some(ns), _) => format!("at {}", moment(ns)),
            (None, Some(ns)) => format!("at some time after {}", moment(ns)),
            (None, None) => "at an unknown time".into(),
        };
        let (Failure { line, text, .. }, name) = (self.error, self.log.name.display());
        format!("{time}, in line {line} of {name}: {text}")
    }
}

impl Summary {
    /// What the reader of the merged lines should know, a line each.
    pub fn remarks(&self) -> Vec<String> {
        let is_untimed =
            |it: &&Outcome| it.end_ns.is_none() && it.uncovered.is_none() && !it.is_empty;
        let names = listed(
            self.logs
                .iter()
                .filter(is_untimed)
                .map(|it| it.name.display()),
            MOST_NAMED,
        );
        let untimed = (!names.is_empty()).then(|| {
            format!("no line has a time in {names}, so those lines have no place in the order")
        });
        let count = self.out_of_order;
        let late = (count > 0).then(|| {
            format!(
                "lines that stood too far down in their logs to be put in order, marked <: {count}"
            )
        });
        untimed
            .into_iter()
            .chain(late)
            .chain(self.failures())
            .collect()
    }

    fn errors(&self, of: fn(&Outcome) -> &Option<Failure>) -> impl Iterator<Item = Found<'_>> {
        self.logs.iter().filter_map(move |log| {
            let (error, host) = (of(log).as_ref()?, log.writer());
            Some(Found { host, log, error })
        })
    }

    fn failures(&self) -> Vec<String> {
        let all = || self.errors(|it| &it.failure);
        let by_ns = all()
            .flat_map(|it| it.error.latest_ns)
            .fold(i64::MAX, i64::min);
        // Those that may have come first, the likeliest first.
        let first = all().filter(|it| it.error.earliest_ns <= Some(by_ns));
        let likeliest = |it: &Found| {
            it.error
                .estimate_ns
                .or(it.error.earliest_ns)
                .unwrap_or(i64::MAX)
        };
        let first = Vec::from_iter(first.sorted_by_key(likeliest));
        let (Some(earliest), mut lines) = (first.first(), Vec::new()) else {
            return Vec::new();
        };
        if first.iter().all(|it| it.host == earliest.host) {
            lines.push(format!(
                "{} failed first, {}",
                earliest.host,
                earliest.place()
            ));
        } else {
            lines.push(
                "the times do not prove which host failed first; it was one of these:".into(),
            );
            lines.extend(
                first
                    .iter()
                    .take(MOST_NAMED)
                    .map(|it| format!("{}, {}", it.host, it.place())),
            );
            let more = first.len().saturating_sub(MOST_NAMED);
            lines.extend((more > 0).then(|| format!("or one of {more} more")));
        }

        // An error may be harmless, or fatal to a program that logs on.
        let later = all().filter(|it| first.iter().all(|own| own.host != it.host));
        let next = later.min_by_key(|it| it.error.earliest_ns);
        lines.extend(next.map(|it| format!("then {}, {}", it.host, it.place())));
        let survived = self.errors(|it| &it.survived);
        let before = survived.filter(|it| it.error.earliest_ns < earliest.error.earliest_ns);
        let last = before.max_by_key(|it| it.error.earliest_ns);
        lines.extend(
            last.map(|it| format!("{} went on after an earlier error, {}", it.host, it.place())),
        );
        lines.extend(self.silent_before(by_ns));
        let empty = self
            .logs
            .iter()
            .filter(|it| it.is_empty)
            .map(|it| it.name.display().to_string());
        for (names, what) in [
            (
                listed(empty, MOST_NAMED),
                "logs that are empty, as that of a killed program may be",
            ),
            (
                listed(&self.unheard, MOST_NAMED),
                "hosts of the job that have no line with a time, and may have failed sooner",
            ),
        ] {
            lines.extend((!names.is_empty()).then(|| format!("{what}: {names}")));
        }
        lines
    }

    /// A host that is killed, or hangs, logs no error.
    fn silent_before(&self, by_ns: i64) -> Option<String> {
        let timed = self.logs.iter().filter(|it| it.end_ns.is_some());
        let hosts = timed.into_group_map_by(|it| it.writer());
        let quiet = (hosts.iter()).filter(|(_, logs)| logs.iter().all(|it| it.failure.is_none()));
        let ends =
            quiet.filter_map(|(host, logs)| Some((logs.iter().map(|it| it.end_ns).max()??, host)));
        let sooner = ends.filter(|it| it.0 < by_ns).sorted();
        let names = listed(
            sooner.map(|(ns, host)| format!("{host} at {}", moment(ns))),
            MOST_NAMED,
        );
        (!names.is_empty())
            .then(|| format!("hosts whose logs may have ended sooner, with no error: {names}"))
    }
}
