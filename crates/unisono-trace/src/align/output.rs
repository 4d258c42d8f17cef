//! Output files, which get their names only once all are whole.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempPath;

use super::{Error, Request, Survey, Trace};

const CHUNK: usize = 256 << 10;
/// The fastest level whose output is near the usual size.
const COMPRESSION: Compression = Compression::new(2);

/// The output directory.
pub struct Outputs {
    directory: PathBuf,
    /// Whether it was made here, and is to go again after a failure.
    is_provisional: bool,
    /// The device and inode of each trace.
    inputs: HashSet<(u64, u64)>,
}

impl Outputs {
    /// Refuses at once what is plain from the names.
    pub fn plan(request: &Request) -> Result<Self, Error> {
        let mut outputs = Self {
            directory: request.out.clone(),
            is_provisional: false,
            inputs: HashSet::new(),
        };
        let mut names = HashMap::new();
        for path in &request.traces {
            let metadata = fs::metadata(path).map_err(|error| Error::about(path, error))?;
            let Some(name) = path.file_name().filter(|_| metadata.is_file()) else {
                let cause = "it is not a regular file; name each trace's file";
                return Err(Error::about(path, cause));
            };
            if let Some(other) = names.insert(name, path) {
                let other = other.display();
                let cause = format!("{other} has the same file name; rename one of them");
                return Err(Error::about(path, cause));
            }
            outputs.inputs.insert((metadata.dev(), metadata.ino()));
        }
        let is_unknown =
            |file: &&PathBuf| file.file_name().is_none_or(|it| !names.contains_key(it));
        if let Some(file) = request.ranks.iter().map(|(file, _)| file).find(is_unknown) {
            return Err(Error::about(
                file,
                "--rank names it, but it is not among the traces",
            ));
        }
        if names.is_empty() {
            return Err(Error::new("there is no trace to align"));
        }
        for name in names.keys().filter(|_| !request.merge) {
            outputs.check_target(&request.out.join(name))?;
        }
        Ok(outputs)
    }

    fn check_target(&self, path: &Path) -> Result<(), Error> {
        match fs::metadata(path) {
            Ok(found) if self.inputs.contains(&(found.dev(), found.ino())) => Err(Error::about(
                path,
                "it is an input, and would be overwritten; pass another --out",
            )),
            Ok(found) if found.is_dir() => {
                Err(Error::about(path, "it is a directory; pass another --out"))
            }
            _ => Ok(()),
        }
    }

    pub fn make_directory(&mut self) -> Result<(), Error> {
        self.is_provisional = !self.directory.exists();
        fs::create_dir_all(&self.directory).map_err(|error| Error::writing(&self.directory, error))
    }

    pub fn create(&self, survey: &Survey) -> Result<Output, Error> {
        let name = survey.path.file_name().unwrap_or_default();
        self.open(self.directory.join(name), survey.is_gzip)
    }

    pub fn create_merged(&mut self, traces: &[Trace]) -> Result<Output, Error> {
        let is_gzip = traces.iter().any(|trace| trace.survey.is_gzip);
        let path = (self.directory).join(if is_gzip {
            "merged.json.gz"
        } else {
            "merged.json"
        });
        self.check_target(&path)?;
        self.make_directory()?;
        self.open(path, is_gzip)
    }

    fn open(&self, path: PathBuf, is_gzip: bool) -> Result<Output, Error> {
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".unisono-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.directory)
            .map_err(|error| Error::writing(&path, error))?
            .into_parts();
        Ok(Output {
            pending: Vec::with_capacity(2 * CHUNK),
            sink: match is_gzip {
                true => Sink::Gzip(Box::new(GzEncoder::new(file, COMPRESSION))),
                false => Sink::Plain(file),
            },
            names: Written { temporary, path },
        })
    }

    pub fn commit(mut self, files: Vec<Written>) -> Result<Vec<PathBuf>, Error> {
        self.is_provisional = false;
        let rename = |Written { temporary, path }| match temporary.persist(&path) {
            Ok(()) => Ok(path),
            Err(failure) => Err(Error::writing(&path, failure.error)),
        };
        files.into_iter().map(rename).collect()
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if self.is_provisional {
            let _ = fs::remove_dir(&self.directory);
        }
    }
}

enum Sink {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
}

/// A file that is being written. Dropping it deletes it.
pub struct Output {
    /// What is yet to be written.
    pub pending: Vec<u8>,
    sink: Sink,
    names: Written,
}

/// A whole file, still under a temporary name. Dropping it deletes it.
pub struct Written {
    temporary: TempPath,
    path: PathBuf,
}

impl Output {
    pub fn push(&mut self, text: impl AsRef<[u8]>) {
        self.pending.extend_from_slice(text.as_ref());
    }

    /// Writes what is pending, if it is much.
    #[inline]
    pub fn spill(&mut self) -> Result<(), Error> {
        if self.pending.len() < CHUNK {
            return Ok(());
        }
        self.write_pending().map_err(|error| self.failure(error))
    }

    pub fn finish(mut self) -> Result<Written, Error> {
        // A network file system may report a full quota no sooner than this.
        let finished = self.write_pending().and_then(|()| match &mut self.sink {
            Sink::Plain(file) => file.sync_data(),
            Sink::Gzip(encoder) => encoder
                .try_finish()
                .and_then(|()| encoder.get_ref().sync_data()),
        });
        finished.map_err(|error| self.failure(error))?;
        Ok(self.names)
    }

    pub fn failure(&self, error: io::Error) -> Error {
        Error::writing(&self.names.path, error)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        match &mut self.sink {
            Sink::Plain(file) => file.write_all(&self.pending)?,
            Sink::Gzip(encoder) => encoder.write_all(&self.pending)?,
        }
        self.pending.clear();
        Ok(())
    }
}
