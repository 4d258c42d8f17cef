//! The page as mapped memory, and a reader's handle on whichever file is the page now.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use crate::page::{FILE_NAME, LEAST_SIZE, Page, SIZE};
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

/// A file that a [`PageHandle`] has mapped.
#[derive(Debug)]
struct Mapped {
    mapping: Mapping,
    inode: Inode,
    /// The one that was mapped before, or null.
    earlier: *mut Mapped,
}

impl Mapped {
    fn page(&self) -> *mut Page {
        self.mapping.0.as_mut_ptr().cast()
    }
}

/// A read-only view that can move to a new file while other threads read the old one.
///
/// It has no lock, since a child that was forked while one was held could never take it.
#[derive(Debug)]
pub(crate) struct PageHandle {
    current: AtomicPtr<Page>,
    /// A list of every file mapped so far. None is unmapped, since a thread may still be in it.
    newest: AtomicPtr<Mapped>,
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
        let mut handle = Self {
            current: AtomicPtr::default(),
            newest: AtomicPtr::default(),
            path,
        };
        *handle.current.get_mut() = handle.map()?;
        Ok(handle)
    }

    #[inline]
    pub fn page(&self) -> &Page {
        // SAFETY: `current` always points at a mapping in the list, which only grows. See `Mapping::page`.
        unsafe { &*self.current.load(Ordering::Acquire) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Moves to the file now at the path, if that is another one.
    pub fn remap(&self) -> Result<(), Error> {
        let meta = fs::metadata(&self.path).map_err(|error| open_error(&self.path, error))?;
        check_shape(&self.path, &meta)?;
        let current = self.current.load(Ordering::Acquire);
        let is_current = |it: &Mapped| it.inode == inode_of(&meta) && it.page() == current;
        if !self.mapped().any(is_current) {
            // If another thread has moved on meanwhile, its file is as new or newer.
            let (new, order) = (self.map()?, Ordering::AcqRel);
            let _ = (self.current).compare_exchange(current, new, order, Ordering::Acquire);
        }
        Ok(())
    }

    /// Maps the file at the path, and adds it to the list.
    fn map(&self) -> Result<*mut Page, Error> {
        let (inode, mapping) = map_checked(&self.path)?;
        let new = Box::new(Mapped {
            mapping,
            inode,
            earlier: null_mut(),
        });
        let (page, new) = (new.page(), Box::into_raw(new));
        let _ = (self.newest).fetch_update(Ordering::AcqRel, Ordering::Acquire, |earlier| {
            // SAFETY: `new` is valid, and no other thread sees it before this update succeeds.
            unsafe { (*new).earlier = earlier };
            Some(new)
        });
        Ok(page)
    }

    fn mapped(&self) -> impl Iterator<Item = &Mapped> {
        // SAFETY: each pointer is null or to an entry, which neither changes nor goes before `self` does.
        let entry = |pointer: *mut Mapped| unsafe { pointer.as_ref() };
        let newest = entry(self.newest.load(Ordering::Acquire));
        std::iter::successors(newest, move |mapped| entry(mapped.earlier))
    }
}

impl Drop for PageHandle {
    fn drop(&mut self) {
        let mut next = *self.newest.get_mut();
        while !next.is_null() {
            // SAFETY: each entry came from `Box::into_raw`, and is in the list once.
            next = unsafe { Box::from_raw(next) }.earlier;
        }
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
    } else if meta.len() < LEAST_SIZE as u64 {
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
