//! Settles where a host's time comes from: a daemon that runs already, or one of the job's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use socket2::Type;
use unisono_api::config;
use unisono_api::control::request_status;
use unisono_trace::notes;

use crate::job::Job;
use crate::options::Options;
use crate::rendezvous::{self, Agreement, Hello, Members, Rendezvous};
use crate::{clock, secret};

/// The outcome of the rendezvous on this host.
pub struct Setup {
    /// None if there was no rendezvous, or it failed.
    pub run: Option<Run>,
    pub source: Result<Source>,
    pub members: Option<Members>,
    pub warning: Option<String>,
}

/// One run of a job.
pub struct Run {
    pub name: String,
    pub members: notes::Members,
}

impl Run {
    /// The run of a host that has had no rendezvous.
    pub fn alone(job: &Job, options: &Options) -> Result<Self> {
        let name = rendezvous::run_name(job)?;
        // With --run-dir each host names the run by itself, and only the job's id joins them.
        let (id, count) = match (&options.run_dir, &job.refusal) {
            (Some(_), None) => (hex::encode(&job.id[..8]), job.hosts()?.len()),
            _ => (name.clone(), 1),
        };
        let members = notes::Members {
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
    /// The configuration of the daemon to start. None if one runs already.
    pub config: Option<PathBuf>,
}

/// Blocks until the other hosts have joined, or until the timeout. A new daemon's files go in `directory`.
///
/// A host whose rendezvous fails has no clock, since a daemon of its own might be on another timeline.
pub fn set_up(job: &Job, options: &Options, directory: &Path) -> Setup {
    let alone = |source| Setup {
        run: None,
        source,
        members: None,
        warning: None,
    };
    match (&job.refusal, options.run_dir.clone()) {
        (Some(cause), _) => alone(Err(anyhow!("{cause}"))),
        (None, Some(run_dir)) => alone(Ok(Source {
            run_dir,
            config: None,
        })),
        (None, None) => join(job, options, directory).unwrap_or_else(|error| alone(Err(error))),
    }
}

fn join(job: &Job, options: &Options, directory: &Path) -> Result<Setup> {
    // A page outlives its daemon, so both are asked.
    let running = unisono_client::default_run_dir();
    let time = clock::now(&running).ok();
    let time = time.filter(|_| request_status(&running).is_ok());
    let (hosts, secret) = (job.hosts()?, secret::load(options.key_file.as_deref())?);
    let own = &hosts[job.place];
    // Keeps the port from other jobs until the daemon is about to take it.
    let reserved = rendezvous::bind(own, own.address.port, Type::DGRAM).with_context(|| {
        let address = &own.address.host;
        format!("cannot open a UDP port at {address}; check --name, --hosts and --port")
    })?;
    let port = reserved
        .local_addr()?
        .as_socket()
        .context("no port")?
        .port();
    let rendezvous = Rendezvous {
        job,
        hosts: &hosts,
        secret: &secret,
        timeout: options.timeout,
    };
    let hello = Hello {
        place: job.place,
        port,
        tasks: job.local_tasks,
        machine: config::host_name(),
        timeline: time.map(|time| time.timeline),
    };
    let Agreement {
        plan,
        members,
        warning,
    } = match job.place {
        0 => rendezvous::serve(rendezvous, hello),
        _ => rendezvous::connect(rendezvous, hello),
    }?;
    let source = if plan.use_running {
        Ok((running, None))
    } else {
        let config = clock::configure(directory, &hosts, &plan, &secret);
        config.map(|config| (directory.join("run"), Some(config)))
    };
    Ok(Setup {
        run: Some(Run {
            members: notes::Members {
                id: plan.name.clone(),
                count: plan.ports.len(),
                machines_differ: plan.machines_differ,
            },
            name: plan.name,
        }),
        source: source.map(|(run_dir, config)| Source { run_dir, config }),
        members: Some(members),
        warning,
    })
}
