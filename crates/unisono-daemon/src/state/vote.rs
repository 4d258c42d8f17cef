//! What a host knows of the election, on disk. A slow or full disk delays only its part in elections.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use unisono_core::Vote;

use super::file::{self, Stored, Writer};
use crate::host::ThisHost;

/// Version 1 has only the term and the vote.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct VoteFile {
    #[serde(flatten)]
    vote: Vote,
    /// A loss of power can tear a write of several sectors.
    crc: Option<u32>,
}

impl Stored for VoteFile {
    const VERSION: u32 = 2;
    const LENGTH: usize = 4096;
}

fn crc(vote: &Vote) -> u32 {
    crc32fast::hash(&serde_json::to_vec(vote).unwrap_or_default())
}

#[derive(Debug)]
pub struct VoteStore(Writer<VoteFile>);

impl VoteStore {
    /// Also returns what an earlier daemon stored.
    pub fn open(state_dir: &Path, host: &str) -> Result<(Self, Vote)> {
        let path = file::path(state_dir, host, "ballot");
        let is_full_length = path
            .metadata()
            .is_ok_and(|it| it.len() >= VoteFile::LENGTH as u64);
        let vote = match file::read::<VoteFile>(&path) {
            Ok(None) => Some(Vote::default()),
            Ok(Some(it)) => it
                .crc
                .is_none_or(|sum| sum == crc(&it.vote))
                .then_some(it.vote),
            Err(error) if is_full_length && error.is::<serde_json::Error>() => None,
            Err(error) => {
                return Err(error.context(format!(
                    "cannot use {}; delete it, and start again",
                    path.display()
                )));
            }
        };
        let vote = vote.unwrap_or_else(|| {
            let path = path.display();
            tracing::warn!(
                "{path} was only partly written; this host votes once the others have added it anew"
            );
            Vote::default()
        });
        Ok((Self(Writer::start("vote", path)?), vote))
    }

    pub fn store(&self, vote: &Vote) {
        let (vote, crc) = (vote.clone(), Some(crc(vote)));
        self.0.store(VoteFile { vote, crc });
    }

    /// The next vote that has reached the disk.
    pub fn next_stored(&self, host: &ThisHost) -> Option<Vote> {
        let warn = |error: &anyhow::Error| {
            let message = format_args!(
                "{error:#}; this host keeps time, but cannot vote for a root until it can"
            );
            if host.config.roster.is_candidate(host.id) {
                host.warnings.warn("vote", None, message);
            }
        };
        Some(self.0.next_outcome()?.inspect_err(warn).ok()?.vote)
    }
}
