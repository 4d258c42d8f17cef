//! The page as mapped memory, and a reader's handle on whichever file is the page now.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};

use crate::page::{FILE_NAME, Page, SIZE};
use crate::{Error, check_run_dir};

/// [`SIZE`] bytes of shared memory.
#[derive(Debug)]
pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    #[cfg(feature = "writer")]
    pub fn writable(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(SIZE).map_raw(file).map(Self)
    }

    fn read_only(file: &File) -> io::Result<Self> {
        MmapOptions::new()
            .len(SIZE)
            .map_raw_read_only(file)
            .map(Self)
    }

    pub fn page(&self) -> &Page {
        // SAFETY: the mapping is page-aligned, SIZE bytes long and lives as long as `self`.
        // A `Page` is all atomics, so any contents are valid and other processes may change them.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// A read-only view that can move to a new file while other threads read the old one.
#[derive(Debug)]
pub(crate) struct PageHandle {
    current: AtomicPtr<Page>,
    /// The current file's. It is outside the mutex so that finding no change takes no lock: a child
    /// that is forked while the lock is held could never take it.
    inode: [AtomicU64; 2],
    /// Every file mapped so far, the current one last. None is unmapped, since a thread may still be in it.
    mapped: Mutex<Vec<Mapping>>,
    path: PathBuf,
}

type Inode = [u64; 2];

pub(crate) fn inode_of(meta: &Metadata) -> Inode {
    [meta.dev(), meta.ino()]
}

impl PageHandle {
    pub fn open(run_dir: &Path) -> Result<Self, Error> {
        // Absolute, so that the process may change its directory.
        let path = path::absolute(run_dir.join(FILE_NAME)).map_err(Error::io(run_dir))?;
        let (inode, mapping) = map_checked(&path)?;
        Ok(Self {
            current: AtomicPtr::new(mapping.0.as_mut_ptr().cast()),
            inode: inode.map(AtomicU64::new),
            mapped: Mutex::new(vec![mapping]),
            path,
        })
    }

    #[inline]
    pub fn page(&self) -> &Page {
        // SAFETY: `current` always points at a mapping in `mapped`, which only grows. See `Mapping::page`.
        unsafe { &*self.current.load(Ordering::Acquire) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves to the file now at the path, if that is another one.
    pub fn remap(&self) -> Result<(), Error> {
        let meta = fs::metadata(&self.path).map_err(|error| open_error(&self.path, error))?;
        check_shape(&self.path, &meta)?;
        let current = || {
            self.inode
                .each_ref()
                .map(|word| word.load(Ordering::Acquire))
        };
        if current() == inode_of(&meta) {
            return Ok(());
        }
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        let (inode, mapping) = map_checked(&self.path)?;
        if current() != inode {
            self.current
                .store(mapping.0.as_mut_ptr().cast(), Ordering::Release);
            mapped.push(mapping);
            for (word, value) in self.inode.iter().zip(inode) {
                word.store(value, Ordering::Release);
            }
        }
        Ok(())
    }
}

fn map_checked(path: &Path) -> Result<(Inode, Mapping), Error> {
    // Without O_NONBLOCK, a FIFO of that name would hang the caller.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    // After the open, so that nobody can create the directory in between.
    path.parent().map_or(Ok(()), check_run_dir)?;
    let file = file.map_err(|error| open_error(path, error))?;
    let meta = file.metadata().map_err(Error::io(path))?;
    check_shape(path, &meta)?;
    let mapping = Mapping::read_only(&file).map_err(Error::io(path))?;
    mapping.page().check_header(path)?;
    Ok((inode_of(&meta), mapping))
}

fn check_shape(path: &Path, meta: &Metadata) -> Result<(), Error> {
    if !meta.is_file() {
        Err(Error::Foreign(path.to_owned()))
    } else if meta.nlink() == 0 {
        // A deleted file that is still mounted here.
        Err(Error::NoPage(path.to_owned()))
    } else if meta.len() < SIZE as u64 {
        Err(Error::Truncated(path.to_owned()))
    } else {
        Ok(())
    }
}

fn open_error(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::NoPage(path.to_owned()),
        _ => Error::io(path)(error),
    }
}
