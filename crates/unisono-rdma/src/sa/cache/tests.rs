use std::collections::HashSet;

use super::*;
use crate::rate::Rate;
use crate::sa::TimeCode;

const PATH: PathRecord = PathRecord {
    rate: Rate::from_code(7),
    dlid: 40,
    mtu: 2048,
    service_level: 0,
    pkey: 0xffff,
    packet_lifetime: TimeCode::from_six_bits(18),
};

/// A cache in virtual time.
struct Rig {
    cache: Cache,
    now: Instant,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            cache: Cache::new(now, Rng::with_seed(seed)),
            now,
        }
    }

    /// One that has had its handshake and knows the path to LID 40.
    fn warm(seed: u64) -> Self {
        let mut rig = Self::new(seed);
        assert_eq!(rig.lookup(40), None);
        rig.handshake(Ok(()));
        rig.answer(40, Ok(PATH));
        rig
    }

    fn lookup(&mut self, dlid: u16) -> Option<PathRecord> {
        self.cache.lookup(dlid, self.now)
    }

    /// Moves on to the next job, which must be `job`, and returns the wait.
    fn wait_for(&mut self, job: Job) -> Duration {
        let start = self.now;
        if let Next::SleepUntil(due) = self.cache.next(start) {
            self.now = due;
        }
        assert_eq!(self.cache.next(self.now), Next::Run(job));
        self.now - start
    }

    fn handshake(&mut self, result: Result<(), Error>) -> Duration {
        let waited = self.wait_for(Job::Handshake);
        self.cache.report_handshake(result, self.now);
        waited
    }

    fn answer(&mut self, dlid: u16, result: Result<PathRecord, Error>) -> Duration {
        let waited = self.wait_for(Job::Path(dlid));
        self.cache.report_path(dlid, result, self.now);
        waited
    }
}

fn assert_backs_off(mut wait: impl FnMut() -> Duration) {
    for seconds in [1, 2, 4, 8, 16, 32, 64, 64, 64] {
        let longest = Duration::from_secs(seconds);
        let waited = wait();
        assert!(
            (longest / 2..=longest).contains(&waited),
            "{waited:?} for {longest:?}"
        );
    }
}

#[test]
fn an_answer_is_served_until_its_renewal_says_otherwise() {
    let mut rig = Rig::warm(1);
    assert_eq!(rig.lookup(40), Some(PATH));
    assert!((RENEWAL / 2..=RENEWAL).contains(&rig.answer(40, Err(Error::NoPath(40)))));
    assert_eq!(rig.lookup(40), None);
    assert_eq!(rig.cache.error(40), Some(&Error::NoPath(40)));
}

#[test]
fn an_absent_administrator_is_asked_ever_less_often_whatever_is_looked_up() {
    let mut rig = Rig::new(2);
    rig.handshake(Err(Error::Busy));
    let mut dlid = 0;
    assert_backs_off(|| {
        dlid += 1;
        rig.lookup(dlid);
        rig.handshake(Err(Error::Busy))
    });
    assert_eq!(rig.cache.error(1), Some(&Error::Busy));
}

#[test]
fn handshakes_alone_do_not_end_the_backoff_and_old_answers_stand() {
    let mut rig = Rig::warm(3);
    assert_backs_off(|| {
        rig.answer(40, Err(Error::Busy));
        assert_eq!(rig.lookup(40), Some(PATH));
        rig.handshake(Ok(()))
    });
    rig.answer(40, Ok(PATH));
    rig.answer(40, Err(Error::Busy));
    assert!(rig.handshake(Ok(())) <= FIRST_BACKOFF);
}

#[test]
fn one_missing_destination_backs_off_alone() {
    let mut rig = Rig::warm(4);
    rig.lookup(99);
    rig.answer(99, Err(Error::NoPath(99)));
    assert_backs_off(|| rig.answer(99, Err(Error::NoPath(99))));
    assert_eq!(rig.cache.status, Status::Answering);
    rig.lookup(41);
    assert_eq!(rig.answer(41, Ok(PATH)), Duration::ZERO);
}

#[test]
fn a_destination_that_times_out_does_not_starve_the_others() {
    let mut rig = Rig::new(5);
    rig.lookup(1);
    rig.lookup(2);
    rig.handshake(Ok(()));
    rig.now += Duration::from_secs(4);
    rig.answer(1, Err(Error::Busy));
    rig.handshake(Ok(()));
    rig.answer(2, Ok(PATH));
    assert_eq!(rig.lookup(2), Some(PATH));
}

#[test]
fn a_port_event_drops_answers_and_hosts_ask_again_at_different_times() {
    let waits: HashSet<_> = (0..20)
        .map(|seed| {
            let mut rig = Rig::warm(seed);
            rig.cache.invalidate(rig.now);
            assert_eq!(rig.lookup(40), None);
            let waited = rig.handshake(Ok(()));
            assert!(waited <= EVENT_DELAY);
            assert_eq!(rig.answer(40, Ok(PATH)), Duration::ZERO);
            waited
        })
        .collect();
    assert_eq!(waits.len(), 20);
}

#[test]
fn an_answer_from_before_a_port_event_is_discarded() {
    let mut rig = Rig::warm(6);
    rig.wait_for(Job::Path(40));
    rig.cache.invalidate(rig.now);
    rig.cache.report_path(40, Ok(PATH), rig.now);
    assert_eq!(rig.lookup(40), None);
    assert_eq!(rig.cache.status, Status::Asking);
}

#[test]
fn a_destination_that_nobody_wants_is_forgotten() {
    let mut rig = Rig::warm(7);
    assert_eq!(rig.cache.next(rig.now + 2 * RENEWAL), Next::Idle);
}
