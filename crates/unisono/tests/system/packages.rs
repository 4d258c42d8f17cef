//! What is shipped, built here and used outside the source tree.

mod debian;
mod kubernetes;
mod wheel;

use std::process::Command;

/// Runs a command for as long as it takes, and gives all that it wrote to standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [text, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {text}{errors}");
    text.into()
}
