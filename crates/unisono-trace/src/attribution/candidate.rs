//! One clock that may have stamped a file: that of one host, in one run and one boot.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::OnceLock;

use unisono_core::time::SECOND;

use crate::history::{Clock, History, Outline, are_alike};
use crate::notes::{Life, Notes, Period, Process};

/// A history may end this long before its daemon did.
const UNWRITTEN_NS: i64 = SECOND;
/// A killed daemon's last promise lets its history convert readings up to this long after its end.
const PROMISED_NS: i64 = 2 * SECOND;

#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its name in the configuration.
    pub host: String,
    /// The kernel's names for its machine.
    pub machines: BTreeSet<String>,
    /// Empty if it is not known.
    pub boot: String,
    pub directory: PathBuf,
    pub history: Option<History>,
    /// None for a daemon that runs outside any job.
    pub noted: Option<Noted>,
    outline: OnceLock<Outline>,
}

/// What `unisono exec` noted of a host.
#[derive(Clone, Debug)]
pub struct Noted {
    /// The same for all hosts of the run.
    pub run: String,
    pub life: Life,
    /// Whether `life` has ended. If not, its end is only when the note was due to be written again.
    pub is_over: bool,
    pub ranks: BTreeMap<u64, Vec<Period>>,
    /// None if they were not noted.
    pub processes: Option<Vec<Process>>,
    pub failure: Option<String>,
}

impl Noted {
    pub fn new(job: &str, notes: &Notes) -> Self {
        let run = notes.run.as_ref();
        let starts = notes.ranks.iter().map(|note| note.began_ns);
        let life = Life {
            from_ns: (starts.chain(run.map(|run| run.began_ns)).min()).unwrap_or(i64::MIN),
            to_ns: run.map(|run| run.ended_ns),
        };
        let ranks = notes.ranks.iter().map(|note| {
            let world_size = note.world_size;
            match note.periods.is_empty() {
                true => (note.rank, vec![Period { life, world_size }]),
                false => (note.rank, note.periods.clone()),
            }
        });
        Self {
            run: run.map_or(job, |run| &run.members.id).into(),
            life,
            is_over: run.is_some_and(|run| run.is_over),
            ranks: ranks.collect(),
            processes: run.map(|run| run.processes.clone()),
            failure: run.and_then(|run| run.failure.clone()),
        }
    }

    /// Each rank that ran at some time of `readings`, with the world's size then.
    pub fn ranks_during(
        &self,
        readings: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = (u64, Option<u64>)> {
        self.ranks.iter().flat_map(move |(&rank, periods)| {
            let during = periods.iter().filter(|period| period.life.meets(readings));
            during.map(move |period| (rank, period.world_size))
        })
    }
}

impl Candidate {
    pub fn new(host: &str, directory: PathBuf, history: Option<History>) -> Self {
        Self {
            host: host.into(),
            machines: BTreeSet::from_iter(history.iter().map(|it| it.machine().into())),
            boot: history.as_ref().map_or("", History::boot).into(),
            directory,
            history,
            noted: None,
            outline: OnceLock::new(),
        }
    }

    pub fn is_on_machine(&self, name: &str) -> bool {
        self.machines.iter().any(|machine| are_alike(machine, name))
    }

    /// Whether both read one system clock.
    pub fn shares_kernel_with(&self, other: &Self) -> bool {
        !self.boot.is_empty()
            && self.boot == other.boot
            && !self.machines.is_disjoint(&other.machines)
    }

    pub fn outline(&self) -> &Outline {
        let outline = || {
            self.history
                .as_ref()
                .map(History::outline)
                .unwrap_or_default()
        };
        self.outline.get_or_init(outline)
    }

    /// Waits a moment if its daemon is about to record `reading_ns`.
    pub fn catch_up(&mut self, clock: Clock, reading_ns: i64) -> anyhow::Result<()> {
        if let Some(history) = &mut self.history
            && history.catch_up(clock, reading_ns)?
        {
            self.outline.take();
        }
        Ok(())
    }

    /// Whether its system clock showed any of `readings` in this run and boot. Its history need
    /// not cover them: a clock with a gap must still keep a file from going to another.
    pub fn was_running(&self, readings: &RangeInclusive<i64>) -> bool {
        let by_history = |beyond_ns| {
            self.outline().system.as_ref().is_none_or(|extent| {
                let to_ns = Some(extent.end().saturating_add(beyond_ns));
                let from_ns = *extent.start();
                Life { from_ns, to_ns }.meets(readings)
            })
        };
        match &self.noted {
            Some(noted) => {
                noted.life.meets(readings) && (noted.is_over || by_history(UNWRITTEN_NS))
            }
            None => by_history(PROMISED_NS),
        }
    }

    /// Those that ran at some time of `readings`.
    pub fn processes(&self, readings: &RangeInclusive<i64>) -> impl Iterator<Item = &Process> {
        let all = self.noted.iter().flat_map(|noted| &noted.processes);
        all.flatten().filter(|process| process.life.meets(readings))
    }

    /// The refusal for a file of this host, if it has no history.
    pub fn no_history(&self) -> String {
        match self.noted.as_ref().and_then(|noted| noted.failure.as_ref()) {
            Some(cause) => format!(
                "its host, {self}, had no clock ({cause}); run the job again, with --require-clock"
            ),
            None => format!("its host, {self}, has no history; add that to --history"),
        }
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} in {}", self.host, self.directory.display())
    }
}
