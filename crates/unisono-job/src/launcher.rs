//! What the launcher's environment variables say about this task.

use std::net::IpAddr;

#[derive(Debug, Default)]
pub struct Launcher {
    pub label: Option<String>,
    /// Tells apart jobs whose labels are alike.
    pub origin: Option<String>,
    /// The label of Slurm's whole job, if the task is one of its steps'.
    pub allocation: Option<String>,
    pub hosts: Option<String>,
    pub name: Option<String>,
    pub rank: Option<u32>,
    pub local_tasks: Option<u32>,
    pub all_tasks: Option<u32>,
    /// Whether the job is on this host alone, unless the flags name others.
    pub may_be_local: bool,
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
    pub fn detect() -> Self {
        let outer = Self::open_mpi().or_else(Self::hydra).or_else(Self::slurm);
        if variable("TORCHELASTIC_RUN_ID").is_some() {
            return Self::torchrun(outer.unwrap_or_default());
        }
        outer.unwrap_or_else(Self::other)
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
            origin: None,
            allocation: Some(format!("slurm-{job}")),
            hosts: Some(variable("SLURM_STEP_NODELIST")?),
            name: variable("SLURMD_NODENAME"),
            rank: number("SLURM_PROCID"),
            local_tasks,
            all_tasks: number("SLURM_STEP_NUM_TASKS"),
            may_be_local: false,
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
            local_tasks: number("OMPI_COMM_WORLD_LOCAL_SIZE"),
            all_tasks: number("OMPI_COMM_WORLD_SIZE"),
            ..Self::default()
        })
    }

    /// The launcher of MPICH and Intel MPI. Slurm sets `PMI_RANK` too, but not the local count.
    fn hydra() -> Option<Self> {
        Some(Self {
            rank: Some(number("PMI_RANK")?),
            local_tasks: Some(number("MPI_LOCALNRANKS")?),
            all_tasks: number("PMI_SIZE"),
            label: Self::slurm().and_then(|step| step.label),
            hosts: variable("SLURM_JOB_NODELIST"),
            ..Self::default()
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

    /// PyTorch's variables, as a script or an operator of Kubernetes sets them.
    fn other() -> Self {
        let rank = number("RANK");
        let all_tasks = rank.and(number("WORLD_SIZE"));
        let is_loopback = |master: String| {
            master == "localhost" || master.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let may_be_local = all_tasks == Some(1) || variable("MASTER_ADDR").is_some_and(is_loopback);
        Self {
            rank,
            all_tasks,
            may_be_local,
            ..Self::default()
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
