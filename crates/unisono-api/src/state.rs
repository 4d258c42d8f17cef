//! Where state directories lie by default.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

/// Where this user's state lies. Each host has a directory in it, since hosts often share a home.
pub fn state_home() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let home = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(home.join("unisono"))
}

/// The directories in `home` that daemons of `host` have taken by default, one for each cluster.
pub fn default_state_dirs(home: &Path, host: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(home).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let own = names.filter(|name| name.split('@').next() == Some(host));
    own.map(|name| home.join(name)).sorted().collect()
}
