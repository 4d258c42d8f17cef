//! Which job this task belongs to, and where that runs, from the flags and the launcher's variables.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use unisono_api::config;
use unisono_api::config::hostlist::check_ranges;
use unisono_api::config::hosts::{self, Host};

use crate::launcher::{Launcher, master};
use crate::secret;

/// The first host holds a connection to each of the others, and sends each a list of all.
pub const MOST_HOSTS: usize = 4096;
/// Stands for any free port.
pub const ANY_PORT: u16 = 0;
const LONGEST_LABEL: usize = 64;

/// The flags that say which job a task belongs to, and where that runs.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Placement {
    /// Hosts as `unisono init` takes them; may be repeated. The first is the preferred root
    /// [default: the launcher's or the scheduler's, else this machine]
    #[arg(long, value_name = "HOSTS", value_parser = parse_hosts)]
    hosts: Vec<String>,
    /// A file of hosts, such as the one that mpirun was given
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// This host's name among them [default: Slurm's name for it, else the machine's name]
    #[arg(long)]
    name: Option<String>,
    /// A name that this job has on every host, and no other running job has [default: the launcher's]
    #[arg(long, value_name = "NAME", value_parser = parse_label)]
    job: Option<String>,
    /// The UDP and TCP port of hosts that give none, as for a firewall [default: free ones]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// This task's number in the job [default: the launcher's]
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// For a command that starts N ranks itself, and puts no RANK and LOCAL_RANK in their environment
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1024))]
    ranks_per_task: u32,
}

/// A job, as one of its hosts sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// For people, and fit for a file name.
    pub label: String,
    /// The same on all of the job's hosts, and unlike that of any other running job.
    pub id: [u8; 32],
    entries: Vec<String>,
    /// That of hosts that give none.
    pub port: u16,
    /// This host's place among the hosts. It has none if only the first is known, and is another.
    pub place: Option<usize>,
    /// Whether the hosts are all known beforehand.
    pub is_listed: bool,
    /// How many hosts may come.
    pub count: usize,
    /// The task's number, if nothing says which tasks share a host. Each then counts as a host.
    pub seat: Option<u32>,
    /// This host's name.
    pub host: String,
    pub local_tasks: Option<u32>,
    pub all_tasks: Option<u32>,
    /// Why its hosts are not known. It then has no clock, and is noted all the same.
    pub refusal: Option<String>,
}

impl Job {
    /// All of them, or only the first. Some may have no task.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        hosts::expand(&self.entries, self.port)
    }
}

/// What a task knows of itself before its command starts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// The kernel's name for the machine, which in a container is the container's.
    pub machine: String,
    /// Those that follow from the launcher's numbering of tasks, and how many that makes in all.
    pub ranks: BTreeSet<u64>,
    pub world_size: Option<u64>,
}

fn parse_hosts(entry: &str) -> Result<String, String> {
    let entries = [hosts::tidy(entry)];
    check_ranges(&entries)
        .and_then(|()| hosts::expand(&entries, ANY_PORT))
        .map_err(|error| format!("{error:#}"))?;
    Ok(entries.concat())
}

fn parse_label(text: &str) -> Result<String, String> {
    if text.starts_with(|first: char| first.is_ascii_alphanumeric()) && file_name(text) == text {
        return Ok(text.into());
    }
    Err(format!(
        "use up to {LONGEST_LABEL} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
    ))
}

fn file_name(text: &str) -> String {
    let fix = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '.' => character,
        _ => '_',
    };
    text.chars().take(LONGEST_LABEL).map(fix).collect()
}

impl Placement {
    /// The job, and this task's part in it.
    pub(crate) fn resolve(&self, state_dir: &Path) -> Result<(Job, Identity)> {
        let mut launcher = Launcher::detect();
        let name = self.name.clone().or(launcher.name.clone());
        let name = name.unwrap_or_else(config::host_name);
        let port = self.port.unwrap_or(ANY_PORT);
        let placed =
            config::host_entries(&self.hosts, self.hostfile.as_deref()).and_then(|listed| {
                if self.outnumbers(&listed, &launcher)? {
                    launcher = std::mem::take(&mut launcher).widened();
                }
                place(listed, &launcher, &name, port)
            });
        let refusal = placed.as_ref().err().map(|error| format!("{error:#}"));
        let placed = placed.unwrap_or_default();
        let is_alone = placed.count == 1;

        let rank = self.rank.or(launcher.rank);
        let mut id = blake3::Hasher::new();
        let by_master = master().filter(|_| placed.names.is_none());
        let by_master = by_master.map(|(host, port)| format!("job-{host}-{port}"));
        let label = self.job.clone().or(launcher.label).or(by_master);
        match &label {
            // A random id keeps other tasks from joining a job that has been refused.
            _ if refusal.is_some() => id.update(&secret::random()?),
            Some(label) => id.update(label.as_bytes()),
            // With one host and no rank, this task is a job by itself.
            None if is_alone && rank.is_none() => id.update(&secret::random()?),
            None => id.update(std::path::absolute(state_dir)?.as_os_str().as_bytes()),
        };
        let is_listed = placed.names.is_some();
        let has_seat = !is_listed && launcher.local_tasks.is_none();
        let names = placed.names.unwrap_or_default();
        id.update(format!("\n{}\n{names}", launcher.origin.unwrap_or_default()).as_bytes());

        let count = u64::from(self.ranks_per_task);
        let first = rank
            .or(is_alone.then_some(0))
            .map(|rank| u64::from(rank) * count);
        let unlisted = || file_name(name.trim_start_matches('.'));
        let job = Job {
            label: label.map_or("job".into(), |label| file_name(&label)),
            id: id.finalize().into(),
            entries: placed.entries,
            port,
            place: placed.place,
            is_listed,
            count: placed.count,
            seat: launcher.rank.filter(|_| has_seat),
            host: placed.host.unwrap_or_else(unlisted),
            local_tasks: launcher.local_tasks.filter(|_| refusal.is_none()),
            all_tasks: launcher.all_tasks,
            refusal,
        };
        // A task that is rank 0 only by default is the only task of its job.
        let tasks = (launcher.all_tasks.filter(|_| self.rank.is_none()))
            .or((rank.is_none() && is_alone).then_some(1));
        let identity = Identity {
            machine: config::host_name(),
            ranks: first.map_or(0..0, |first| first..first + count).collect(),
            world_size: tasks.map(|tasks| u64::from(tasks) * count),
        };
        Ok((job, identity))
    }

