//! Settles where a host's time comes from: a daemon that runs already, or one of the job's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use socket2::Type;
use unisono_api::config;
use unisono_api::control::request_status;

use crate::job::Job;
use crate::options::Options;
use crate::rendezvous::{self, Agreement, Hello, Rendezvous};
use crate::{clock, secret};

pub enum Source {
    /// The run directory of a daemon that runs already.
    Borrowed(PathBuf),
    /// The configuration of a daemon to start.
    Own(PathBuf),
}

/// What the hosts agreed on, unless there was no rendezvous or it failed, and this host's source.
pub type Setup = (Option<Agreement>, Result<Source>);

/// Blocks until the other hosts have joined, or until the timeout. A new daemon's files go in `directory`.
///
/// A host whose rendezvous fails has no clock, since a daemon of its own might be on another timeline.
pub fn set_up(job: &Job, options: &Options, directory: &Path) -> Setup {
    match (&job.refusal, &options.run_dir) {
        (Some(cause), _) => (None, Err(anyhow!("{cause}"))),
        (None, Some(run_dir)) => (None, Ok(Source::Borrowed(run_dir.clone()))),
        (None, None) => join(job, options, directory).unwrap_or_else(|error| (None, Err(error))),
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
    let address = reserved.local_addr()?.as_socket().context("no port")?;
    let rendezvous = Rendezvous {
        job,
        hosts: &hosts,
        secret: &secret,
        timeout: options.timeout,
    };
    let hello = Hello {
        place: job.place,
        port: address.port(),
        tasks: job.local_tasks,
        machine: config::host_name(),
        timeline: time.map(|time| time.timeline),
    };
    let agreement = match job.place {
        0 => rendezvous::serve(rendezvous, hello),
        _ => rendezvous::connect(rendezvous, hello),
    }?;
    let source = match agreement.plan.use_running {
        true => Ok(Source::Borrowed(running)),
        false => clock::configure(directory, &hosts, &agreement.plan, &secret).map(Source::Own),
    };
    Ok((Some(agreement), source))
}
