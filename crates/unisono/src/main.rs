//! The unisono daemon and its command line.

mod commands;
mod config;
mod control;
mod daemon;
mod record;
mod status;
mod units;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let Err(error) = commands::Command::parse().run() else {
        return ExitCode::SUCCESS;
    };
    // A reader that stops early, such as `head`, wants no complaint.
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
    {
        eprintln!("unisono: {error:#}");
    }
    ExitCode::FAILURE
}