    /// Whether the flags make the job larger than what this launcher started, as where each host
    /// has a Slurm step of its own. Otherwise the hosts that have no task are idle.
    fn outnumbers(&self, listed: &[String], launcher: &Launcher) -> Result<bool> {
        let (is_named, count) = (self.job.is_some(), expand(listed, ANY_PORT)?.len());
        if launcher.is_local() {
            let is_mpiruns_file = self.hosts.is_empty() && launcher.allocation.is_none();
            return Ok(count > 1 && (is_named || !is_mpiruns_file));
        }
        let own = launcher.hosts.clone().filter(|_| is_named);
        Ok(own.is_some_and(|own| expand(&[own], ANY_PORT).is_ok_and(|own| own.len() < count)))
    }
}

/// The hosts of a job, and this one among them.
#[derive(Default)]
struct Placed {
    entries: Vec<String>,
    /// Those of all hosts, if they are known.
    names: Option<String>,
    count: usize,
    place: Option<usize>,
    host: Option<String>,
}

fn place(listed: Vec<String>, launcher: &Launcher, name: &str, port: u16) -> Result<Placed> {
    // A job on one host uses loopback, so its name need not resolve.
    let alone = vec![format!("{name}=127.0.0.1")];
    let entries = match (&launcher.hosts, &launcher.first) {
        _ if launcher.is_local() => alone,
        _ if !listed.is_empty() => listed,
        (Some(list), _) => vec![list.clone()],
        (None, Some(first)) => {
            let entries = vec![first.entry.clone()];
            let hosts = expand(&entries, port).context("the job's first host, in MASTER_ADDR or the scheduler's list, is wrong; mend that, or pass --hosts")?;
            let is_first =
                first.is_here || hosts::place_of(name, &hosts[..1]).is_some() || is_here(&hosts[0]);
            return Ok(Placed {
                entries,
                count: first.count.unwrap_or(MOST_HOSTS).min(MOST_HOSTS),
                place: is_first.then_some(0),
                ..Placed::default()
            });
        }
        _ if launcher.may_be_local => alone,
        _ => bail!("the launcher does not say which hosts the job has; pass --hostfile or --hosts"),
    };
    let hosts = expand(&entries, port)?;
    if let Some(twice) = hosts.iter().duplicates_by(|it| it.id()).next() {
        bail!(
            "host {:?} is listed twice; give every host its own name",
            twice.name
        );
    }
    let place = hosts::place_of(name, &hosts).with_context(|| {
        let names = hosts::names(&hosts);
        format!("no host is called {name:?}; add it to the job's hosts, or pass --name with one of: {names}")
    })?;
    Ok(Placed {
        entries,
        names: Some(hosts.iter().map(|host| host.name.to_lowercase()).join(" ")),
        count: hosts.len(),
        place: Some(place),
        host: Some(hosts[place].name.clone()),
    })
}

/// Whether a name stands for this machine, and for no other.
fn is_here(host: &Host) -> bool {
    let mut addresses = host.address.look_up().unwrap_or_default();
    addresses.retain(|it| !it.ip().is_loopback());
    !addresses.is_empty() && addresses.iter().all(|it| hosts::is_own(it.ip()))
}

fn expand(entries: &[String], port: u16) -> Result<Vec<Host>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    check_ranges(entries)?;
    let hosts = hosts::expand(entries, port)?;
    ensure!(
        hosts.len() <= MOST_HOSTS,
        "a job has at most {MOST_HOSTS} hosts; start `unisono run` on more, and pass its --run-dir"
    );
    Ok(hosts)
}
