//! Small JSON files of the state directory, which outlast a loss of power.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::thread::spawn;

const RETRY: Duration = Duration::from_secs(1);

/// What such a file holds.
pub trait Stored: Serialize + DeserializeOwned {
    /// Every earlier version reads as this one.
    const VERSION: u32 = 1;
    /// The file is padded to this, so that a rewrite needs no new block. The default is within one sector.
    const LENGTH: usize = 128;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

pub fn path(state_dir: &Path, host: &str, extension: &str) -> PathBuf {
    state_dir.join(format!("{}.{extension}", host.to_lowercase()))
}

/// Nothing if the file is missing, or empty as a first write leaves it on a full disk.
pub fn read<T: Stored>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    let Versioned { version, value } = serde_json::from_slice(&bytes)?;
    ensure!(
        (1..=T::VERSION).contains(&version),
        "it has version {version}, and this release reads up to version {}",
        T::VERSION
    );
    Ok(Some(value))
}

/// It blocks until the value is on the disk.
pub fn write<T: Stored>(path: &Path, value: &T) -> io::Result<()> {
    let version = T::VERSION;
    let json = serde_json::to_string(&Versioned { version, value })?;
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let length = file.metadata()?.len() as usize;
    file.write_all_at(
        format!("{json:<0$}\n", T::LENGTH.max(length) - 1).as_bytes(),
        0,
    )?;
    file.sync_data()?;
    if length == 0 {
        File::open(directory)?.sync_all()?;
    }
    Ok(())
}

/// Writes one file on a thread of its own, so that a slow or full disk never delays a probe.
#[derive(Debug)]
pub struct Writer<T> {
    requests: Sender<T>,
    outcomes: Receiver<Result<T>>,
}

impl<T: Stored + Clone + Send + 'static> Writer<T> {
    pub fn start(thread_name: &str, path: PathBuf) -> io::Result<Self> {
        let ((requests, requested), (done, outcomes)) = (mpsc::channel(), mpsc::channel());
        let mut failed: Option<T> = None;
        let work = move || loop {
            let timeout = failed.as_ref().map_or(Duration::MAX, |_| RETRY);
            let value = match (requested.recv_timeout(timeout), failed.take()) {
                (Ok(value), _) => requested.try_iter().last().unwrap_or(value),
                (Err(RecvTimeoutError::Timeout), Some(value)) => value,
                _ => return,
            };
            let written =
                write(&path, &value).with_context(|| format!("cannot write {}", path.display()));
            failed = written.is_err().then(|| value.clone());
            let _ = done.send(written.map(|()| value));
        };
        spawn(thread_name, work)?;
        Ok(Self { requests, outcomes })
    }

    /// A write that fails is tried again each second, until it succeeds or a newer value comes.
    pub fn store(&self, value: T) {
        let _ = self.requests.send(value);
    }

    /// The next value that reached the disk, or the next failure.
    pub fn next_outcome(&self) -> Option<Result<T>> {
        self.outcomes.try_recv().ok()
    }
}
