//! A host agent's private directory, which holds its daemon's configuration, key and page.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unisono_output::Target;

/// Local to the host, and gone after a reboot.
pub const SHARED_MEMORY: &str = "/dev/shm";
const PREFIX: &str = "unisono-job-";
const PRIVATE: u32 = 0o700;

/// Dropping it deletes it.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// Shows that its agent is alive.
    lock: File,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Directory {
    /// Its name is random, since users in containers may all have one id.
    pub fn create() -> Result<Self> {
        sweep();
        let name = format!("{PREFIX}{:016x}", getrandom::u64()?);
        let path = Path::new(SHARED_MEMORY).join(name);
        Ok(Self {
            lock: claim(&path)?,
            path,
            files: Vec::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Remembers a file in it, for [`Self::restore`].
    pub fn keep(&mut self, path: PathBuf) -> Result<()> {
        let content = fs::read(&path)?;
        self.files.push((path, content));
        Ok(())
    }

    /// Writes again what was deleted, as logind does when the user logs out. Returns whether anything was.
    pub fn restore(&mut self) -> Result<bool> {
        if self.lock.metadata()?.nlink() == 0 {
            self.lock = claim(&self.path)?;
        }
        let missing = Vec::from_iter(self.files.iter().filter(|(path, _)| !path.exists()));
        for (path, content) in &missing {
            match Target::secret(path).write(content) {
                // The deletion is still under way.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                written => written?,
            }
        }
        Ok(!missing.is_empty())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// The daemon may have made it already, as the parent of its run directory.
fn claim(path: &Path) -> Result<File> {
    let shown = path.display();
    match DirBuilder::new().mode(PRIVATE).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.with_context(|| format!("cannot create {shown}"))?,
    }
    ensure!(is_own(path), "{shown} is another user's");
    fs::set_permissions(path, Permissions::from_mode(PRIVATE))?;
    let lock = File::open(path)?;
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive)?;
    Ok(lock)
}

fn is_own(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|it| it.is_dir() && it.uid() == user)
}

/// Removes what killed agents have left. An empty directory may be one that is about to be locked.
fn sweep() {
    for entry in fs::read_dir(SHARED_MEMORY).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && is_own(&path)
            && fs::read_dir(&path).is_ok_and(|mut files| files.next().is_some())
            && let Ok(lock) = File::open(&path)
            && rustix::fs::flock(&lock, rustix::fs::FlockOperation::NonBlockingLockExclusive)
                .is_ok()
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}
