//! Raises the exceptions that `unisono/__init__.py` defines.

use pyo3::prelude::*;
use unisono_client::Error;

#[cold]
pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| {
        let class = py.import("unisono")?.getattr(class_name(&error))?;
        let message = error.to_string();
        match &error {
            Error::Io(_, source) => class.call1((source.raw_os_error(), message)),
            _ => class.call1((message,)),
        }
        .map(PyErr::from_value)
    })
    .unwrap_or_else(|failure| failure)
}

fn class_name(error: &Error) -> &'static str {
    match error {
        Error::NoPage(_) => "NoPageError",
        Error::Truncated(_) => "TruncatedError",
        Error::Foreign(_) => "ForeignError",
        Error::NewerVersion(_) => "NewerVersionError",
        Error::OtherBoot(_) => "OtherBootError",
        Error::UntrustedRunDir(_) => "UntrustedRunDirError",
        Error::Io(..) => "IoError",
        Error::NotSynchronized => "NotSynchronizedError",
        Error::Withdrawn => "WithdrawnError",
        Error::Expired => "ExpiredError",
        Error::OutOfRange => "OutOfRangeError",
        Error::AmbiguousSystemTime => "AmbiguousSystemTimeError",
        Error::NoAdapterClock => "NoAdapterClockError",
        Error::AmbiguousAdapter => "AmbiguousAdapterError",
        Error::OtherTimeline => "OtherTimelineError",
        Error::TimedOut => "TimedOutError",
        Error::TimeNamespace => "TimeNamespaceError",
        Error::NoUtc => "NoUtcError",
        Error::UtcDisputed => "UtcDisputedError",
        _ => "Error",
    }
}
