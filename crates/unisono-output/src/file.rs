//! An output is written under a temporary name, and takes its own only when it is whole.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::inputs::{Access, Inputs, identity};

/// How the names of unfinished files begin.
pub const TEMPORARY_PREFIX: &str = ".unisono-";
const HEAD_BYTES: u64 = 1024;
const OWNER_WRITES: u32 = 0o200;

/// A kind of output.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// With its article, such as "a report".
    pub name: &'static str,
    /// Whether a file is of this kind, from this release or an earlier one.
    pub matches: fn(File) -> bool,
    /// Whether it may go to a pipe, a terminal or `/dev/stdout` too.
    pub may_stream: bool,
}

/// The start of a file as text, by which a [`Kind`] recognizes its files.
pub fn head(file: impl Read) -> String {
    let mut bytes = Vec::new();
    // What could be read before a failure still tells the kind.
    let _ = file.take(HEAD_BYTES).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Adds to a failure the file, and the flag that named it.
pub fn cannot_write(path: &Path, flag: &str) -> impl Fn(io::Error) -> io::Error {
    move |cause| {
        let message = format!(
            "cannot write {}: {cause}; pass another {flag}",
            path.display()
        );
        io::Error::new(cause.kind(), message)
    }
}

/// A place that an output may go to.
#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    /// None for a secret, which replaces nothing.
    kind: Option<Kind>,
    inputs: Inputs,
}

/// What is at a target now.
enum Found {
    /// Nothing, or a file to replace. The path leads past any symbolic link.
    Place(PathBuf, Access),
    /// The file of standard output or standard error, which the shell may have opened to append.
    Standard(File),
    Stream,
}

impl Target {
    /// Fails unless `path` is free, empty, or of this `kind` and not an input. Nothing is written.
    pub fn new(path: &Path, kind: Kind, inputs: Inputs) -> io::Result<Self> {
        let target = Self {
            path: path.into(),
            kind: Some(kind),
            inputs,
        };
        target.examine().map(|_| target)
    }

    /// A file for its owner alone. Writing it fails with [`ErrorKind::AlreadyExists`] if there is one.
    pub fn secret(path: &Path) -> Self {
        Self {
            path: path.into(),
            kind: None,
            inputs: Inputs::default(),
        }
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is where standard output goes, so that no other text belongs there.
    pub fn is_standard_output(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| copy_if_open_on(io::stdout(), &found).is_some())
    }

    /// Writes the whole output at once.
    pub fn write(&self, content: impl AsRef<[u8]>) -> io::Result<()> {
        let mut draft = self.create()?;
        draft.write_all(content.as_ref())?;
        draft.finish()?.commit()
    }

    /// Begins the output.
    pub fn create(&self) -> io::Result<Draft> {
        let (file, names) = match self.examine()? {
            Found::Standard(file) => (file, None),
            Found::Stream => (File::options().write(true).open(&self.path)?, None),
            Found::Place(path, access) => {
                let (file, temporary) = tempfile::Builder::new()
                    .prefix(TEMPORARY_PREFIX)
                    .permissions(Permissions::from_mode(access.for_any_group()))
                    .tempfile_in(path.with_file_name(""))
                    .map_err(without_temporary_name)?
                    .into_parts();
                access.grant(&file);
                (file, Some((temporary, path)))
            }
        };
        let target = self.clone();
        let whole = Whole { target, names };
        Ok(Draft { file, whole })
    }

    fn examine(&self) -> io::Result<Found> {
        let refuse = |cause: &str| Err(io::Error::new(ErrorKind::AlreadyExists, cause));
        let Some(kind) = self.kind else {
            return Ok(Found::Place(self.path.clone(), Access::SECRET));
        };
        let found = match fs::metadata(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if self.path.is_symlink() => return refuse("it is a link to a missing file"),
            Err(_) => return Ok(Found::Place(self.path.clone(), self.inputs.access(None))),
            Ok(found) => found,
        };
        if self.inputs.contain(&found) {
            return refuse("it is an input, and would be overwritten");
        }
        let standard =
            copy_if_open_on(io::stdout(), &found).or_else(|| copy_if_open_on(io::stderr(), &found));
        let is_stream = found.file_type().is_fifo() || found.file_type().is_char_device();
        if kind.may_stream && (standard.is_some() || is_stream) {
            return Ok(standard.map_or(Found::Stream, Found::Standard));
        }
        if found.is_dir() {
            return refuse("it is a directory");
        }
        if standard.is_some() || !found.is_file() {
            return refuse("it is a pipe, a device or standard output, and a file is needed");
        }
        // An empty file, as from `mktemp`, has nothing to lose.
        if found.len() > 0 && !(kind.matches)(File::open(&self.path)?) {
            return refuse(&format!("it exists, and is not {}", kind.name));
        }
        // The output of a read-only input is read-only too, and nobody meant to protect it.
        let mode = self.inputs.access(None).mode;
        if found.permissions().readonly() && mode & OWNER_WRITES != 0 {
            return refuse("it is read-only");
        }
        let access = self.inputs.access(Some(&found));
        Ok(Found::Place(self.path.canonicalize()?, access))
    }
}

fn without_temporary_name(error: io::Error) -> io::Error {
    let cause = match error.kind() {
        ErrorKind::NotFound => "its directory does not exist".into(),
        kind => format!("no file can be created in its directory ({kind})"),
    };
    io::Error::new(error.kind(), cause)
}

fn copy_if_open_on(stream: impl AsFd, found: &Metadata) -> Option<File> {
    let copy = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    (identity(&copy.metadata().ok()?) == identity(found)).then_some(copy)
}

/// An output that is being written. Dropping it deletes it.
#[derive(Debug)]
pub struct Draft {
    file: File,
    whole: Whole,
}

impl Draft {
    /// Waits for the disk. A network file system may report a full quota no sooner than this.
    pub fn finish(self) -> io::Result<Whole> {
        if self.whole.names.is_some() {
            self.file.sync_data()?;
        }
        Ok(self.whole)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A finished output, still under its temporary name. Dropping it deletes it.
#[derive(Debug)]
pub struct Whole {
    target: Target,
    /// Its name now, and the one to come. A stream has none.
    names: Option<(TempPath, PathBuf)>,
}

impl Whole {
    /// The target's path, as it was given.
    pub fn path(&self) -> &Path {
        self.target.path()
    }

    /// Fails if something else has come to the target meanwhile.
    pub fn check(&self) -> io::Result<()> {
        self.target.examine().map(drop)
    }

    /// Gives the output its name.
    pub fn commit(self) -> io::Result<()> {
        self.check()?;
        Ok(match (self.names, self.target.kind) {
            (Some((temporary, path)), Some(_)) => temporary.persist(path),
            (Some((temporary, path)), None) => temporary.persist_noclobber(path),
            (None, _) => Ok(()),
        }?)
    }
}
