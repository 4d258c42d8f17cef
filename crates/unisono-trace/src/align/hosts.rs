//! What the traces and the flags say of whose clocks the traces are on.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use anyhow::{Result, bail};

use super::error::about;
use super::{Request, Subject, TraceInfo};
use crate::attribution::{Attribution, Catalog, Evidence, Rank};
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
pub fn of_ranks(request: &Request) -> Result<HashMap<u64, &str>> {
    let mut hosts = HashMap::new();
    for (subject, host) in &request.hosts {
        if let Subject::Rank(rank) = subject
            && let Some(other) = hosts.insert(*rank, &**host)
            && !are_alike(other, host)
        {
            bail!("--host puts rank {rank} on both {other} and {host}");
        }
    }
    Ok(hosts)
}

/// The clock of each trace. `infos` are sorted by rank, and then by time.
pub fn attribute(
    catalog: &mut Catalog,
    given: &HashMap<u64, &str>,
    infos: &[TraceInfo],
) -> Result<Vec<Attribution>> {
    let stated = infos.iter().filter(|info| info.states_rank);
    let highest_rank = stated.flat_map(|info| info.rank).fold(0, u64::max);
    let mut files = Vec::new();
    for of_rank in infos.chunk_by(|one, other| one.rank == other.rank) {
        let replicas = replicas(of_rank);
        for info in of_rank {
            check_one_host(catalog, info)?;
            let (file, by_file) = (info.name.display(), info.input.host.as_deref());
            let by_rank = info.rank.and_then(|rank| Some((rank, *given.get(&rank)?)));
            if let (None, Some((rank, _)), Some(both)) = (by_file, by_rank, replicas) {
                let [one, other] = both.map(|it| it.input.path.display());
                let cause = format!(
                    "--host {rank}=NAME is ambiguous, since {one} and {other} are different processes that are both rank {rank}; pass --host {file}=NAME"
                );
                return Err(about(&info.input.path, cause));
            }
            let least = highest_rank.saturating_add(1);
            let rank = info.rank.filter(|_| replicas.is_none());
            files.push(Evidence {
                path: info.input.path.clone(),
                clock: info.clock,
                readings: info.extent(),
                given_host: by_file.or(by_rank.map(|it| it.1)).map(Into::into),
                host_flag: match rank {
                    Some(rank) => format!("--host {rank}=NAME"),
                    None => format!("--host {file}=NAME"),
                },
                host_name: info.host_name.clone(),
                rank: rank.map(|number| Rank {
                    number,
                    world_sizes: info.world_size.map_or(least..=u64::MAX, |it| it..=it),
                }),
                pids: info.pids.clone(),
            });
        }
    }
    catalog.attribute(&files)
}

/// Two traces of one rank that may be of different hosts, as those of a server's replicas are.
fn replicas(of_rank: &[TraceInfo]) -> Option<[&TraceInfo; 2]> {
    let named = || (of_rank.iter()).flat_map(|it| it.host_name.as_ref().map(|name| (it, name)));
    let by_name = named().next().and_then(|(first, own)| {
        let (other, _) = named().find(|(_, name)| !are_alike(name, own))?;
        Some([first, other])
    });
    let stated = Vec::from_iter(of_rank.iter().filter(|it| it.states_rank));
    let at_once = |[one, other]: &[&TraceInfo; 2]| {
        other.first_ns <= one.last_ns && (one.host_name.is_none() || other.host_name.is_none())
    };
    by_name.or_else(|| stated.windows(2).map(|it| [it[0], it[1]]).find(at_once))
}

/// Ray, for one, writes all hosts into one trace, each as a `pid`.
fn check_one_host(catalog: &Catalog, info: &TraceInfo) -> Result<()> {
    let names = &info.process_names;
    let is_host = |name: &&String| name.parse::<IpAddr>().is_ok() || catalog.knows(name);
    let host = names.iter().find(is_host);
    let other = names.iter().find(|&name| Some(name) != host);
    if let Some((host, other)) = host.zip(other) {
        bail!(
            "{}: its `pid`s are hosts, {host:?} and {other:?}, and one clock cannot serve both; split it by `pid`, and pass --host FILE=NAME for each part",
            info.input.path.display()
        );
    }
    Ok(())
}

/// The ranks of the first trace's job that have no trace.
pub fn missing(catalog: &Catalog, first: &Attribution, infos: &[TraceInfo]) -> Vec<Missing> {
    let present = BTreeSet::from_iter(infos.iter().flat_map(|info| info.rank));
    if present.is_empty() {
        return Vec::new();
    }
    let world_size = infos.iter().flat_map(|info| info.world_size).max();
    let hosts = catalog.ranks_of_run(first, &infos[0].extent(), world_size);
    let stated = 0..world_size.unwrap_or(0).min(MOST_RANKS);
    let ranks = BTreeSet::from_iter(stated.chain(hosts.keys().copied()));
    let missing = |&rank| Missing {
        rank,
        host: hosts.get(&rank).map(|&host| host.into()),
    };
    ranks.difference(&present).map(missing).collect()
}
