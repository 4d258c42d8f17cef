//! A candidate's term and vote, on disk. A slow or full disk delays only its part in elections.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use unisono_core::Ballot;

use super::stored;

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
struct BallotFile {
    term: u64,
    vote: u64,
}

#[derive(Debug)]
pub struct BallotStore {
    wishes: Sender<Ballot>,
    stored: Receiver<Result<Ballot>>,
}

impl BallotStore {
    /// Also returns what an earlier daemon stored.
    pub fn open(state_dir: &Path, host: &str) -> Result<(Self, Ballot)> {
        let path = stored::path(state_dir, host, "ballot");
        let file = stored::read(&path).with_context(|| {
            format!("cannot use {}; delete it, and start again", path.display())
        })?;
        let BallotFile { term, vote } = file.unwrap_or_default();
        let ((wishes, wished), (done, stored)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("ballot".into())
            .spawn(move || work(path, &wished, &done))?;
        Ok((Self { wishes, stored }, Ballot { term, vote }))
    }

    pub fn store(&self, ballot: Ballot) {
        let _ = self.wishes.send(ballot);
    }

    pub fn next_stored(&self) -> Option<Result<Ballot>> {
        self.stored.try_recv().ok()
    }
}

fn work(path: PathBuf, wishes: &Receiver<Ballot>, done: &Sender<Result<Ballot>>) {
    let mut failed = None;
    loop {
        let ballot = match (
            wishes.recv_timeout(failed.map_or(Duration::MAX, |_| RETRY)),
            failed,
        ) {
            (Ok(ballot), _) => wishes.try_iter().last().unwrap_or(ballot),
            (Err(RecvTimeoutError::Timeout), Some(ballot)) => ballot,
            _ => return,
        };
        let Ballot { term, vote } = ballot;
        let written = stored::write(&path, BallotFile { term, vote })
            .with_context(|| format!("cannot write {}", path.display()));
        failed = written.is_err().then_some(ballot);
        let _ = done.send(written.map(|()| ballot));
    }
}
