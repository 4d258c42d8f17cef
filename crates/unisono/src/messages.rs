//! The log and usage errors, which go to standard error.
//!
//! Each message is made one safe line here, so code may put users' text in one as it is.

use std::error::Error;

use clap::error::{ContextKind, ContextValue};
use tracing_subscriber::fmt::format::debug_fn;
use unisono_output::text::line;

pub fn start_log() {
    let fields = debug_fn(|out, field, value| match field.name() {
        "message" => out.write_str(&line(format_args!("{value:?}"))),
        name => write!(out, " {name}={}", line(format_args!("{value:?}"))),
    });
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(fields)
        .init();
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
