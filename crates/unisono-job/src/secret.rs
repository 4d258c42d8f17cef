//! The user's key, from which each job's is derived.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use unisono_api::config::key;
use unisono_api::state::state_home;
use unisono_output::Target;

pub type Secret = [u8; 32];

pub const VARIABLE: &str = "UNISONO_KEY";

pub fn load(file: Option<&Path>) -> Result<Secret> {
    let secrets = match (file, std::env::var_os(VARIABLE)) {
        (Some(file), _) => key::read(file)?,
        (None, Some(text)) if !text.is_empty() => {
            text.to_str().and_then(key::parse).with_context(|| {
                format!(
                    "{VARIABLE} is not 64 hexadecimal digits; make them with `openssl rand -hex 32`"
                )
            })?
        }
        (None, _) => {
            // Not in the job's state directory, which people pass on with their traces.
            let home = state_home().context("this user has no home; pass --key-file")?;
            let path = home.join("exec.key");
            create(&path).with_context(|| {
                format!("cannot write the key {}; set {VARIABLE}", path.display())
            })?;
            key::read(&path)?
        }
    };
    secrets.first().copied().context("there is no key")
}

pub fn random() -> Result<Secret> {
    let mut secret = Secret::default();
    getrandom::fill(&mut secret)?;
    Ok(secret)
}

/// Hosts that share a home race here. The file appears whole, and the first one stays.
fn create(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let directory = path.with_file_name("");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)?;
    match Target::secret(path).write(hex::encode(random()?) + "\n") {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}
