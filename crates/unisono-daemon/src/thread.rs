//! Threads for the work that must not delay a probe.

use std::io;
use std::thread::{Builder, JoinHandle};

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().name(name.into()).spawn(work)
}
