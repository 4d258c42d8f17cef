//! What the launcher's environment variables say about this task.

use std::fs;
use std::net::IpAddr;

use crate::scheduler::Allocation;
use crate::variables::{number, variable};

/// Shells and containers may stand between a launcher and its task.
const MOST_ANCESTORS: usize = 8;

#[derive(Debug, Default)]
pub struct Launcher {
    pub label: Option<String>,
    /// Tells apart jobs whose labels are alike.
    pub origin: Option<String>,
    /// The label of the scheduler's whole job, if that may start a launcher on each host.
    pub allocation: Option<String>,
    pub hosts: Option<String>,
    /// Where there are no `hosts`, it may still name one at which the others can meet.
    pub first: Option<First>,
    pub name: Option<String>,
    pub rank: Option<u32>,
    pub local_tasks: Option<u32>,
    pub all_tasks: Option<u32>,
    /// Whether the job is on this host alone, unless the flags name others.
    pub may_be_local: bool,
}

/// The host of the first task.
#[derive(Debug, Default)]
pub struct First {
    /// As in a host file.
    pub entry: String,
    /// Whether this task's numbers show that it is there.
    pub is_here: bool,
    /// How many hosts there are, at most.
    pub count: Option<usize>,
}

impl Launcher {
    /// The innermost counts: torchrun may run under mpirun, and mpirun inside Slurm.
    pub fn detect() -> Self {
        let mpi = || Self::open_mpi().or_else(Self::hydra);
        let outer = mpi().or_else(Self::slurm).or_else(Self::scheduler);
        if variable("TORCHELASTIC_RUN_ID").is_some() {
            return Self::torchrun(outer.unwrap_or_default());
        }
        outer.unwrap_or_else(Self::pytorch)
    }

    /// Whether it says that all of its tasks are on this host.
    pub fn is_local(&self) -> bool {
        self.all_tasks.is_some() && self.all_tasks == self.local_tasks
    }

    /// Keeps what still holds if the job has more hosts than this launcher started tasks on.
    pub fn widened(self) -> Self {
        Self {
            label: self.allocation,
            name: self.name,
            local_tasks: self.local_tasks,
            ..Self::default()
        }
    }

    /// A batch script has a job but no step, and runs on one host.
    fn slurm() -> Option<Self> {
        let (job, step) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
        let local_tasks = variable("SLURM_STEP_TASKS_PER_NODE")
            .zip(number("SLURM_NODEID"))
            .and_then(|(counts, node)| tasks_on_node(&counts, node));
        Some(Self {
            label: Some(format!("slurm-{job}.{step}")),
            allocation: Some(format!("slurm-{job}")),
            hosts: Some(variable("SLURM_STEP_NODELIST")?),
            name: variable("SLURMD_NODENAME"),
            rank: number("SLURM_PROCID"),
            local_tasks,
            all_tasks: number("SLURM_STEP_NUM_TASKS"),
            ..Self::default()
        })
    }

    /// A task that the scheduler started on each host, or on each slot.
    fn scheduler() -> Option<Self> {
        let allocation = Allocation::detect().filter(|it| it.is_task)?;
        Some(Self {
            allocation: allocation.label.clone(),
            may_be_local: false,
            ..Self::pytorch().within(allocation, None)
        })
    }

    /// `head` is the host of the launcher itself, which a scheduler starts on the job's first.
    fn within(self, allocation: Allocation, head: Option<String>) -> Self {
        let count = Some(allocation.hosts.len()).filter(|&it| it > 0);
        let head = head.filter(|_| allocation.label.is_some());
        let first = allocation.hosts.into_iter().next().or(head);
        Self {
            first: first
                .map(|entry| First {
                    entry,
                    is_here: false,
                    count,
                })
                .or(self.first),
            label: self.label.or(allocation.label),
            ..self
        }
    }

    fn open_mpi() -> Option<Self> {
        // Open MPI 4 makes its job numbers from a hash of 16 bits.
        let origin = variable("OMPI_MCA_orte_hnp_uri");
        let head = origin.as_ref().and_then(|uri| {
            let mut addresses = uri.split_once("tcp://")?.1.split([',', ':']);
            addresses.find(|it| !is_loopback(it)).map(Into::into)
        });
        let launcher = Self {
            rank: Some(number("OMPI_COMM_WORLD_RANK")?),
            label: variable("PMIX_NAMESPACE").map(|job| format!("mpi-{job}")),
            origin,
            // Slurm's step, and the host's name in it, are those of Open MPI's own daemons.
            hosts: variable("SLURM_JOB_NODELIST"),
            local_tasks: number("OMPI_COMM_WORLD_LOCAL_SIZE"),
            all_tasks: number("OMPI_COMM_WORLD_SIZE"),
            ..Self::default()
        };
        Some(launcher.within(Allocation::detect().unwrap_or_default(), head))
    }

