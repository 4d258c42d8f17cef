//! Results, the log and usage errors.
//!
//! Each log entry and usage error is made one safe line here, so it may hold users' text as it is.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::debug_fn;
use unisono_output::text::{self, line};

/// The most lines of the log that wait to be written.
const WAITING_LINES: usize = 256;

/// Writes to standard output, with escapes for all control characters but line ends. So users' text
/// in it needs [`text::line`]. Unlike `print!`, it survives a closed pipe.
pub fn print(lines: impl Display) -> Result<()> {
    Ok(io::stdout().write_all(text::lines(lines).as_bytes())?)
}

/// Prints a result in the form that `--json` chooses.
pub fn print_as(json: bool, value: &impl serde::Serialize, text: impl Display) -> Result<()> {
    if json { print_json(value) } else { print(text) }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(text::json(&serde_json::to_string(value)?) + "\n")
}

/// The log has a thread of its own, so that a reader that is stuck costs lines, and never time.
/// Dropping the result writes the lines that still wait.
pub fn start_log() -> WorkerGuard {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES);
    let (writer, guard) = builder.thread_name("log").finish(io::stderr());
    let fields = debug_fn(|out, field, value| match field.name() {
        "message" => out.write_str(&line(format_args!("{value:?}"))),
        name => write!(out, " {name}={}", line(format_args!("{value:?}"))),
    });
    tracing_subscriber::fmt()
        .with_writer(writer)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(fields)
        .init();
    guard
}

/// The same error, with the arguments that it quotes made safe.
pub fn usage(mut error: clap::Error) -> clap::Error {
    let safe = |(kind, value): (ContextKind, &ContextValue)| match value {
        ContextValue::String(text) => Some((kind, ContextValue::String(line(text)))),
        ContextValue::StyledStrs(tips) => {
            let tips = tips.iter().map(|tip| line(tip).into());
            Some((kind, ContextValue::StyledStrs(tips.collect())))
        }
        _ => None,
    };
    for (kind, value) in Vec::from_iter(error.context().filter_map(safe)) {
        error.insert(kind, value);
    }
    // A parser's complaint may quote the value too, and cannot be changed in place.
    match (error.source(), error.get(ContextKind::InvalidArg)) {
        (Some(cause), Some(flag)) if line(cause) != cause.to_string() => {
            let message = format!("invalid value for '{flag}': {}\n", line(cause));
            clap::Error::raw(error.kind(), message)
        }
        _ => error,
    }
}

/// It is drawn on standard error, if that is a terminal.
pub fn progress_bar(work: &str) -> anyhow::Result<indicatif::ProgressBar> {
    let template = format!("{{spinner}} {work} {{wide_bar}} {{percent}}%, {{eta}} left");
    let style = indicatif::ProgressStyle::with_template(&template)?;
    Ok(indicatif::ProgressBar::no_length().with_style(style))
}
