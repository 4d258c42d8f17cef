//! The file that holds the cluster's secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hex::FromHex;
use itertools::Itertools;
use unisono_output::Target;

/// Anything by others, or writing by the group. A service's group may read.
const FORBIDDEN_MODE: u32 = 0o027;
/// A forged packet is checked against every secret, so each one adds to the cost of refusing it.
const MOST_SECRETS: usize = 3;

/// Reads the secrets, one to a line, and refuses any that other users could know. The first seals
/// packets. The others are accepted too, while the key is being rotated.
pub fn read(path: &Path) -> Result<Vec<[u8; 32]>> {
    let shown = path.display();
    let text = super::text::read_any_text(path)
        .context("cannot read the key; copy it from where `unisono init` ran")?;
    let mode = fs::metadata(path)?.permissions().mode() & 0o777;
    ensure!(
        mode & FORBIDDEN_MODE == 0,
        "other users have access to the key {shown} (mode {mode:o}); run `chmod 600 {shown}`"
    );
    parse(&text).with_context(|| {
        format!("the key {shown} is not 64 hexadecimal digits, on 1 to {MOST_SECRETS} lines; copy it again from where `unisono init` ran")
    })
}

/// The secrets in the text of a key file.
pub fn parse(text: &str) -> Option<Vec<[u8; 32]>> {
    let lines = Vec::from_iter(super::text::lines(text).unique());
    let secrets = lines.iter().map(|line| FromHex::from_hex(line).ok());
    (1..=MOST_SECRETS)
        .contains(&lines.len())
        .then(|| secrets.collect())?
}

/// Writes a new secret, unless there is one already. Returns whether it did.
pub fn create(path: &Path) -> Result<bool> {
    if path.exists() {
        return read(path).map(|_| false);
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    Target::secret(path)
        .write(hex::encode(secret) + "\n")
        .with_context(|| format!("cannot write the key {}", path.display()))?;
    Ok(true)
}
