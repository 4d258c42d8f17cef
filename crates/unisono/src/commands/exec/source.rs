//! Settles where a host's time comes from: a daemon that runs already, or one of the job's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use socket2::Type;
use unisono_api::config;
use unisono_api::control::request_status;
use unisono_trace::notes::Members;

use super::job::Job;
use super::meeting::{self, Hello, Invitation, Meeting, Party};
use super::{Options, clock, secret};

/// What came of meeting the other hosts.
pub struct Arrangement {
    /// None if the hosts did not meet.
    pub run: Option<Run>,
    pub source: Result<Source>,
    pub party: Option<Party>,
    pub warning: Option<String>,
}

/// One run of a job.
pub struct Run {
    pub name: String,
    pub members: Members,
}

impl Run {
    /// That of a host that has met no other.
    pub fn alone(job: &Job, options: &Options) -> Result<Self> {
        let name = meeting::run_name(job)?;
        // With --run-dir each host names the run by itself, and only the job's id joins them.
        let (id, count) = match (&options.run_dir, &job.refusal) {
            (Some(_), None) => (hex::encode(&job.id[..8]), job.hosts()?.len()),
            _ => (name.clone(), 1),
        };
        let members = Members {
            id,
            count,
            machines_differ: count == 1,
        };
        Ok(Self { name, members })
    }
}

/// Where the time comes from.
pub struct Source {
    pub run_dir: PathBuf,
    /// That of the daemon to start, unless one runs.
    pub config: Option<PathBuf>,
}

/// Blocks until the other hosts have come, or the timeout. A new daemon's files go in `directory`.
///
/// A host that cannot meet the others has no clock. A daemon of its own might be on another timeline.
pub fn arrange(job: &Job, options: &Options, directory: &Path) -> Arrangement {
    let alone = |source| Arrangement {
        run: None,
        source,
        party: None,
        warning: None,
    };
    match (&job.refusal, options.run_dir.clone()) {
        (Some(cause), _) => alone(Err(anyhow!("{cause}"))),
        (None, Some(run_dir)) => alone(Ok(Source {
            run_dir,
            config: None,
        })),
        (None, None) => meet(job, options, directory).unwrap_or_else(|error| alone(Err(error))),
    }
}

fn meet(job: &Job, options: &Options, directory: &Path) -> Result<Arrangement> {
    // A page outlives its daemon, so both are asked.
    let running = unisono_client::default_run_dir();
    let time = clock::now(&running).ok();
    let time = time.filter(|_| request_status(&running).is_ok());
    let (hosts, secret) = (job.hosts()?, secret::load(options.key_file.as_deref())?);
    let own = &hosts[job.place];
    // Keeps the port from other jobs until the daemon is about to take it.
    let reserved = meeting::bind(own, own.address.port, Type::DGRAM).with_context(|| {
        let address = &own.address.host;
        format!("cannot open a UDP port at {address}; check --name, --hosts and --port")
    })?;
    let port = reserved
        .local_addr()?
        .as_socket()
        .context("no port")?
        .port();
    let invitation = Invitation {
        job,
        hosts: &hosts,
        secret: &secret,
        timeout: options.timeout,
    };
    let Meeting {
        plan,
        party,
        warning,
    } = invitation.meet(Hello {
        place: job.place,
        port,
        tasks: job.local_tasks,
        machine: config::host_name(),
        timeline: time.map(|time| time.timeline),
    })?;
    let source = if plan.use_running {
        Ok((running, None))
    } else {
        let config = clock::configure(directory, &hosts, &plan, &secret);
        config.map(|config| (directory.join("run"), Some(config)))
    };
    Ok(Arrangement {
        run: Some(Run {
            members: Members {
                id: plan.name.clone(),
                count: plan.ports.len(),
                machines_differ: plan.machines_differ,
            },
            name: plan.name,
        }),
        source: source.map(|(run_dir, config)| Source { run_dir, config }),
        party: Some(party),
        warning,
    })
}
