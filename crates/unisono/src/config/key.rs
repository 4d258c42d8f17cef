//! The file that holds the cluster's secret.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hex::FromHex;

/// Anything by others, or writing by the group. A service's group may read.
const FORBIDDEN_MODE: u32 = 0o027;

/// Reads the secret, and refuses one that other users could know.
pub fn read(path: &Path) -> Result<[u8; 32]> {
    let shown = path.display();
    let text = super::read_text(path)
        .context("cannot read the key; copy it from where `unisono init` ran")?;
    let mode = fs::metadata(path)?.permissions().mode() & 0o777;
    ensure!(
        mode & FORBIDDEN_MODE == 0,
        "other users have access to the key {shown} (mode {mode:o}); run `chmod 600 {shown}`"
    );
    FromHex::from_hex(text.trim())
        .ok()
        .with_context(|| format!("the key {shown} is not 64 hexadecimal digits; copy it again from where `unisono init` ran"))
}

/// Writes a new secret, unless there is one already. Returns whether it did.
pub fn create(path: &Path) -> Result<bool> {
    if path.exists() {
        return read(path).map(|_| false);
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    file.and_then(|mut file| writeln!(file, "{}", hex::encode(secret)))
        .with_context(|| format!("cannot write the key {}", path.display()))?;
    Ok(true)
}
