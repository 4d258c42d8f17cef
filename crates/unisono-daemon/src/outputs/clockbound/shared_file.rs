//! A small file that is locked and mapped, and keeps its inode from one daemon to the next.
#![allow(unsafe_code)]

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use anyhow::{Result, anyhow};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use unisono_client::writer::{create_readable_dir, open_for_mapping};

const MODE: u32 = 0o644;

#[derive(Debug)]
pub struct SharedFile {
    pub path: PathBuf,
    /// Holds the lock.
    file: File,
    mapping: MmapRaw,
    /// A store past the end of a truncated file would raise SIGBUS.
    is_whole: bool,
}

impl SharedFile {
    /// Creates the file and its directory if they are missing. What it holds stays.
    pub fn open(path: PathBuf, words: usize) -> Result<Self> {
        let (file, mapping) =
            lock_and_map(&path, 8 * words).map_err(|error| explain(&path, &error))?;
        Ok(Self {
            path,
            file,
            mapping,
            is_whole: true,
        })
    }

    /// Whichever file is at the path now.
    pub fn reopened(&self) -> Result<Self> {
        Self::open(self.path.clone(), self.mapping.len() / 8)
    }

    /// Restores the length of a file that was truncated, and says whether it was deleted.
    pub fn check(&mut self) -> Result<bool> {
        let length = self.mapping.len() as u64;
        let deleted = self.file.metadata().and_then(|found| {
            if found.len() < length {
                reserve(&self.file, length)?;
            }
            Ok(found.nlink() == 0)
        });
        self.is_whole = deleted.is_ok();
        deleted.map_err(|error| explain(&self.path, &error))
    }

    /// The contents, or nothing after a [`check`](Self::check) that failed.
    pub fn words(&self) -> &[AtomicU64] {
        let count = usize::from(self.is_whole) * self.mapping.len() / 8;
        // SAFETY: the mapping is page-aligned, at least this long, and lives as long as `self`.
        // Any contents are valid as atomics, and other processes may change them.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), count) }
    }
}

fn lock_and_map(path: &Path, length: usize) -> io::Result<(File, MmapRaw)> {
    if let Some(dir) = path.parent() {
        create_readable_dir(dir)?;
    }
    let file = open_for_mapping(path)?;
    flock(&file, FlockOperation::NonBlockingLockExclusive)?;
    reserve(&file, length as u64)?;
    // The umask must not shut clients out.
    file.set_permissions(Permissions::from_mode(MODE))?;
    let mapping = MmapOptions::new().len(length).map_raw(&file)?;
    Ok((file, mapping))
}

/// A store into a hole of a full file system would raise SIGBUS too.
fn reserve(file: &File, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), 0, length)?)
}

fn explain(path: &Path, error: &io::Error) -> anyhow::Error {
    let path = path.display();
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!(
            "another daemon is already writing {path}; stop it, or choose another --clockbound-dir"
        ),
        _ => anyhow!(
            "cannot write {path}: {error}; --clockbound-dir needs a directory on a tmpfs, in which this user owns the files"
        ),
    }
}
