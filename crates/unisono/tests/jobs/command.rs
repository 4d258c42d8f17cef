//! Runs a command line.

use std::path::Path;

use unisono_testkit::command::{Outcome, unisono};

#[track_caller]
pub fn run(directory: impl AsRef<Path>, words: &str) -> Outcome {
    unisono(
        directory.as_ref(),
        &Vec::from_iter(words.split_whitespace()),
    )
}
