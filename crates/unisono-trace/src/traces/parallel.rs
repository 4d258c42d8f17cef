//! Works on several traces at once.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Error, Result};

use crate::progress::{Interrupted, Progress};

/// The most threads by default. More would wait for the disk, and a login node is shared.
const MOST_BY_DEFAULT: usize = 16;

/// The results in the items' order. One failure interrupts the rest.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    jobs: Option<NonZeroUsize>,
    progress: Progress,
    work: impl Fn(&'a T, Progress) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let cpus = || thread::available_parallelism().map_or(1, usize::from);
    let jobs = jobs.map_or_else(|| cpus().min(MOST_BY_DEFAULT), usize::from);
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let progress = |bytes| progress(bytes) && !failed.load(Relaxed);
    let worker = || {
        let mut results = Vec::new();
        while !failed.load(Relaxed) {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { break };
            let result = work(item, &progress).inspect_err(|_| failed.store(true, Relaxed));
            results.push((index, result));
        }
        results
    };
    let mut results = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
        let helpers = Vec::from_iter((1..jobs.min(items.len())).map_while(spawn));
        let mut results = worker();
        for helper in helpers {
            results.extend(helper.join().expect("no worker panicked"));
        }
        results
    });
    let is_interruption = |error: &Error| error.is::<Interrupted>();
    results.sort_by_key(|(index, result)| (result.as_ref().is_err_and(is_interruption), *index));
    results.into_iter().map(|(_, result)| result).collect()
}
