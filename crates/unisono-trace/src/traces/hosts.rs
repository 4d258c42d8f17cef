//! What the traces and the flags say of whose clocks the traces are on.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::request::{Selection, Subject};
use super::trace::Trace;
use crate::attribution::{Attribution, Catalog, Evidence, Rank};
use crate::formats::{Part, Placed, about};
use crate::history::are_alike;

/// No more ranks are looked for, whatever a trace gives as its `world_size`.
const MOST_RANKS: u64 = 1 << 20;

/// A rank that has no trace.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Missing {
    /// The rank.
    pub rank: u64,
    /// Its host, if `unisono exec` noted that.
    pub host: Option<String>,
}

/// The hosts that the user gave for ranks.
pub fn of_ranks(selection: &Selection) -> Result<HashMap<u64, &str>> {
    let mut hosts = HashMap::new();
    for (subject, host) in &selection.hosts {
        if let Subject::Rank(rank) = subject
            && let Some(other) = hosts.insert(*rank, &**host)
            && !are_alike(other, host)
        {
            bail!("--host puts rank {rank} on both {other} and {host}");
        }
    }
    Ok(hosts)
}

/// Each part of each trace with its clock. `traces` are sorted by rank, and then by time.
pub fn place(
    catalog: &mut Catalog,
    given: &HashMap<u64, &str>,
    traces: &[Trace],
) -> Result<Vec<Vec<Placed>>> {
    let mut clocks = attribute(catalog, given, traces)?.into_iter();
    let place = |trace: &Trace| {
        let both = trace.parts.iter().cloned().zip(&mut clocks);
        both.map(|(part, clock)| {
            let placed = Placed::new(part, clock.run, clock.host, &trace.name, trace.rank);
            Placed {
                clock: Some(clock.index),
                ..placed
            }
        })
        .collect()
    };
    Ok(traces.iter().map(place).collect())
}

fn attribute(
    catalog: &mut Catalog,
    given: &HashMap<u64, &str>,
    traces: &[Trace],
) -> Result<Vec<Attribution>> {
    let stated = traces.iter().flat_map(|it| it.parts[0].rank);
    let least = stated.fold(0, u64::max).saturating_add(1);
    let mut files = Vec::new();
    for of_rank in traces.chunk_by(|one, other| one.rank == other.rank) {
        let replicas = replicas(of_rank);
        for trace in of_rank {
            let (path, file, by_file) = (
                &trace.input.path,
                trace.name.display(),
                trace.input.host.as_deref(),
            );
            let by_rank = trace.rank.and_then(|rank| Some((rank, *given.get(&rank)?)));
            if let (None, Some((rank, _)), Some(both)) = (by_file, by_rank, replicas) {
                let [one, other] = both.map(|it| it.input.path.display());
                let cause = format!(
                    "--host {rank}=NAME is ambiguous, since {one} and {other} are different processes that are both rank {rank}; pass --host {file}=NAME"
                );
                return Err(about(path, cause));
            }
            let (rank, given_host) = (
                trace.rank.filter(|_| replicas.is_none()),
                by_file.or(by_rank.map(|it| it.1)),
            );
            let meant = given_host.map(|_| meant_part(catalog, trace)).transpose()?;
            for (index, part) in trace.parts.iter().enumerate() {
                check_one_host(catalog, part).map_err(|cause| about(path, cause))?;
                files.push(Evidence {
                    path: path.clone(),
                    clock: part.clock,
                    readings: part.extent(),
                    given_host: given_host.filter(|_| meant == Some(index)).map(Into::into),
                    host_flag: match rank {
                        Some(rank) => format!("--host {rank}=NAME"),
                        None => format!("--host {file}=NAME"),
                    },
                    host_name: part.host_name.clone(),
                    rank: rank.map(|number| Rank {
                        number,
                        world_sizes: part.world_size.map_or(least..=u64::MAX, |it| it..=it),
                    }),
                    pids: part.pids.clone(),
                });
            }
        }
    }
    catalog.attribute(&files)
}

/// The part for which `--host` speaks: the only one, or the only one whose host is not known by name.
fn meant_part(catalog: &Catalog, trace: &Trace) -> Result<usize> {
    let is_unknown = |it: &Part| {
        trace.parts.len() == 1 || !it.host_name.as_ref().is_some_and(|it| catalog.knows(it))
    };
    trace.parts.iter().positions(is_unknown).exactly_one().map_err(|_| {
        let cause = format!(
            "it has {} hosts, and --host can name only one that is unknown; leave out the flag, or split the file by `host.name`",
            trace.parts.len()
        );
        about(&trace.input.path, cause)
    })
}

/// Two traces of one rank that may be of different hosts, as those of a server's replicas are.
fn replicas<'a, 'b>(of_rank: &'a [Trace<'b>]) -> Option<[&'a Trace<'b>; 2]> {
    let named =
        || (of_rank.iter()).flat_map(|it| it.parts[0].host_name.as_ref().map(|name| (it, name)));
    let by_name = named().next().and_then(|(first, own)| {
        let (other, _) = named().find(|(_, name)| !are_alike(name, own))?;
        Some([first, other])
    });
    let stated = Vec::from_iter(of_rank.iter().filter(|it| it.parts[0].rank.is_some()));
    let at_once = |both: &[&Trace; 2]| {
        let [one, other] = both.map(|it| &it.parts[0]);
        other.first_ns <= one.last_ns && (one.host_name.is_none() || other.host_name.is_none())
    };
    by_name.or_else(|| stated.windows(2).map(|it| [it[0], it[1]]).find(at_once))
}

/// Ray, for one, writes all hosts into one trace, each as a `pid`.
fn check_one_host(catalog: &Catalog, part: &Part) -> Result<()> {
    let names = &part.process_names;
    let is_host = |name: &&String| name.parse::<IpAddr>().is_ok() || catalog.knows(name);
    let host = names.iter().find(is_host);
    let other = names.iter().find(|&name| Some(name) != host);
    if let Some((host, other)) = host.zip(other) {
        bail!(
            "its `pid`s are hosts, {host:?} and {other:?}, and one clock cannot serve both; split it by `pid`, and pass --host FILE=NAME for each part"
        );
    }
    Ok(())
}

/// The ranks of the lowest rank's job that have no trace. `clock` gives the index of a trace's
/// clock in the catalog.
pub fn missing(
    traces: &[Trace],
    catalog: Option<&Catalog>,
    clock: impl Fn(usize) -> Option<usize>,
) -> Vec<Missing> {
    let present = BTreeSet::from_iter(traces.iter().flat_map(|it| it.rank));
    let Some(first) = traces.iter().position(|it| it.rank.is_some()) else {
        return Vec::new();
    };
    let world_size = traces.iter().flat_map(|it| it.parts[0].world_size).max();
    let hosts = catalog.and_then(|catalog| {
        Some(catalog.ranks_of_run(
            clock(first)?,
            &traces[first].parts[0].readings(),
            world_size,
        ))
    });
    let hosts = hosts.unwrap_or_default();
    let stated = 0..world_size.unwrap_or(0).min(MOST_RANKS);
    let ranks = BTreeSet::from_iter(stated.chain(hosts.keys().copied()));
    let missing = |&rank| Missing {
        rank,
        host: hosts.get(&rank).map(|&host| host.into()),
    };
    ranks.difference(&present).map(missing).collect()
}
