//! A job's traces, on one time axis.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use unisono_core::time::{MILLISECOND, SECOND};

use super::findings::Link;
use super::periods::Periods;
use crate::attribution::Catalog;
use crate::collectives::{Call, Matching, ranks};
use crate::formats::{Hints, Placed};
use crate::history::{Direction, Directions, loss};
use crate::progress::Progress;
use crate::traces::inputs::Input;
use crate::traces::{self, Missing, Read, Selection, Skipped, Trace};

/// A link's usual delay is looked for this far before and after the slow steps.
const AROUND_NS: i64 = 60 * SECOND;
/// No clock's bound is taken to be wider, so that sums cannot overflow.
const WIDEST_NS: i64 = 1 << 50;

pub struct Job<'a> {
    pub traces: Vec<Trace<'a>>,
    pub skipped: Vec<Skipped>,
    pub missing: Vec<Missing>,
    pub matching: Matching,
    /// Those of the traces, where they are known.
    pub hosts: Vec<Option<String>>,
    /// None if the traces are only said to be on one axis.
    pub timeline: Option<u64>,
    /// The clock of each trace, unless they are on one axis as they are.
    placed: Vec<Vec<Placed>>,
    catalog: Option<Catalog<'a>>,
}

impl<'a> Job<'a> {
    pub fn read(
        inputs: &'a [Input],
        selection: &Selection,
        progress: Progress<'a>,
    ) -> Result<Self> {
        let given = traces::of_ranks(selection)?;
        let hints = Hints {
            wants_activity: true,
            may_be_aligned: true,
            ..Hints::default()
        };
        let Read {
            mut traces,
            skipped,
            mut catalog,
        } = traces::read_all(inputs, selection, hints, progress)?;
        let marked = marked_timeline(&traces)?;
        let placed = match &mut catalog {
            Some(catalog) if marked.is_none() => traces::place(catalog, &given, &traces)?,
            _ => Vec::new(),
        };
        let mut ranks = ranks(&mut traces, |at, ns| {
            placed.get(at).map_or(ns, |it| it[0].moved(ns))
        })?;
        let bound_ns = |at: usize| match (placed.get(at), &traces[at].parts[0]) {
            (Some(placed), _) => placed[0].aligned.bound_ns,
            (None, part) => part.mark.as_ref().map_or(0, |it| it.bound_ns),
        };
        for rank in &mut ranks {
            rank.bound_ns = rank
                .sources
                .iter()
                .map(|it| bound_ns(it.trace))
                .fold(0, i64::max)
                .min(WIDEST_NS);
        }
        let hosts = Vec::from_iter(
            traces
                .iter()
                .enumerate()
                .map(|(at, it)| host(it, placed.get(at), &given)),
        );
        let clock = |at: usize| match placed.get(at) {
            Some(placed) => placed[0].clock,
            None => catalog.as_ref()?.clock_of_rank(
                hosts[at].as_ref()?,
                traces[at].rank?,
                &traces[at].parts[0].readings(),
            ),
        };
        let missing = traces::missing(&traces, catalog.as_ref(), clock);
        let timeline = marked.or(placed.first().map(|it| it[0].run.timeline()));
        let advice = match timeline {
            Some(_) => "pass the traces of one job, and check their hosts",
            None => "pass --history, or run `unisono align --by-collectives` first",
        };
        let matching = Matching::new(ranks, advice)?;
        if let Some(rank) = timeline
            .is_none()
            .then(|| whole_steps_off(&matching))
            .flatten()
        {
            bail!(
                "the collectives of rank {rank} meet those of other steps on other ranks, so the traces are not on one time axis; {advice}"
            );
        }
        if matching.collectives.is_empty() && missing.is_empty() {
            ensure!(
                matching.ranks.len() > 1,
                "one rank has nobody to wait for; pass the traces of all"
            );
            bail!("no collective is in the traces of all its ranks at one time; {advice}");
        }
        Ok(Self {
            traces,
            skipped,
            missing,
            matching,
            hosts,
            timeline,
            placed,
            catalog,
        })
    }

