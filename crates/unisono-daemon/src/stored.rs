//! Small JSON files of the state directory, which outlast a loss of power. Writing one blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// A file never changes its length, so a rewrite needs no new block and touches one sector.
const LENGTH: usize = 128;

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
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    let Versioned { version, value } = serde_json::from_slice(&bytes)?;
    ensure!(
        version == VERSION,
        "it has version {version}, and this release reads version {VERSION}"
    );
    Ok(Some(value))
}

pub fn write(path: &Path, value: impl Serialize) -> io::Result<()> {
    let version = VERSION;
    let json = serde_json::to_string(&Versioned { version, value })?;
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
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
