//! The hosts that a scheduler gave the job, inside which a launcher starts tasks.

use std::path::Path;

use itertools::Itertools;
use unisono_api::config::{self, hostfile};

use crate::variables::{number, variable};

/// The files from which MPI's launchers take their hosts by default, as Kubeflow's operator sets them.
const HOST_FILES: [&str; 3] = [
    "OMPI_MCA_orte_default_hostfile",
    "I_MPI_HYDRA_HOST_FILE",
    "HYDRA_HOST_FILE",
];

/// A job of PBS, LSF or Grid Engine, or an MPI job of Kubernetes.
#[derive(Debug, Default)]
pub struct Allocation {
    pub label: Option<String>,
    /// Empty where the file that lists them is only on the first.
    pub hosts: Vec<String>,
    /// Whether the scheduler itself started this task, as `pbsdsh` and `blaunch` do, and not the batch script.
    pub is_task: bool,
}

impl Allocation {
    pub fn detect() -> Option<Self> {
        let by_file = || {
            let hosts = hosts_in(&HOST_FILES.into_iter().find_map(variable)?);
            Some(Self {
                hosts,
                ..Self::default()
            })
        };
        (Self::pbs().or_else(Self::lsf).or_else(Self::grid_engine)).or_else(by_file)
    }

    fn pbs() -> Option<Self> {
        // The batch script is task 1 on node 0.
        let task = variable("PBS_TASKNUM").filter(|it| it.trim_start_matches('0') != "1");
        Some(Self {
            label: Some(format!("pbs-{}", variable("PBS_JOBID")?)),
            hosts: hosts_in(&variable("PBS_NODEFILE").unwrap_or_default()),
            is_task: task.is_some() || number("PBS_NODENUM") > Some(0),
        })
    }

    fn lsf() -> Option<Self> {
        // Each host is followed by its number of slots.
        let listed = variable("LSB_MCPU_HOSTS").map(|pairs| {
            let names = pairs.split_whitespace().step_by(2).unique();
            names.map(Into::into).collect()
        });
        let in_file = || hosts_in(&variable("LSB_DJOB_HOSTFILE").unwrap_or_default());
        Some(Self {
            label: Some(label("lsf", variable("LSB_JOBID")?, "LSB_JOBINDEX")),
            hosts: listed.unwrap_or_else(in_file),
            is_task: variable("LSF_PM_TASKID").is_some(),
        })
    }

    fn grid_engine() -> Option<Self> {
        let file = variable("PE_HOSTFILE");
        let job =
            variable("JOB_ID").filter(|_| file.is_some() || variable("SGE_ROOT").is_some())?;
        Some(Self {
            label: Some(label("sge", job, "SGE_TASK_ID")),
            hosts: hosts_in(&file.unwrap_or_default()),
            is_task: false,
        })
    }
}

/// The jobs of an array differ only in the variable `index`.
fn label(scheduler: &str, job: String, index: &str) -> String {
    let index = number(index).filter(|&it| it > 0);
    format!(
        "{scheduler}-{job}{}",
        index.map_or(String::new(), |it| format!(".{it}"))
    )
}

fn hosts_in(path: &str) -> Vec<String> {
    hostfile::entries(&config::read_text(Path::new(path)).unwrap_or_default())
}