    /// Puts a time of the trace with this index on the job's axis.
    #[inline]
    pub fn moved(&self, trace: usize, ns: i64) -> i64 {
        self.placed.get(trace).map_or(ns, |it| it[0].moved(ns))
    }

    /// The links of the job's hosts in some periods, the worst first.
    pub fn links(&self, during: &Periods) -> Result<Vec<Link>> {
        let Some((from_ns, to_ns)) = during.iter().flatten().minmax().into_option() else {
            return Ok(Vec::new());
        };
        let missing = self.missing.iter().map(|it| &it.host);
        let hosts =
            HashSet::<&str>::from_iter(self.hosts.iter().chain(missing).flatten().map(|it| &**it));
        let (mut directions, around) = (
            Directions::default(),
            from_ns - AROUND_NS..=to_ns + AROUND_NS,
        );
        let histories = self.catalog.iter().flat_map(Catalog::histories);
        for history in histories.filter(|it| hosts.contains(it.host())) {
            for period in history
                .links(around.clone())
                .filter_ok(|it| Some(it.timeline) == self.timeline)
            {
                let period = period?;
                directions.add(
                    history.host(),
                    &period,
                    during.within([period.from_ns, period.to_ns]),
                );
            }
        }
        let link = |(it, slow): (Direction, bool)| Link {
            slow,
            p50_ns: it.traffic.delays_ns.map(|it| it[1]),
            p99_ns: it.traffic.delays_ns.map(|_| it.typical_tail_ns()),
            usual_ns: it.traffic.delays_ns.map(|_| it.usual_ns),
            loss: loss(&it.traffic),
            from: it.from,
            to: it.to,
            rail: it.rail,
        };
        Ok(directions
            .judged(Direction::typical_tail_ns)
            .into_iter()
            .map(link)
            .collect())
    }
}

/// Long collectives overlap even if a clock is wrong by whole steps. Then their steps differ, and so do their ends.
fn whole_steps_off(matching: &Matching) -> Option<u64> {
    let is_off = |&at: &usize| {
        let differs = |call: Call| {
            let all = &matching.collectives[call.collective?];
            let steps = [(at, call.start_ns), (all.last_rank, all.last_start_ns)]
                .map(|(rank, ns)| matching.ranks[rank].step_at(ns));
            let lag_ns = all.last_end_ns - all.first_end_ns;
            (all.last_rank != at).then_some(
                steps[0]?.number != steps[1]?.number
                    && lag_ns > (MILLISECOND / 2).max((call.end_ns - all.last_start_ns) / 10),
            )
        };
        let votes = matching.calls(at).filter_map(differs).counts();
        votes.get(&true) > votes.get(&false)
    };
    (0..matching.ranks.len())
        .find(is_off)
        .map(|at| matching.ranks[at].number)
}

fn host(trace: &Trace, placed: Option<&Vec<Placed>>, given: &HashMap<u64, &str>) -> Option<String> {
    let part = &trace.parts[0];
    let names = [
        placed.map(|it| &*it[0].aligned.host),
        trace.input.host.as_deref(),
        trace.rank.and_then(|it| given.get(&it).copied()),
        part.mark.as_ref().map(|it| &*it.host),
        part.host_name.as_deref(),
    ];
    names
        .into_iter()
        .flatten()
        .find(|it| !it.is_empty())
        .map(Into::into)
}

/// That of traces which `align` wrote.
fn marked_timeline(traces: &[Trace]) -> Result<Option<u64>> {
    let timeline = |it: &Trace| it.parts[0].mark.as_ref().map(|it| it.timeline);
    let first = timeline(&traces[0]);
    let Some(other) = traces.iter().find(|it| timeline(it) != first) else {
        return Ok(first);
    };
    let [one, other] = [&traces[0], other].map(|it| (it.input.path.display(), timeline(it)));
    match one.1.and(other.1) {
        Some(_) => bail!(
            "{} and {} were aligned to different timelines; align all traces together",
            one.0,
            other.0
        ),
        None => bail!(
            "only one of {} and {} is aligned; pass either the originals or the aligned traces",
            one.0,
            other.0
        ),
    }
}
