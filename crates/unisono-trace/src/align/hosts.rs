//! What the traces and the flags say of whose clocks the traces are on.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::Path;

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

/// The hosts that the user gave. A file is kept by its name, which no two traces share.
pub fn given(request: &Request) -> Result<HashMap<Subject, &str>> {
    let mut hosts = HashMap::new();
    for (subject, host) in &request.hosts {
        let (subject, shown) = match subject {
            Subject::Rank(rank) => (subject.clone(), format!("rank {rank}")),
            Subject::File(file) => {
                request.check_is_trace(file, "--host")?;
                (by_name(file), file.display().to_string())
            }
        };
        let other = hosts.insert(subject, &**host);
        if let Some(other) = other.filter(|other| !are_alike(other, host)) {
            bail!("--host puts {shown} on both {other} and {host}");
        }
    }
    Ok(hosts)
}

fn by_name(path: &Path) -> Subject {
    Subject::File(path.file_name().unwrap_or_default().into())
}

/// The clock of each trace. `infos` are sorted by rank, and then by time.
pub fn attribute(
    catalog: &mut Catalog,
    given: &HashMap<Subject, &str>,
    infos: &[TraceInfo],
) -> Result<Vec<Attribution>> {
    let stated = infos.iter().filter(|info| info.states_rank);
    let highest_rank = stated.map(|info| info.rank).fold(0, u64::max);
    let mut files = Vec::new();
    for of_rank in infos.chunk_by(|one, other| one.rank == other.rank) {
        let replicas = replicas(of_rank);
        for info in of_rank {
            check_one_host(catalog, info)?;
            let file = info.path.file_name().unwrap_or_default().display();
            let by_file = given.get(&by_name(&info.path));
            let by_rank = given.get(&Subject::Rank(info.rank));
            if let (None, Some(_), Some([one, other])) = (by_file, by_rank, replicas) {
                let (one, other, rank) = (one.path.display(), other.path.display(), info.rank);
                let cause = format!(
                    "--host {rank}=NAME is ambiguous, since {one} and {other} are different processes that are both rank {rank}; pass --host {file}=NAME"
                );
                return Err(about(&info.path, cause));
            }
            let least = highest_rank.saturating_add(1);
            files.push(Evidence {
                path: info.path.clone(),
                readings: info.extent(),
                given_host: by_file.or(by_rank).map(|&host| host.into()),
                host_flag: match replicas {
                    Some(_) => format!("--host {file}=NAME"),
                    None => format!("--host {}=NAME", info.rank),
                },
                host_name: info.host_name.clone(),
                rank: replicas.is_none().then(|| Rank {
                    number: info.rank,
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
            info.path.display()
        );
    }
    Ok(())
}

/// The ranks of the first trace's job that have no trace.
pub fn missing(catalog: &Catalog, first: &Attribution, infos: &[TraceInfo]) -> Vec<Missing> {
    let present = BTreeSet::from_iter(infos.iter().map(|info| info.rank));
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
