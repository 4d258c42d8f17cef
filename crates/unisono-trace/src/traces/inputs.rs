//! The files to read, what the flags say of each, and the names of their outputs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use unisono_output::TEMPORARY_PREFIX;
use walkdir::{DirEntry, WalkDir};

use super::request::{Selection, Subject};
use crate::formats::about;
use crate::history::are_alike;
use crate::progress::{Progress, proceed};

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub path: PathBuf,
    /// Whether it only lies in a directory that was given, and so need not be a trace.
    pub is_found: bool,
    /// As the flags say.
    pub rank: Option<u64>,
    pub host: Option<String>,
    canonical: PathBuf,
}

/// How many bytes all have.
pub fn bytes(inputs: &[Input]) -> u64 {
    let files = inputs.iter().flat_map(|input| input.path.metadata());
    files.map(|file| file.len()).sum::<u64>()
}

/// Each file once, however often it is named or found. The directory `out` is not searched.
pub fn list(selection: &Selection, out: Option<&Path>, progress: Progress) -> Result<Vec<Input>> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |path: PathBuf, is_found| {
        proceed(progress)?;
        let canonical = path.canonicalize().map_err(|error| about(&path, error))?;
        inputs.extend(seen.insert(canonical.clone()).then(|| Input {
            path,
            is_found,
            canonical,
            ..Input::default()
        }));
        anyhow::Ok(())
    };
    let (directories, files): (Vec<_>, Vec<_>) =
        selection.traces.iter().partition(|it| it.is_dir());
    for path in files {
        if !path.metadata().map_err(|it| about(path, it))?.is_file() {
            return Err(about(path, "it is neither a regular file nor a directory"));
        }
        add(path.clone(), false)?;
    }
    let out = out.and_then(|it| it.canonicalize().ok());
    let is_own = |entry: &DirEntry| {
        let is_out = || out.is_some() && entry.path().canonicalize().ok() == out;
        (entry.file_name().to_string_lossy()).starts_with(TEMPORARY_PREFIX)
            || entry.depth() > 0 && entry.file_type().is_dir() && is_out()
    };
    for directory in directories {
        let walk = WalkDir::new(directory).follow_links(true);
        for entry in (walk.sort_by_file_name().into_iter()).filter_entry(|it| !is_own(it)) {
            match entry {
                Ok(entry) if entry.file_type().is_file() => add(entry.into_path(), true)?,
                // A link that leads nowhere, or in a circle, hides no trace.
                Err(error) if !error.path().is_some_and(Path::is_symlink) => bail!("{error}"),
                _ => {}
            }
        }
    }
    for (file, rank) in &selection.ranks {
        let other = named(&mut inputs, file, "--rank")?.rank.replace(*rank);
        if let Some(other) = other.filter(|other| other != rank) {
            bail!("--rank makes {} both {other} and {rank}", file.display());
        }
    }
    for (subject, host) in &selection.hosts {
        if let Subject::File(file) = subject
            && let Some(other) = (named(&mut inputs, file, "--host")?.host).replace(host.clone())
            && !are_alike(&other, host)
        {
            bail!("--host puts {} on both {other} and {host}", file.display());
        }
    }
    Ok(inputs)
}

/// The one that a flag means by its path, by the end of that, or by its file's name.
fn named<'a>(inputs: &'a mut [Input], file: &Path, flag: &str) -> Result<&'a mut Input> {
    let canonical = file.canonicalize().ok();
    let tests: [&dyn Fn(&Input) -> bool; 3] = [
        &|it| canonical.as_ref() == Some(&it.canonical),
        &|it| it.path.ends_with(file),
        &|it| it.path.file_name() == file.file_name(),
    ];
    let found = (tests.into_iter().map(|it| inputs.iter().positions(it)))
        .map(Vec::from_iter)
        .find(|found| !found.is_empty());
    let cause = match found.unwrap_or_default()[..] {
        [only] => return Ok(&mut inputs[only]),
        [] => "it is not among the inputs",
        _ => "several inputs have that name; give its path",
    };
    Err(about(file, format_args!("{flag} names it, but {cause}")))
}

/// Each output has its input's file name, after as many of its directories as tell it from its namesakes.
pub fn output_names<'a>(inputs: impl Iterator<Item = &'a Input>) -> Vec<PathBuf> {
    let whole = |input: &Input| {
        let directory = input.path.with_file_name(".").canonicalize();
        (directory.unwrap_or_default()).join(input.path.file_name().unwrap_or_default())
    };
    let paths = Vec::from_iter(inputs.map(whole));
    let mut names = vec![PathBuf::new(); paths.len()];
    let groups = (0..paths.len()).into_group_map_by(|&index| paths[index].file_name());
    for indexes in groups.into_values() {
        let mut directories = paths[indexes[0]].ancestors().skip(1);
        let shared = directories.find(|it| indexes.iter().all(|&at| paths[at].starts_with(it)));
        let depth = shared.map_or(0, |it| it.components().count());
        for index in indexes {
            names[index] = paths[index].components().skip(depth).collect();
        }
    }
    names
}
