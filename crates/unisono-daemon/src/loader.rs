//! Reads the configuration on a thread of its own, since a file may hang or list 65,536 hosts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use unisono_api::config::Config;

use crate::options::Options;
use crate::thread::spawn;

/// A reload that takes longer is given up. Its thread stays until the file system answers.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a starting daemon looks whether it must stop.
const LOOK: Duration = Duration::from_millis(20);

/// One reading of the configuration and its key.
#[derive(Debug)]
pub struct Loader {
    outcome: Receiver<Result<Config>>,
    began: Instant,
}

impl Loader {
    pub fn start(options: &Options) -> Result<Self> {
        let ((sender, outcome), options) = (mpsc::channel(), options.clone());
        let load = move || drop(sender.send(options.load_config()));
        spawn("config", load).context("cannot start a thread")?;
        let began = Instant::now();
        Ok(Self { outcome, began })
    }

    /// The outcome, if there is one yet.
    pub fn poll(&self) -> Option<Result<Config>> {
        let gave_up = || {
            Err(anyhow!(
                "it or its key was not read within {PATIENCE:?}; check their file system, and reload again"
            ))
        };
        (self.outcome.try_recv().ok()).or_else(|| (self.began.elapsed() > PATIENCE).then(gave_up))
    }

    /// Waits for the outcome, unless `stop` is set first.
    pub fn wait(self, stop: &AtomicBool) -> Option<Result<Config>> {
        while !stop.load(Ordering::Relaxed) {
            match self.outcome.recv_timeout(LOOK) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return Some(outcome.unwrap_or_else(|error| Err(error.into()))),
            }
        }
        None
    }
}
