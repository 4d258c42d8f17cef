//! What a host leaves for `unisono align`: which ranks ran on it, and the history of its clock.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use super::clock;
use crate::control::request_status;

const VERSION: u32 = 1;
const RANKS: &str = "ranks";
const HISTORY: &str = "history";
/// A daemon writes its history about twice a second.
const HISTORY_LAG: Duration = Duration::from_millis(1200);
/// A file server's clock may be this far behind.
const FILE_CLOCK_SLACK: Duration = Duration::from_secs(3600);

#[derive(Serialize)]
struct Note<'a> {
    version: u32,
    rank: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    world_size: Option<u64>,
    host: &'a str,
    job: &'a str,
    began_ns: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<&'a Path>,
}

/// One host's directory of one run of a job.
pub struct Notes {
    directory: PathBuf,
    job: String,
    /// Whether the daemon keeps its history somewhere else.
    borrowed: bool,
    written: BTreeMap<u64, Option<u64>>,
    daemon: Option<Witness>,
}

/// What the daemon said of itself.
struct Witness {
    host: String,
    /// Its system clock when the tasks were started.
    began_ns: i64,
    state_dir: Option<PathBuf>,
}

impl Notes {
    pub fn create(state_dir: &Path, job: &str, host: &str, borrowed: bool) -> Result<Self> {
        let directory = std::path::absolute(state_dir.join(job).join(host))?;
        fs::create_dir_all(directory.join(RANKS)).with_context(|| {
            let shown = directory.display();
            format!("cannot create {shown}; pass another --state-dir")
        })?;
        Ok(Self {
            directory,
            job: job.into(),
            borrowed,
            written: BTreeMap::new(),
            daemon: None,
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Asks the daemon, once it has time, for what the notes say of it.
    pub fn consult(&mut self, run_dir: &Path, began: Instant) -> Result<()> {
        if self.daemon.is_none() {
            let status = request_status(run_dir)?;
            let offset_ns = status.system_offset_ns.context("the daemon has no time")?;
            let system_ns = clock::now(run_dir)?.estimate_ns.saturating_add(offset_ns);
            self.daemon = Some(Witness {
                host: status.name,
                began_ns: system_ns - began.elapsed().as_nanos() as i64,
                state_dir: status.state_dir.filter(|_| self.borrowed),
            });
        }
        Ok(())
    }

    /// Leaves a note for each of `ranks`, with its world size, and for no other.
    pub fn update(&mut self, ranks: BTreeMap<u64, Option<u64>>) -> Result<()> {
        let Some(daemon) = &self.daemon else {
            return Ok(());
        };
        let path = |rank| self.directory.join(RANKS).join(format!("{rank}.json"));
        let cannot = |rank| format!("cannot note a rank in {}", path(rank).display());
        let before = std::mem::replace(&mut self.written, ranks);
        for &rank in before.keys().filter(|it| !self.written.contains_key(it)) {
            fs::remove_file(path(rank)).with_context(|| cannot(rank))?;
        }
        for (&rank, &world_size) in &self.written {
            if before.get(&rank) == Some(&world_size) {
                continue;
            }
            let note = Note {
                version: VERSION,
                rank,
                world_size,
                host: &daemon.host,
                job: &self.job,
                began_ns: daemon.began_ns,
                history: daemon.state_dir.as_deref(),
            };
            let draft = path(rank).with_extension("new");
            fs::write(&draft, serde_json::to_string(&note)? + "\n")
                .and_then(|()| fs::rename(&draft, path(rank)))
                .with_context(|| cannot(rank))?;
        }
        Ok(())
    }

    /// Copies what another's daemon recorded from `began` until `ended`.
    pub fn collect_history(&self, began: Instant, ended: Instant) -> Result<()> {
        let Some(daemon) = self.daemon.as_ref().filter(|_| self.borrowed) else {
            return Ok(());
        };
        let source = (daemon.state_dir.as_ref())
            .context("the running daemon does not say where its history is; upgrade it")?
            .join(HISTORY);
        std::thread::sleep(HISTORY_LAG.saturating_sub(ended.elapsed()));
        let copy = || {
            let target = self.directory.join(HISTORY);
            fs::create_dir_all(&target)?;
            for entry in fs::read_dir(&source)? {
                let entry = entry?;
                let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
                if age < began.elapsed() + FILE_CLOCK_SLACK {
                    fs::copy(entry.path(), target.join(entry.file_name()))?;
                }
            }
            anyhow::Ok(())
        };
        copy().with_context(|| {
            let shown = source.display();
            format!("cannot copy {shown}; get a copy from its owner, for `unisono align --history`")
        })
    }
}
