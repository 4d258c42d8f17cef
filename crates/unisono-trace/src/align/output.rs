//! Output files, which get their names only once all are whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use unisono_output::{Draft, Inputs, Kind, TEMPORARY_PREFIX, Target, Whole, head};

use super::error::{Abort, about};
use super::scanner::GZIP_MAGIC;
use super::{Request, Trace, TraceInfo};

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
    /// Refuses outputs that cannot be written, before any trace is read.
    pub fn plan(request: &Request) -> Result<Self> {
        let outputs = Self {
            directory: request.out.clone(),
            is_provisional: false,
        };
        if !request.merge {
            let (mut paths, mut files) = (HashSet::new(), HashSet::new());
            for trace in &request.traces {
                let path = outputs.target_for(trace)?.path().to_owned();
                if path.canonicalize().is_ok_and(|file| !files.insert(file)) {
                    let cause = "a link makes it one file with another output";
                    return Err(refusal(&path, cause));
                }
                paths.insert(path);
            }
            outputs.refuse_leftovers(&paths)?;
        }
        Ok(outputs)
    }

    /// The other traces are safe too, since an aligned one is refused as an input.
    fn target_for(&self, trace: &Path) -> Result<Target> {
        let name = trace.file_name().unwrap_or_default();
        target(&self.directory.join(name), Inputs::of([trace]))
    }

    /// Viewers take every trace in a directory for a rank of one job, on one base.
    fn refuse_leftovers(&self, replaced: &HashSet<PathBuf>) -> Result<()> {
        let is_leftover = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            !replaced.contains(path)
                && !name.starts_with(TEMPORARY_PREFIX)
                && path.is_file()
                && File::open(path).is_ok_and(is_aligned)
        };
        let entries = self.directory.read_dir().into_iter().flatten().flatten();
        let leftovers = Vec::from_iter(entries.map(|entry| entry.path()).filter(is_leftover));
        let Some(first) = leftovers.iter().min() else {
            return Ok(());
        };
        let more = match leftovers.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        bail!(
            "an earlier run of `align` left {}{more}, which would not be replaced, and would load as part of this job; \
             delete what it left, or pass another --out",
            first.display()
        )
    }

    pub fn make_directory(&mut self) -> Result<()> {
        self.is_provisional = !self.directory.exists();
        fs::create_dir_all(&self.directory).map_err(failure(&self.directory))
    }

    pub fn create(&self, info: &TraceInfo) -> Result<Output> {
        Output::open(self.target_for(&info.path)?, info.is_gzip)
    }

    pub fn create_merged(&mut self, traces: &[Trace]) -> Result<Output> {
        let is_gzip = traces.iter().any(|trace| trace.info.is_gzip);
        let suffix = if is_gzip { ".gz" } else { "" };
        let path = self.directory.join(format!("merged.json{suffix}"));
        let inputs = Inputs::of(traces.iter().map(|trace| &trace.info.path));
        let target = target(&path, inputs)?;
        self.refuse_leftovers(&[path].into())?;
        self.make_directory()?;
        Output::open(target, is_gzip)
    }

    pub fn commit(mut self, files: Vec<Whole>) -> Result<Vec<PathBuf>> {
        for file in &files {
            file.check().map_err(|error| refusal(file.path(), error))?;
        }
        self.is_provisional = false;
        let rename = |file: Whole| {
            let path = file.path().to_owned();
            file.commit().map_err(failure(&path))?;
            Ok(path)
        };
        files.into_iter().map(rename).collect()
    }
}

fn target(path: &Path, inputs: Inputs) -> Result<Target> {
    Target::new(path, ALIGNED, inputs).map_err(|error| refusal(path, error))
}

fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    about(path, format_args!("{cause}; pass another --out"))
}

fn failure(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Abort::Writing(path.into(), cause).into()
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
    fn open(target: Target, is_gzip: bool) -> Result<Self> {
        let path = target.path().to_owned();
        let draft = target.create().map_err(failure(&path))?;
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
    pub fn spill(&mut self) -> Result<()> {
        if self.pending.len() < CHUNK {
            return Ok(());
        }
        self.write_pending().map_err(failure(&self.path))
    }

    /// Adds all of a file, from its start.
    pub fn append(&mut self, mut file: impl Read + Seek) -> Result<()> {
        let mut read = file.rewind().map(|()| 1);
        while read.map_err(failure(&self.path))? > 0 {
            self.spill()?;
            read = (file.by_ref().take(CHUNK as u64)).read_to_end(&mut self.pending);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Whole> {
        let draft = self.write_pending().and_then(|()| match self.sink {
            Sink::Plain(draft) => Ok(draft),
            Sink::Gzip(encoder) => encoder.finish(),
        });
        draft.and_then(Draft::finish).map_err(failure(&self.path))
    }

    pub fn failure(&self, error: io::Error) -> Error {
        failure(&self.path)(error)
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
