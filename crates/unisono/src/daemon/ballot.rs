//! A candidate's term and vote, on disk. A slow or full disk delays only its part in elections.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use unisono_core::Ballot;

const VERSION: u32 = 1;
/// The file never changes its length, so a rewrite needs no new block and touches one sector.
const LENGTH: usize = 128;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct BallotFile {
    version: u32,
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
        let path = state_dir.join(format!("{}.ballot", host.to_lowercase()));
        let ballot = read(&path).with_context(|| {
            format!("cannot use {}; delete it, and start again", path.display())
        })?;
        let ((wishes, wished), (done, stored)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("ballot".into())
            .spawn(move || work(path, &wished, &done))?;
        Ok((Self { wishes, stored }, ballot))
    }

    pub fn store(&self, ballot: Ballot) {
        let _ = self.wishes.send(ballot);
    }

    pub fn next_stored(&self) -> Option<Result<Ballot>> {
        self.stored.try_recv().ok()
    }
}

fn read(path: &Path) -> Result<Ballot> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    // A first write that found the disk full leaves an empty file, and no vote was cast on it.
    if bytes.is_empty() {
        return Ok(Ballot::default());
    }
    let BallotFile {
        version,
        term,
        vote,
    } = serde_json::from_slice(&bytes)?;
    ensure!(
        version == VERSION,
        "it has version {version}, and this release reads version {VERSION}"
    );
    Ok(Ballot { term, vote })
}

fn write(path: &Path, Ballot { term, vote }: Ballot) -> io::Result<()> {
    let json = serde_json::to_string(&BallotFile {
        version: VERSION,
        term,
        vote,
    })?;
    let directory = path.with_file_name(".");
    fs::create_dir_all(&directory)?;
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let is_new = file.metadata()?.len() == 0;
    file.write_all_at(format!("{json:<0$}\n", LENGTH - 1).as_bytes(), 0)?;
    file.sync_data()?;
    if is_new {
        File::open(directory)?.sync_all()
    } else {
        Ok(())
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
        let written =
            write(&path, ballot).with_context(|| format!("cannot write {}", path.display()));
        failed = written.is_err().then_some(ballot);
        let _ = done.send(written.map(|()| ballot));
    }
}
