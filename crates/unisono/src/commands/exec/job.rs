//! Which job this task belongs to, and where that runs, from the flags and the launcher's variables.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::local::Ranks;
use super::secret;
use crate::commands::init::check_ranges;
use crate::config::hosts::{self, Host};
use crate::config::{self, Config};

/// The first host holds a connection to each of the others, and sends each a list of all.
pub const MOST_HOSTS: usize = 4096;
/// Stands for any free port.
pub const ANY_PORT: u16 = 0;
const LONGEST_LABEL: usize = 64;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Placement {
    /// Hosts as `unisono init` takes them; may be repeated. The first is the preferred root
    /// [default: Slurm's, else this machine]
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
    port: u16,
    /// This host's place among the hosts.
    pub place: usize,
    pub local_tasks: Option<u32>,
    pub all_tasks: Option<u32>,
}

impl Job {
    /// Some of them may have no task.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        hosts::expand(&self.entries, self.port)
    }
}

/// What the program that started this task says of it.
#[derive(Debug, Default)]
struct Launcher {
    label: Option<String>,
    /// Tells apart jobs whose labels are alike.
    origin: Option<String>,
    hosts: Option<String>,
    name: Option<String>,
    rank: Option<u32>,
    local_tasks: Option<u32>,
    all_tasks: Option<u32>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

impl Launcher {
    /// The innermost counts: torchrun may run under mpirun, and mpirun inside Slurm.
    fn detect() -> Self {
        let outer = Self::open_mpi().or_else(Self::slurm);
        if variable("TORCHELASTIC_RUN_ID").is_some() {
            return Self::torchrun(outer.unwrap_or_default());
        }
        outer.unwrap_or_else(|| Self {
            rank: number("RANK"),
            ..Self::default()
        })
    }

    /// A batch script has a job but no step, and runs on one host.
    fn slurm() -> Option<Self> {
        let (job, step) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
        let local_tasks = variable("SLURM_STEP_TASKS_PER_NODE")
            .zip(number("SLURM_NODEID"))
            .and_then(|(counts, node)| tasks_on_node(&counts, node));
        Some(Self {
            label: Some(format!("slurm-{job}.{step}")),
            origin: None,
            hosts: Some(variable("SLURM_STEP_NODELIST")?),
            name: variable("SLURMD_NODENAME"),
            rank: number("SLURM_PROCID"),
            local_tasks,
            all_tasks: number("SLURM_STEP_NUM_TASKS"),
        })
    }

    fn open_mpi() -> Option<Self> {
        Some(Self {
            rank: Some(number("OMPI_COMM_WORLD_RANK")?),
            label: variable("PMIX_NAMESPACE").map(|job| format!("mpi-{job}")),
            // Open MPI 4 makes its job numbers from a hash of 16 bits.
            origin: variable("OMPI_MCA_orte_hnp_uri"),
            // Slurm's step, and the host's name in it, are those of Open MPI's own daemons.
            hosts: variable("SLURM_JOB_NODELIST"),
            name: None,
            local_tasks: number("OMPI_COMM_WORLD_LOCAL_SIZE"),
            all_tasks: number("OMPI_COMM_WORLD_SIZE"),
        })
    }

    fn torchrun(outer: Self) -> Self {
        let master = || Some(variable("MASTER_ADDR")? + "-" + &variable("MASTER_PORT")?);
        Self {
            label: outer
                .label
                .or_else(|| Some(format!("torchrun-{}", master()?))),
            rank: number("RANK"),
            local_tasks: number("LOCAL_WORLD_SIZE"),
            all_tasks: number("WORLD_SIZE"),
            ..outer
        }
    }
}

/// Reads Slurm's counts, such as `2(x3),1`.
fn tasks_on_node(counts: &str, node: u32) -> Option<u32> {
    let mut before = node;
    for run in counts.split(',') {
        let (count, nodes) = run.split_once("(x").unwrap_or((run, "1"));
        match before.checked_sub(nodes.trim_end_matches(')').parse().ok()?) {
            Some(rest) => before = rest,
            None => return count.parse().ok(),
        }
    }
    None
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
    let mend = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '.' => character,
        _ => '_',
    };
    text.chars().take(LONGEST_LABEL).map(mend).collect()
}

