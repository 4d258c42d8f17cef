//! The client for callers that must not wait: a cache, filled by a thread of its own.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, thread};

use super::cache::{Cache, Job, Next};
use super::{Client, Error, Options, PathRecord};

/// Finds paths in the background. No method waits for the library, the device or the fabric.
///
/// While there is no answer, carry on with [`Rate::from_port`](crate::rate::Rate::from_port) and
/// show [`Self::error`]. Dropping the service ends its thread after the query in hand.
pub struct PathService {
    shared: Arc<Shared>,
}

struct Shared {
    /// Never held during a query.
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    cache: Cache,
    stopped: bool,
}

impl PathService {
    /// Starts the thread, and fails only if that cannot be done. A missing library, permission
    /// or administrator shows in [`Self::error`], and is tried again with back-off.
    pub fn start(options: Options) -> io::Result<Self> {
        let cache = Cache::new(Instant::now(), fastrand::Rng::new());
        let state = Mutex::new(State {
            cache,
            stopped: false,
        });
        let shared = Arc::new(Shared {
            state,
            changed: Condvar::new(),
        });
        let for_thread = Arc::clone(&shared);
        thread::Builder::new()
            .name("unisono-sa".into())
            .spawn(move || serve(&for_thread, &options))?;
        Ok(Self { shared })
    }

    /// The path to `dlid` if it is known. If not, a query is queued: look again later.
    ///
    /// Answers are renewed for as long as they are looked up, so a later one may differ.
    pub fn lookup(&self, dlid: u16) -> Option<PathRecord> {
        let mut state = self.shared.lock();
        if !state.cache.knows(dlid) {
            self.shared.changed.notify_one();
        }
        state.cache.lookup(dlid, Instant::now())
    }

    /// Forgets every answer and asks again. Call it when the port comes up, or its LID, partition
    /// table or subnet manager changes.
    pub fn invalidate(&self) {
        self.shared.lock().cache.invalidate(Instant::now());
        self.shared.changed.notify_one();
    }

    /// Why [`Self::lookup`] has nothing for `dlid`. `None` if it has, or if no query has failed.
    pub fn error(&self, dlid: u16) -> Option<Error> {
        self.shared.lock().cache.error(dlid).cloned()
    }
}

impl Drop for PathService {
    fn drop(&mut self) {
        self.shared.lock().stopped = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps until a job is due. `None` once the service is dropped.
    fn next_job(&self) -> Option<Job> {
        let mut state = self.lock();
        while !state.stopped {
            let now = Instant::now();
            state = match state.cache.next(now) {
                Next::Run(job) => return Some(job),
                Next::SleepUntil(due) => {
                    let woken = self.changed.wait_timeout(state, due - now);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                Next::Idle => self
                    .changed
                    .wait(state)
                    .unwrap_or_else(PoisonError::into_inner),
            };
        }
        None
    }
}

fn serve(shared: &Shared, options: &Options) {
    let mut client = None;
    while let Some(job) = shared.next_job() {
        match job {
            Job::Handshake => {
                let result = with_client(&mut client, options, Client::response_time);
                let cache = &mut shared.lock().cache;
                cache.report_handshake(result.map(drop), Instant::now());
            }
            Job::Path(dlid) => {
                let result = with_client(&mut client, options, |client| client.path(dlid));
                let cache = &mut shared.lock().cache;
                cache.report_path(dlid, result, Instant::now());
            }
        }
    }
}

/// Opens the client if need be, and closes it if the device failed: a handle does not survive a
/// reset of its adapter.
fn with_client<T>(
    slot: &mut Option<Client>,
    options: &Options,
    query: impl FnOnce(&mut Client) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut client = slot.take().map_or_else(|| Client::open(options), Ok)?;
    let result = query(&mut client);
    if !matches!(result, Err(Error::Device { .. } | Error::NoPort(_))) {
        *slot = Some(client);
    }
    result
}
