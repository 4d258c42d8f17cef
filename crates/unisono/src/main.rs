//! The `unisono` command: its arguments, and the printing of what the libraries return.

// Text is shown through `output` and `text::say`, which escape it.
#![cfg_attr(not(test), warn(clippy::print_stdout, clippy::print_stderr))]

mod commands;
mod output;

use std::io::ErrorKind;
use std::process::ExitCode;

fn main() -> ExitCode {
    let command = commands::Command::read();
    let command = command.unwrap_or_else(|error| output::usage(error).exit());
    let Err(error) = command.run() else {
        return ExitCode::SUCCESS;
    };
    // A reader that stops early, such as `head`, wants no complaint.
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
    {
        unisono_output::text::say(format_args!("{error:#}"));
    }
    ExitCode::FAILURE
}