impl Placement {
    /// The job, and the ranks that this task stands for, if they are known.
    pub fn resolve(&self, state_dir: &Path) -> Result<(Job, Ranks)> {
        let launcher = Launcher::detect();
        let name = self.name.clone().or(launcher.name.clone());
        let name = name.unwrap_or_else(config::host_name);
        let entries = self.entries(&launcher, &name)?;
        check_ranges(&entries)?;
        let port = self.port.unwrap_or(ANY_PORT);
        let hosts = hosts::expand(&entries, port)?;
        ensure!(
            hosts.len() <= MOST_HOSTS,
            "a job has at most {MOST_HOSTS} hosts; start `unisono run` on more, and pass its --run-dir"
        );
        let place = place_of(&name, &hosts)?;

        let rank = self.rank.or(launcher.rank);
        let mut id = blake3::Hasher::new();
        let label = self.job.as_ref().or(launcher.label.as_ref());
        match label {
            Some(label) => id.update(label.as_bytes()),
            // Nothing says that this task has company, so it is a job by itself.
            None if hosts.len() == 1 && rank.is_none() => id.update(&secret::random()?),
            None => id.update(std::path::absolute(state_dir)?.as_os_str().as_bytes()),
        };
        let names = hosts.iter().map(|host| host.name.to_lowercase()).join(" ");
        id.update(format!("\n{}\n{names}", launcher.origin.unwrap_or_default()).as_bytes());

        let count = u64::from(self.ranks_per_task);
        let first = rank
            .or((hosts.len() == 1).then_some(0))
            .map(|rank| u64::from(rank) * count);
        let job = Job {
            label: label.map_or("job".into(), |label| file_name(label)),
            id: id.finalize().into(),
            entries,
            port,
            place,
            local_tasks: launcher.local_tasks,
            all_tasks: launcher.all_tasks,
        };
        let tasks = launcher.all_tasks.filter(|_| self.rank.is_none());
        let ranks = Ranks {
            numbers: first.map_or(0..0, |first| first..first + count).collect(),
            world_size: tasks.map(|tasks| u64::from(tasks) * count),
        };
        Ok((job, ranks))
    }

    fn entries(&self, launcher: &Launcher, name: &str) -> Result<Vec<String>> {
        // A job on one host needs no list, and no name that resolves.
        let alone = || vec![format!("{name}=127.0.0.1")];
        if launcher.all_tasks.is_some() && launcher.all_tasks == launcher.local_tasks {
            return Ok(alone());
        }
        let mut entries = self.hosts.clone();
        if let Some(path) = &self.hostfile {
            let text = config::read_text(path).context("cannot read the host file")?;
            entries.extend(hosts::entries_of_file(&text));
            ensure!(!entries.is_empty(), "{} names no host", path.display());
        }
        match (entries.is_empty(), &launcher.hosts, launcher.all_tasks) {
            (false, ..) => Ok(entries),
            (true, Some(list), _) => Ok(vec![list.clone()]),
            (true, None, None) => Ok(alone()),
            (true, None, Some(_)) => {
                bail!(
                    "the launcher does not say which hosts the job has; pass --hostfile or --hosts"
                )
            }
        }
    }
}

/// Finds a host by the rules that a daemon finds itself by.
fn place_of(name: &str, hosts: &[Host]) -> Result<usize> {
    let names = toml::Value::from(Vec::from_iter(hosts.iter().map(|host| &*host.name)));
    let version = config::VERSION;
    let text = format!("version = {version}\ncluster = 'job'\nkey_file = ''\nhosts = {names}");
    Config::parse_without_key(&text)?.place_of(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_counts_are_read_by_node() {
        let counts = [0, 2, 3, 4, 5, 6].map(|node| tasks_on_node("2(x3),1,8(x2)", node));
        assert_eq!(counts, [Some(2), Some(2), Some(1), Some(8), Some(8), None]);
        assert_eq!(tasks_on_node("2(x", 0), None);
    }
}
