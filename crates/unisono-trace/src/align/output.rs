//! Output files, which get their names only once all are whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use unisono_output::{Draft, Inputs, Kind, TEMPORARY_PREFIX, Target, Whole, head};
use walkdir::WalkDir;

use super::compression::{Compression, Encoder, decode};
use super::error::{Abort, about};
use super::inputs::Input;
use super::{Request, Trace, TraceInfo};

const CHUNK: usize = 256 << 10;

const ALIGNED: Kind = Kind {
    name: "an aligned trace",
    matches: is_aligned,
    may_stream: false,
};

/// Every output begins with the field that records what was done.
fn is_aligned(file: File) -> bool {
    let head = decode(BufReader::new(file)).map_or(String::new(), |(_, content)| head(content));
    String::from_iter(head.split_whitespace()).starts_with(r#"{"unisono":{"version":"#)
}

/// The output directory.
pub struct Outputs {
    directory: PathBuf,
    /// The directories that were made here, and are to go again after a failure.
    provisional: Vec<PathBuf>,
}

impl Outputs {
    /// Refuses outputs that cannot be written. Each trace comes with its output's name.
    pub fn plan<'a>(
        request: &Request,
        traces: impl Iterator<Item = (&'a Input, &'a PathBuf)>,
    ) -> Result<Self> {
        let outputs = Self {
            directory: request.out.clone(),
            provisional: Vec::new(),
        };
        if !request.merge {
            let (mut paths, mut files) = (HashSet::new(), HashSet::new());
            for (input, name) in traces {
                let path = outputs.target_for(input, name)?.path().to_owned();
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
    fn target_for(&self, input: &Input, name: &Path) -> Result<Target> {
        target(&self.directory.join(name), Inputs::of([&input.path]))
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
        let depth = |path: &PathBuf| Some(path.strip_prefix(&self.directory).ok()?.iter().count());
        let deepest = replaced.iter().filter_map(depth).fold(1, usize::max);
        let entries = WalkDir::new(&self.directory).max_depth(deepest).into_iter();
        let paths = entries.flatten().map(|entry| entry.into_path());
        let leftovers = Vec::from_iter(paths.filter(is_leftover));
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

    /// Makes those of the outputs with these names.
    pub fn make_directories<'a>(&mut self, names: impl Iterator<Item = &'a Path>) -> Result<()> {
        for directory in names.map(|name| self.directory.join(name).with_file_name("")) {
            let is_new = |it: &&Path| !it.exists() && !it.as_os_str().is_empty();
            let new = Vec::from_iter(directory.ancestors().take_while(is_new));
            (self.provisional).extend(new.into_iter().rev().map(Path::to_owned));
            fs::create_dir_all(&directory).map_err(failure(&directory))?;
        }
        Ok(())
    }

    pub fn create(&self, info: &TraceInfo) -> Result<Output> {
        Output::open(self.target_for(&info.input, &info.name)?, info.compression)
    }

    pub fn create_merged(&mut self, traces: &[Trace]) -> Result<Output> {
        let compressions = traces.iter().map(|trace| trace.info.compression);
        let compression = compressions.max().unwrap_or_default();
        let name = PathBuf::from(format!("merged.json{}", compression.suffix()));
        let path = self.directory.join(&name);
        let inputs = Inputs::of(traces.iter().map(|trace| &trace.info.input.path));
        let target = target(&path, inputs)?;
        self.refuse_leftovers(&[path].into())?;
        self.make_directories([&*name].into_iter())?;
        Output::open(target, compression)
    }

    pub fn commit(mut self, files: Vec<Whole>) -> Result<Vec<PathBuf>> {
        for file in &files {
            file.check().map_err(|error| refusal(file.path(), error))?;
        }
        self.provisional.clear();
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
        for directory in self.provisional.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
    }
}

/// A file that is being written. Dropping it deletes it.
pub struct Output {
    /// What is yet to be written.
    pub pending: Vec<u8>,
    sink: Encoder,
    path: PathBuf,
}

impl Output {
    fn open(target: Target, compression: Compression) -> Result<Self> {
        let path = target.path().to_owned();
        let draft = target.create().map_err(failure(&path))?;
        Ok(Self {
            pending: Vec::with_capacity(2 * CHUNK),
            sink: Encoder::new(draft, compression).map_err(failure(&path))?,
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
        let draft = self.write_pending().and_then(|()| self.sink.finish());
        draft.and_then(Draft::finish).map_err(failure(&self.path))
    }

    pub fn failure(&self, error: io::Error) -> Error {
        failure(&self.path)(error)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}
