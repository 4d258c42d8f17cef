//! Watches that a host's clock has the time, stays on one timeline, and keeps its history.

use std::path::{PathBuf, absolute};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use unisono_api::control::request_status;

use crate::clock::{self, Daemon};
use crate::job::Job;
use crate::notes::Notes;
use crate::options::Options;
use crate::source::Source;

const HISTORY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Monitor {
    pub run_dir: PathBuf,
    /// None if it is borrowed, which means that it ran before the job, or if it has failed.
    daemon: Option<Daemon>,
    is_borrowed: bool,
    timeout: Duration,
    since: Instant,
    /// That of the first time read.
    timeline: Option<u64>,
    /// What a borrowed daemon had lost of its history before the job.
    earlier_loss: Option<String>,
    asked: Instant,
}

impl Monitor {
    pub fn start(source: Source, job: &Job, options: &Options, notes: &Notes) -> Result<Self> {
        let (run_dir, daemon) = match source {
            Source::Borrowed(run_dir) => (absolute(run_dir)?, None),
            Source::Own(directory) => {
                let daemon = Daemon::start(directory, &job.host, notes.directory()?, options)?;
                (daemon.run_dir(), Some(daemon))
            }
        };
        Ok(Self {
            is_borrowed: daemon.is_none(),
            daemon,
            run_dir,
            timeout: options.timeout,
            since: Instant::now(),
            timeline: None,
            earlier_loss: None,
            asked: Instant::now(),
        })
    }

    pub fn has_had_time(&self) -> bool {
        self.timeline.is_some()
    }

    /// Once the host's tasks have ended, the time is no longer needed.
    pub fn watch(&mut self, notes: &mut Notes, is_needed: bool) -> Result<()> {
        // Read first, so that a deletion which fails this is seen below.
        let time = clock::now(&self.run_dir);
        if let Some(Err(error)) = self.daemon.as_mut().map(Daemon::keep_running) {
            self.daemon = None;
            return Err(error);
        }
        let Some(first) = self.timeline else {
            return match self.await_time(notes) {
                Err(error) if self.since.elapsed() > self.timeout => {
                    let timeout = humantime::format_duration(self.timeout);
                    let fix = match self.is_borrowed {
                        true => "",
                        false => "; the hosts must reach each other over UDP",
                    };
                    bail!("no time after {timeout}{fix}: {error:#}")
                }
                _ => Ok(()),
            };
        };
        let is_starting_over = |it: &Daemon| it.is_starting_over(self.timeout);
        if time.is_err() && self.daemon.as_ref().is_some_and(is_starting_over) {
            return Ok(());
        }
        if is_needed && time?.timeline != first {
            bail!("a new timeline began, so times before and after cannot be compared");
        }
        match is_needed && self.asked.elapsed() > HISTORY_INTERVAL {
            true => self.check_history(),
            false => Ok(()),
        }
    }

    fn await_time(&mut self, notes: &mut Notes) -> Result<()> {
        let time = clock::now(&self.run_dir)?;
        let status = request_status(&self.run_dir)?;
        notes.take_status(&self.run_dir, &status, self.is_borrowed)?;
        self.earlier_loss = status.history_failure.filter(|_| self.is_borrowed);
        self.timeline = Some(time.timeline);
        Ok(())
    }

    fn check_history(&mut self) -> Result<()> {
        let status = request_status(&self.run_dir).ok();
        self.asked = Instant::now();
        match status.and_then(|status| status.history_failure) {
            Some(loss) if Some(&loss) != self.earlier_loss.as_ref() => {
                bail!("the history is incomplete, so traces may not align: {loss}")
            }
            _ => Ok(()),
        }
    }

    /// Ends the job's own daemon. It is an error if some of the job's history is lost.
    pub fn stop(mut self) -> Result<()> {
        let checked = match self.has_had_time() {
            true => self.check_history(),
            false => Ok(()),
        };
        checked.and(self.daemon.as_mut().map_or(Ok(()), Daemon::stop))
    }
}
