//! The run directory, in which readers find the daemon's page.
#![allow(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::Error;

const SYSTEM_RUN_DIR: &str = "/run/unisono";

/// `$UNISONO_RUN_DIR`, else `/run/unisono` if it exists, else `/dev/shm/unisono-<uid>`.
pub fn default_run_dir() -> PathBuf {
    match env::var_os("UNISONO_RUN_DIR") {
        Some(dir) if !dir.is_empty() => dir.into(),
        _ if Path::new(SYSTEM_RUN_DIR).is_dir() => SYSTEM_RUN_DIR.into(),
        _ => user_run_dir(),
    }
}

/// Refuses `/dev/shm/unisono-<uid>` if another user controls it, since anyone can create that name.
///
/// Any other directory was chosen on purpose, and passes. So does a missing one: check after creating it.
pub fn check_run_dir(dir: &Path) -> Result<(), Error> {
    let default = user_run_dir();
    if dir == default {
        check_private(&default, user())
    } else {
        Ok(())
    }
}

fn check_private(dir: &Path, user: u32) -> Result<(), Error> {
    match fs::symlink_metadata(dir) {
        Ok(meta) if meta.is_dir() && meta.uid() == user && meta.mode() & 0o002 == 0 => Ok(()),
        Ok(_) => Err(Error::UntrustedRunDir(dir.to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Error::io(dir)(error)),
    }
}

fn user_run_dir() -> PathBuf {
    format!("/dev/shm/unisono-{}", user()).into()
}

fn user() -> u32 {
    // SAFETY: geteuid takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn only_a_real_directory_of_this_user_is_trusted() {
        let refused =
            |dir: &Path, user| matches!(check_private(dir, user), Err(Error::UntrustedRunDir(_)));
        let parent = tempfile::tempdir().unwrap();
        let (dir, link) = (parent.path().join("run"), parent.path().join("link"));
        check_private(&dir, user()).unwrap();
        fs::create_dir(&dir).unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        check_private(&dir, user()).unwrap();
        assert!(refused(&dir, user() + 1));
        symlink(&dir, &link).unwrap();
        assert!(refused(&link, user()));
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(refused(&dir, user()));
    }
}
