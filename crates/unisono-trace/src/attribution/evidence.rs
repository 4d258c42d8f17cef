//! What a file says of where it was written.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::history::Clock;

#[derive(Clone, Debug)]
pub struct Evidence {
    pub path: PathBuf,
    pub clock: Clock,
    /// Its first time and its last.
    pub readings: RangeInclusive<i64>,
    /// The host, as the user says.
    pub given_host: Option<String>,
    /// How the user could say so, such as `--host 3=NAME`.
    pub host_flag: String,
    /// Its machine's name, as the file says.
    pub host_name: Option<String>,
    pub rank: Option<Rank>,
    pub pids: BTreeSet<u32>,
}

impl Evidence {
    pub(super) fn refuse<T>(&self, cause: String) -> anyhow::Result<T> {
        anyhow::bail!("{}: {cause}", self.path.display())
    }
}

#[derive(Clone, Debug)]
pub struct Rank {
    pub number: u64,
    /// How many ranks the job may have.
    pub world_sizes: RangeInclusive<u64>,
}

impl Rank {
    pub(super) fn fits(&self, world_size: Option<u64>) -> bool {
        world_size.is_none_or(|size| self.world_sizes.contains(&size))
    }

    /// Whether so many tasks could make up its world, if each started as many ranks.
    pub(super) fn may_be_under(&self, tasks: Option<u64>) -> bool {
        let (least, most) = (*self.world_sizes.start(), *self.world_sizes.end());
        tasks.is_none_or(|tasks| {
            least
                .checked_next_multiple_of(tasks)
                .is_some_and(|it| it <= most)
        })
    }
}
