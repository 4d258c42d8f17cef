//! A candidate's term and vote, on disk. A slow or full disk delays only its part in elections.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use unisono_core::Vote;

use super::file::{self, Writer};
use crate::warnings::Warnings;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct VoteFile {
    term: u64,
    #[serde(rename = "vote")]
    voted_for: u64,
}

#[derive(Debug)]
pub struct VoteStore(Writer<VoteFile>);

impl VoteStore {
    /// Also returns what an earlier daemon stored.
    pub fn open(state_dir: &Path, host: &str) -> Result<(Self, Vote)> {
        let path = file::path(state_dir, host, "ballot");
        let stored = file::read(&path).with_context(|| {
            format!("cannot use {}; delete it, and start again", path.display())
        })?;
        let VoteFile { term, voted_for } = stored.unwrap_or_default();
        Ok((Self(Writer::start("vote", path)?), Vote { term, voted_for }))
    }

    pub fn store(&self, Vote { term, voted_for }: Vote) {
        self.0.store(VoteFile { term, voted_for });
    }

    /// The next vote that has reached the disk.
    pub fn next_stored(&self, warnings: &Warnings) -> Option<Vote> {
        let warn = |error: &anyhow::Error| {
            let message = format_args!(
                "{error:#}; this host keeps time, but cannot vote for a root until it can"
            );
            warnings.warn("vote", None, message);
        };
        let VoteFile { term, voted_for } = self.0.next_outcome()?.inspect_err(warn).ok()?;
        Some(Vote { term, voted_for })
    }
}
