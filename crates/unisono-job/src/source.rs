//! Settles where a host's time comes from: a daemon that runs already, or one of the job's own.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use socket2::Type;
use unisono_api::config;
use unisono_api::control::request_status;

use crate::directory::Directory;
use crate::job::Job;
use crate::options::Options;
use crate::rendezvous::{self, Agreement, Hello, Rendezvous};
use crate::{clock, secret};

pub enum Source {
    /// The run directory of a daemon that runs already.
    Borrowed(PathBuf),
    /// The directory with the configuration of a daemon to start.
    Own(Directory),
}

/// What the hosts agreed on, unless there was no rendezvous or it failed, and this host's source.
pub type Setup = (Option<Agreement>, Result<Source>);

/// Blocks until the other hosts have joined, or until the timeout.
///
/// A host whose rendezvous fails has no clock, since a daemon of its own might be on another timeline.
pub fn set_up(job: &Job, options: &Options) -> Setup {
    match (&job.refusal, &options.run_dir) {
        (Some(cause), _) => (None, Err(anyhow!("{cause}"))),
        (None, Some(run_dir)) => (None, Ok(Source::Borrowed(run_dir.clone()))),
        (None, None) => join(job, options).unwrap_or_else(|error| (None, Err(error))),
    }
}

fn join(job: &Job, options: &Options) -> Result<Setup> {
    // A page outlives its daemon, so both are asked.
    let running = unisono_client::default_run_dir();
    let time = clock::now(&running).ok();
    let time = time.filter(|_| request_status(&running).is_ok());
    let (hosts, secret) = (job.hosts()?, secret::load(options.key_file.as_deref())?);
    let rendezvous = Rendezvous {
        job,
        hosts: &hosts,
        secret: &secret,
        timeout: options.timeout,
        skew_ns: options.skew_offset.unwrap_or(0),
    };
    // Keeps the port from other jobs until the daemon is about to take it.
    let own = rendezvous.address_of(job.place);
    let reserved = rendezvous::bind(own.0, own.1, Type::DGRAM).context(
        "cannot open a UDP port at this host's address; check --name, --hosts and --port",
    )?;
    let hello = Hello {
        place: job.place,
        name: job.host.clone(),
        seat: job.seat,
        port: reserved
            .local_addr()?
            .as_socket()
            .context("no port")?
            .port(),
        tasks: job.local_tasks.or(job.seat.map(|_| 1)),
        machine: config::host_name(),
        timeline: time.map(|time| time.timeline),
    };
    let agreement = match job.place {
        Some(0) => rendezvous::serve(rendezvous, hello),
        _ => rendezvous::connect(rendezvous, hello),
    }?;
    let source = match agreement.plan.use_running {
        true => Ok(Source::Borrowed(running)),
        false => clock::configure(&agreement.plan, &secret).map(Source::Own),
    };
    Ok((Some(agreement), source))
}
