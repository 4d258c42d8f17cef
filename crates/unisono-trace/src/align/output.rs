//! Output files, which get their names only once all are whole.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use unisono_output::{Draft, Inputs, Kind, TEMPORARY_PREFIX, Target, Whole, head};

use super::scanner::GZIP_MAGIC;
use super::{Error, Request, Trace, TraceInfo};

const CHUNK: usize = 256 << 10;
/// The fastest level whose output is near the usual size.
const COMPRESSION: Compression = Compression::new(2);

const ALIGNED: Kind = Kind {
    name: "an aligned trace",
    matches: is_aligned,
    may_stream: false,
};

/// Every output begins with the field that records what was done.
fn is_aligned(file: File) -> bool {
    let mut reader = BufReader::new(file);
    let head = match (reader.fill_buf()).is_ok_and(|start| start.starts_with(&GZIP_MAGIC)) {
        true => head(GzDecoder::new(reader)),
        false => head(reader),
    };
    String::from_iter(head.split_whitespace()).starts_with(r#"{"unisono":{"version":"#)
}

/// The output directory.
pub struct Outputs {
    directory: PathBuf,
    /// Whether it was made here, and is to go again after a failure.
    is_provisional: bool,
}

impl Outputs {
    /// Refuses at once what is plain from the names.
    pub fn plan(request: &Request) -> Result<Self, Error> {
        let outputs = Self {
            directory: request.out.clone(),
            is_provisional: false,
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
        if !request.merge {
            let (mut paths, mut files) = (HashSet::new(), HashSet::new());
            for trace in &request.traces {
                let path = outputs.target_for(trace)?.path().to_owned();
                if path.canonicalize().is_ok_and(|file| !files.insert(file)) {
                    return Err(refusal(
                        &path,
                        "a link makes it one file with another output",
                    ));
                }
                paths.insert(path);
            }
            outputs.refuse_leftovers(&paths)?;
        }
        Ok(outputs)
    }

    /// The other traces are safe too, since an aligned one is refused as an input.
    fn target_for(&self, trace: &Path) -> Result<Target, Error> {
        let name = trace.file_name().unwrap_or_default();
        target(&self.directory.join(name), Inputs::of([trace]))
    }

    /// Viewers take every trace in a directory for a rank of one job, on one base.
    fn refuse_leftovers(&self, replaced: &HashSet<PathBuf>) -> Result<(), Error> {
        let is_leftover = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !replaced.contains(path)
                && !name.starts_with(TEMPORARY_PREFIX)
                && path.is_file()
                && File::open(path).is_ok_and(is_aligned)
        };
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let leftovers = Vec::from_iter(entries.map(|entry| entry.path()).filter(is_leftover));
        let Some(first) = leftovers.iter().min() else {
            return Ok(());
        };
        let more = match leftovers.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(Error::new(format_args!(
            "an earlier run of `align` left {}{more}, which would not be replaced, and would load as part of this job; \
             delete what it left, or pass another --out",
            first.display()
        )))
    }

    pub fn make_directory(&mut self) -> Result<(), Error> {
        self.is_provisional = !self.directory.exists();
        fs::create_dir_all(&self.directory).map_err(|error| Error::writing(&self.directory, error))
    }

    pub fn create(&self, info: &TraceInfo) -> Result<Output, Error> {
        Output::open(self.target_for(&info.path)?, info.is_gzip)
    }

    pub fn create_merged(&mut self, traces: &[Trace]) -> Result<Output, Error> {
        let is_gzip = traces.iter().any(|trace| trace.info.is_gzip);
        let path = (self.directory).join(if is_gzip {
            "merged.json.gz"
        } else {
            "merged.json"
        });
        let inputs = Inputs::of(traces.iter().map(|trace| &trace.info.path));
        let target = target(&path, inputs)?;
        self.refuse_leftovers(&[path].into())?;
        self.make_directory()?;
        Output::open(target, is_gzip)
    }

    pub fn commit(mut self, files: Vec<Whole>) -> Result<Vec<PathBuf>, Error> {
        for file in &files {
            file.check().map_err(|error| refusal(file.path(), error))?;
        }
        self.is_provisional = false;
        let rename = |file: Whole| {
            let path = file.path().to_owned();
            file.commit()
                .map_err(|error| Error::writing(&path, error))?;
            Ok(path)
        };
        files.into_iter().map(rename).collect()
    }
}

fn target(path: &Path, inputs: Inputs) -> Result<Target, Error> {
    Target::new(path, ALIGNED, inputs).map_err(|error| refusal(path, error))
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::about(path, format_args!("{cause}; pass another --out"))
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if self.is_provisional {
            let _ = fs::remove_dir(&self.directory);
        }
    }
}

enum Sink {
    Plain(Draft),
    Gzip(Box<GzEncoder<Draft>>),
}

/// A file that is being written. Dropping it deletes it.
pub struct Output {
    /// What is yet to be written.
    pub pending: Vec<u8>,
    sink: Sink,
    path: PathBuf,
}

impl Output {
    fn open(target: Target, is_gzip: bool) -> Result<Self, Error> {
        let path = target.path().to_owned();
        let draft = target
            .create()
            .map_err(|error| Error::writing(&path, error))?;
        Ok(Self {
            pending: Vec::with_capacity(2 * CHUNK),
            sink: match is_gzip {
                true => Sink::Gzip(Box::new(GzEncoder::new(draft, COMPRESSION))),
                false => Sink::Plain(draft),
            },
            path,
        })
    }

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

    pub fn finish(mut self) -> Result<Whole, Error> {
        let draft = self.write_pending().and_then(|()| match self.sink {
            Sink::Plain(draft) => Ok(draft),
            Sink::Gzip(encoder) => encoder.finish(),
        });
        (draft.and_then(Draft::finish)).map_err(|error| Error::writing(&self.path, error))
    }

    pub fn failure(&self, error: io::Error) -> Error {
        Error::writing(&self.path, error)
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
