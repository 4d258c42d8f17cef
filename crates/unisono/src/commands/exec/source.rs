//! Settles where a host's time comes from: a daemon that runs already, or one of the job's own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use socket2::Type;

use super::job::Job;
use super::meeting::{self, Hello, Invitation, Meeting, Party};
use super::{Options, clock, secret};
use crate::control::request_status;

/// What came of meeting the other hosts.
pub struct Arrangement {
    pub source: Result<Source>,
    pub party: Option<Party>,
    pub warning: Option<String>,
}

/// Where the time comes from.
pub struct Source {
    pub run_dir: PathBuf,
    /// The name of this run.
    pub run: String,
    /// That of the daemon to start, unless one runs.
    pub config: Option<PathBuf>,
}

/// Blocks until the other hosts have come, or the timeout. A new daemon's files go in `directory`.
pub fn arrange(job: &Job, options: &Options, directory: &Path) -> Arrangement {
    let borrow = |run_dir: PathBuf, warning| Arrangement {
        source: meeting::run_name(job).map(|run| Source {
            run_dir,
            run,
            config: None,
        }),
        party: None,
        warning,
    };
    if let Some(run_dir) = &options.run_dir {
        return borrow(run_dir.clone(), None);
    }
    // A page outlives its daemon, so both are asked.
    let running = unisono_client::default_run_dir();
    let time = clock::now(&running).ok();
    let time = time.filter(|_| request_status(&running).is_ok());
    match meet(
        job,
        options,
        directory,
        &running,
        time.map(|time| time.timeline),
    ) {
        Ok(arrangement) => arrangement,
        Err(error) if time.is_some() => {
            let shown = running.display();
            let warning =
                format!("using the daemon in {shown}, which other hosts may not follow: {error:#}");
            borrow(running, Some(warning))
        }
        Err(error) => Arrangement {
            source: Err(error),
            party: None,
            warning: None,
        },
    }
}

fn meet(
    job: &Job,
    options: &Options,
    directory: &Path,
    running: &Path,
    timeline: Option<u64>,
) -> Result<Arrangement> {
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
        timeline,
    })?;
    let source = if plan.use_running {
        Ok((running.to_owned(), None))
    } else {
        let config = clock::configure(directory, &hosts, &plan, &secret);
        config.map(|config| (directory.join("run"), Some(config)))
    };
    Ok(Arrangement {
        source: source.map(|(run_dir, config)| Source {
            run_dir,
            run: plan.name,
            config,
        }),
        party: Some(party),
        warning,
    })
}
