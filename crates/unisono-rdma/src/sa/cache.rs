//! What is known of each path, and when to ask next. Time and randomness are passed in.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Error, PathRecord};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(64);
/// A change far away in the fabric raises no event on this port, so answers are renewed.
const RENEWAL: Duration = Duration::from_secs(600);
/// Every host sees a new subnet manager at the same instant, and must not ask it at the same one.
const EVENT_DELAY: Duration = Duration::from_millis(500);

/// Whether the administrator answers.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Status {
    /// The first query since the start or the last port event has not ended.
    Asking,
    /// The last query was answered.
    Answering,
    /// The last query failed for a reason that holds for every destination.
    Unavailable(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// Open the port if need be, and learn the response time.
    Handshake,
    Path(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Run(Job),
    SleepUntil(Instant),
    Idle,
}

struct Entry {
    answer: Option<Result<PathRecord, Error>>,
    due: Instant,
    failures: u32,
    last_wanted: Instant,
}

pub(super) struct Cache {
    entries: HashMap<u16, Entry>,
    status: Status,
    /// When the next handshake is due. No path is asked for unless the administrator is answering.
    handshake_due: Instant,
    failures: u32,
    /// Set when a port event comes during a job, whose result is then out of date.
    job_is_stale: bool,
    rng: Rng,
}

impl Cache {
    pub(super) fn new(now: Instant, rng: Rng) -> Self {
        Self {
            entries: HashMap::new(),
            status: Status::Asking,
            handshake_due: now,
            failures: 0,
            job_is_stale: false,
            rng,
        }
    }

    pub(super) fn knows(&self, dlid: u16) -> bool {
        self.entries.contains_key(&dlid)
    }

    pub(super) fn lookup(&mut self, dlid: u16, now: Instant) -> Option<PathRecord> {
        let new = Entry {
            answer: None,
            due: now,
            failures: 0,
            last_wanted: now,
        };
        let entry = self.entries.entry(dlid).or_insert(new);
        entry.last_wanted = now;
        entry.answer.as_ref()?.as_ref().ok().copied()
    }

    pub(super) fn error(&self, dlid: u16) -> Option<&Error> {
        let entry = self.entries.get(&dlid);
        match (entry.and_then(|entry| entry.answer.as_ref()), &self.status) {
            (Some(Ok(_)), _) => None,
            (_, Status::Unavailable(error)) | (Some(Err(error)), _) => Some(error),
            (None, _) => None,
        }
    }

    pub(super) fn invalidate(&mut self, now: Instant) {
        for entry in self.entries.values_mut() {
            (entry.answer, entry.due, entry.failures) = (None, now, 0);
        }
        // A stream of events must not keep putting the handshake off.
        if self.status != Status::Asking || self.handshake_due < now {
            self.handshake_due = now + EVENT_DELAY.mul_f64(self.rng.f64());
        }
        (self.status, self.failures, self.job_is_stale) = (Status::Asking, 0, true);
    }

    /// The result of a job that this hands out must be reported before it is called again.
    pub(super) fn next(&mut self, now: Instant) -> Next {
        self.job_is_stale = false;
        self.entries
            .retain(|_, entry| now < entry.last_wanted + 2 * RENEWAL);
        let earliest = match self.status {
            Status::Answering => self
                .entries
                .iter()
                .min_by_key(|&(dlid, entry)| (entry.due, dlid))
                .map(|(&dlid, entry)| (entry.due, Job::Path(dlid))),
            _ => Some((self.handshake_due, Job::Handshake)),
        };
        match earliest {
            Some((due, job)) if due <= now => Next::Run(job),
            Some((due, _)) => Next::SleepUntil(due),
            None => Next::Idle,
        }
    }

    pub(super) fn report_handshake(&mut self, result: Result<(), Error>, now: Instant) {
        match result {
            _ if self.job_is_stale => {}
            // `failures` stands until a path is answered too, or an administrator that
            // answers only handshakes would be asked at the shortest interval for ever.
            Ok(()) => self.status = Status::Answering,
            Err(error) => self.hold_off(error, now),
        }
    }

    pub(super) fn report_path(
        &mut self,
        dlid: u16,
        result: Result<PathRecord, Error>,
        now: Instant,
    ) {
        let Some(entry) = self.entries.get_mut(&dlid).filter(|_| !self.job_is_stale) else {
            return;
        };
        match result {
            Ok(_) => {
                entry.failures = 0;
                entry.due = now + jittered(RENEWAL, &mut self.rng);
            }
            Err(
                Error::NoPath(_) | Error::InvalidLid(_) | Error::Refused(_) | Error::Malformed(_),
            ) => {
                entry.due = now + backoff(&mut entry.failures, &mut self.rng);
            }
            // Paths outlive their administrator, so an earlier answer stands. The destination
            // goes to the back of the queue, in case the trouble is with it alone.
            Err(error) => {
                entry.due = now;
                return self.hold_off(error, now);
            }
        }
        entry.answer = Some(result);
        self.failures = 0;
    }

    fn hold_off(&mut self, error: Error, now: Instant) {
        self.handshake_due = now + backoff(&mut self.failures, &mut self.rng);
        self.status = Status::Unavailable(error);
    }
}

/// Counts a failure, and gives the wait after it.
fn backoff(failures: &mut u32, rng: &mut Rng) -> Duration {
    let longest = FIRST_BACKOFF
        .saturating_mul(2u32.saturating_pow(*failures))
        .min(MAX_BACKOFF);
    *failures = failures.saturating_add(1);
    jittered(longest, rng)
}

/// From half of `longest` to all of it.
fn jittered(longest: Duration, rng: &mut Rng) -> Duration {
    longest.mul_f64(0.5 + rng.f64() / 2.0)
}

#[cfg(test)]
mod tests;
