//! Output files, which get their names only once all are whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use itertools::Itertools;
use unisono_output::text::listed;
use unisono_output::{Inputs, Kind, TEMPORARY_PREFIX, Target, Whole};
use walkdir::WalkDir;

use crate::formats::{Compression, Output, about, failure, is_aligned};
use crate::traces::Trace;

const ALIGNED: Kind = Kind {
    name: "an aligned trace",
    matches: is_aligned,
    may_stream: false,
};

/// One output.
pub struct Planned {
    pub name: PathBuf,
    pub compression: Compression,
    /// The indexes of those that go into it.
    pub traces: Vec<usize>,
    pub is_merged: bool,
}

/// With `merge`, one output for each format that can be merged. Otherwise one for each trace.
pub fn plan(traces: &[Trace], merge: bool) -> Vec<Planned> {
    let merged_name = |index: usize| traces[index].recording.merged_name().filter(|_| merge);
    let groups = (0..traces.len()).into_group_map_by(|&index| merged_name(index).ok_or(index));
    let planned = |members: Vec<usize>| {
        let compressions = members
            .iter()
            .map(|&index| traces[index].recording.compression);
        let compression = compressions.max().unwrap_or_default();
        let merged = merged_name(members[0]).map(|it| format!("{it}{}", compression.suffix()));
        Planned {
            is_merged: merged.is_some(),
            name: merged.map_or_else(|| traces[members[0]].name.clone(), Into::into),
            compression,
            traces: members,
        }
    };
    groups.into_values().sorted().map(planned).collect()
}

/// The output directory.
pub struct Outputs {
    directory: PathBuf,
    targets: Vec<Target>,
    /// The directories that were made here, and are to go again after a failure.
    provisional: Vec<PathBuf>,
}

impl Outputs {
    /// Refuses outputs that cannot be written. Each comes as its inputs and its name. The other
    /// traces are safe too, since only an aligned file is replaced, and that is refused as an input.
    pub fn new<'a>(
        directory: &Path,
        planned: impl Iterator<Item = (Vec<&'a Path>, PathBuf)>,
    ) -> Result<Self> {
        let mut outputs = Self {
            directory: directory.into(),
            targets: Vec::new(),
            provisional: Vec::new(),
        };
        let (mut paths, mut files) = (HashSet::new(), HashSet::new());
        for (inputs, name) in planned {
            let path = directory.join(name);
            let target = Target::new(&path, ALIGNED, Inputs::of(inputs));
            outputs
                .targets
                .push(target.map_err(|error| refusal(&path, error))?);
            if path.canonicalize().is_ok_and(|file| !files.insert(file)) {
                return Err(refusal(
                    &path,
                    "a link makes it one file with another output",
                ));
            }
            if let Some(path) = paths.replace(path) {
                bail!("two outputs would be {}; rename that trace", path.display());
            }
        }
        outputs.refuse_leftovers(&paths)?;
        Ok(outputs)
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
        let leftovers = Vec::from_iter(paths.filter(is_leftover).sorted());
        if leftovers.is_empty() {
            return Ok(());
        }
        bail!(
            "an earlier run of `align` left {}, which would not be replaced, and would load as part of this job; \
             delete what it left, or pass another --out",
            listed(leftovers.iter().map(|it| it.display()), 1)
        )
    }

    pub fn make_directories(&mut self) -> Result<()> {
        for directory in self.targets.iter().map(|it| it.path().with_file_name("")) {
            let is_new = |it: &&Path| !it.exists() && !it.as_os_str().is_empty();
            let new = Vec::from_iter(directory.ancestors().take_while(is_new));
            (self.provisional).extend(new.into_iter().rev().map(Path::to_owned));
            fs::create_dir_all(&directory).map_err(failure(&directory))?;
        }
        Ok(())
    }

    pub fn create(&self, index: usize, compression: Compression) -> Result<Output> {
        Output::open(&self.targets[index], compression)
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

fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    about(path, format_args!("{cause}; pass another --out"))
}

impl Drop for Outputs {
    fn drop(&mut self) {
        for directory in self.provisional.iter().rev() {
            let _ = fs::remove_dir(directory);
        }
    }
}
