//! Creates, locks and allocates the page's file.
#![allow(unsafe_code)]

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::mapping::{Mapping, inode_of};
use crate::page::{FILE_NAME, LEAST_SIZE, Page, SIZE};
use crate::{Error, check_run_dir};

const MODE: u32 = 0o644;
/// A new page has this name until it has its header, or readers would take it for a damaged one.
const DRAFT_NAME: &str = "page.new";

/// Creates `dir` and its missing parents so that every user can enter them, whatever the umask.
pub fn create_readable_dir(dir: &Path) -> io::Result<()> {
    const OPEN: u32 = 0o755;
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    let innermost_first = Vec::from_iter(dir.ancestors().take_while(is_missing));
    for missing in innermost_first.into_iter().rev() {
        match DirBuilder::new().mode(OPEN).create(missing) {
            // Whoever made it meanwhile has chosen its mode.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => {
                made.and_then(|()| std::fs::set_permissions(missing, Permissions::from_mode(OPEN)))?
            }
        }
    }
    Ok(())
}

/// Opens or creates a file that readers may have mapped. It keeps its contents, and follows no link.
pub fn open_for_mapping(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(MODE)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)
}

#[derive(Debug)]
pub(super) struct PageFile {
    /// Holds the lock.
    file: File,
    mapping: Mapping,
    path: PathBuf,
    /// Where the file is, while it is not at `path` yet.
    draft: Option<PathBuf>,
}

impl PageFile {
    /// Also says whether the file had a length that readers accept.
    pub fn open(run_dir: &Path) -> Result<(Self, bool), Error> {
        create_readable_dir(run_dir).map_err(Error::io(run_dir))?;
        check_run_dir(run_dir)?;
        let path = run_dir.join(FILE_NAME);
        let open_locked = |name: &Path| {
            let file = open_for_mapping(name).map_err(Error::io(&path))?;
            match lock(&file) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Err(Error::Locked(path.clone()))
                }
                locked => locked.map(|()| file).map_err(Error::io(&path)),
            }
        };
        let (is_missing, draft) = (
            || path.symlink_metadata().is_err(),
            run_dir.join(DRAFT_NAME),
        );
        let new = is_missing().then(|| open_locked(&draft)).transpose()?;
        // Another writer may have revealed its draft before this one was opened.
        let (file, draft) = match new.filter(|_| is_missing()) {
            Some(file) => (file, Some(draft)),
            None => (open_locked(&path)?, None),
        };
        let prepare = || {
            let was_whole = file.metadata()?.len() >= LEAST_SIZE as u64;
            // Also for a file of full length, which may have holes.
            reserve_blocks(&file)?;
            // The umask must not shut readers out.
            file.set_permissions(Permissions::from_mode(MODE))?;
            Ok((Mapping::writable(&file)?, was_whole))
        };
        let (mapping, was_whole) = prepare().map_err(Error::io(&path))?;
        Ok((
            Self {
                file,
                mapping,
                path,
                draft,
            },
            was_whole,
        ))
    }

    /// Puts a new file where readers look for it.
    pub fn reveal(&mut self) -> Result<(), Error> {
        let renamed = self
            .draft
            .take()
            .map(|draft| std::fs::rename(draft, &self.path));
        renamed.unwrap_or(Ok(())).map_err(Error::io(&self.path))
    }

    /// Restores the file's length, and says whether it had that already.
    pub fn allocate(&self) -> io::Result<bool> {
        let was_whole = is_whole(&self.file)?;
        if !was_whole {
            reserve_blocks(&self.file)?;
        }
        Ok(was_whole)
    }

    pub fn is_deleted(&self) -> bool {
        match (self.file.metadata(), self.path.metadata()) {
            (Ok(own), Ok(found)) => own.nlink() == 0 || inode_of(&own) != inode_of(&found),
            (_, found) => found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        }
    }

    pub fn page(&self) -> &Page {
        self.mapping.page()
    }
}

impl Drop for PageFile {
    fn drop(&mut self) {
        // A child between fork and exec shares the descriptor, and would keep the lock after the close.
        // SAFETY: the descriptor is open, and the call touches no memory.
        unsafe { libc::flock(self.file.as_raw_fd(), libc::LOCK_UN) };
    }
}

fn is_whole(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.len() >= SIZE as u64)
}

fn lock(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the call touches no memory.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A store into a hole of a full file system would raise SIGBUS.
fn reserve_blocks(file: &File) -> io::Result<()> {
    loop {
        // SAFETY: the descriptor is open, and the call touches no memory.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, SIZE as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}