    /// The launcher of MPICH and Intel MPI, or Cray's PALS. Slurm sets `PMI_RANK` too, but not the local count.
    fn hydra() -> Option<Self> {
        let rank = number("PMI_RANK").or(number("PALS_RANKID"))?;
        let local_tasks = number("MPI_LOCALNRANKS").or(number("PALS_LOCAL_SIZE"))?;
        let control = control_port();
        let head = control
            .as_ref()
            .and_then(|it| Some(it.rsplit_once(':')?.0.into()));
        let launcher = Self {
            rank: Some(rank),
            local_tasks: Some(local_tasks),
            all_tasks: number("PMI_SIZE"),
            label: Self::slurm().and_then(|step| step.label),
            origin: (variable("I_MPI_HYDRA_UUID").or(variable("PALS_APID"))).or(control),
            hosts: variable("SLURM_JOB_NODELIST"),
            ..Self::default()
        };
        Some(launcher.within(Allocation::detect().unwrap_or_default(), head))
    }

    fn torchrun(outer: Self) -> Self {
        let label = master().map(|(host, port)| format!("torchrun-{host}-{port}"));
        let master = variable("MASTER_ADDR").filter(|it| !is_loopback(it));
        Self {
            label: outer.label.or(label),
            first: master
                .map(|entry| First {
                    entry,
                    is_here: number("GROUP_RANK") == Some(0),
                    count: None,
                })
                .or(outer.first),
            rank: number("RANK"),
            local_tasks: number("LOCAL_WORLD_SIZE"),
            all_tasks: number("WORLD_SIZE"),
            ..outer
        }
    }

    /// PyTorch's variables, as a script or an operator of Kubernetes sets them.
    fn pytorch() -> Self {
        let place = first_number(&["PET_NODE_RANK", "NODE_RANK", "JOB_COMPLETION_INDEX"]);
        let (hosts, world) = (torchruns_hosts(), number("WORLD_SIZE"));
        // A task that will start torchrun is the only one on its host.
        let starts_torchrun = hosts.and(place).is_some() && number("LOCAL_RANK").is_none();
        let (rank, all_tasks) = match first_number(&["RANK", "JOB_COMPLETION_INDEX"]) {
            _ if starts_torchrun => (place, hosts),
            Some(rank) => (Some(rank), world),
            None => (None, None),
        };
        // Where only the hosts are numbered, there are no more of them than processes.
        let most_hosts = all_tasks.or(hosts).or(place.and(world));
        let master = master().map(|it| it.0);
        let is_local =
            most_hosts.is_none_or(|it| it == 1) || master.as_deref().is_some_and(is_loopback);
        Self {
            first: master.filter(|_| !is_local).map(|entry| First {
                entry,
                is_here: rank.or(place) == Some(0),
                count: most_hosts.map(|it| it as usize),
            }),
            rank,
            all_tasks,
            may_be_local: is_local,
            ..Self::default()
        }
    }
}

fn first_number(names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| number(name))
}

/// How many hosts torchrun is to wait for. An elastic job gives the least and the most, and the most counts.
fn torchruns_hosts() -> Option<u32> {
    let hosts = variable("PET_NNODES").or(variable("NNODES"))?;
    hosts.rsplit(':').next()?.parse().ok()
}

/// The host and the port at which PyTorch's processes meet, which no two running jobs share.
pub fn master() -> Option<(String, String)> {
    let either = |name: &str| variable(name).or(variable(&format!("PET_{name}")));
    let endpoint = either("RDZV_ENDPOINT").map(|it| match it.rsplit_once(':') {
        Some((host, port)) => (host.into(), port.into()),
        None => (it, String::new()),
    });
    let master =
        either("MASTER_ADDR").map(|host| (host, either("MASTER_PORT").unwrap_or_default()));
    master.or(endpoint)
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Where MPICH's `mpiexec` listens, as HOST:PORT. It is an argument of the proxy that started this task.
fn control_port() -> Option<String> {
    let parent = |pid: &String| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        Some(parent?.trim().to_owned())
    };
    let ancestors = std::iter::successors(parent(&"self".into()), parent);
    ancestors.take(MOST_ANCESTORS).find_map(|pid| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = line.split('\0');
        words.next().filter(|it| it.ends_with("pmi_proxy"))?;
        words
            .skip_while(|&it| it != "--control-port")
            .nth(1)
            .map(Into::into)
    })
}

/// The addresses that Slurm has for a node whose name need not resolve, the likeliest first.
pub fn slurm_addresses(node: &str) -> Vec<String> {
    let Some(launched_from) = variable("SLURM_LAUNCH_NODE_IPADDR") else {
        return Vec::new();
    };
    let mut scontrol = std::process::Command::new("scontrol");
    let shown = scontrol.args(["show", "node", node]).output();
    let shown = shown.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    let words = shown.iter().flat_map(|it| it.split_whitespace());
    let own = words.filter_map(|word| word.strip_prefix("NodeAddr="));
    // A container may have no scontrol. A batch script runs srun on the job's first node.
    own.map(Into::into).chain([launched_from]).collect()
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
