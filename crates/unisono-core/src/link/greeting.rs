//! When a link sends hellos, and what the peer's hellos say of the way between them.

use fastrand::Rng;

use super::session::jittered;
use crate::base::flow::Flow;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};

/// The time between hellos while a follower hears nothing.
const INTERVAL: i64 = 100 * MILLISECOND;
/// After so many in vain, the peer is probably dead, and they go this many times less often.
const SLOW_AFTER: (u32, i64) = (20, 4);
/// One direction is blocked once the peer's hellos have come for this long, and shown none of the answers.
const ONE_WAY_AFTER: i64 = 3 * SECOND / 2;
/// By then there must be so many, which mere loss would hardly explain.
const ONE_WAY_HELLOS: u32 = 10;

#[derive(Debug)]
pub(super) struct Greeting {
    pub next: Time<Cpu>,
    /// The hellos that this host has sent unasked since a probe last came.
    unanswered: u32,
    /// The flow of the peer's last hello, on which it is answered.
    flow: Flow,
    /// The peer's hellos since it last showed that it hears this host: their count, and the times of the first and last.
    deaf: Option<(u32, [Time<Cpu>; 2])>,
}

impl Greeting {
    pub fn new(now: Time<Cpu>) -> Self {
        Self {
            next: now,
            unanswered: 0,
            flow: Flow::FIRST,
            deaf: None,
        }
    }

    pub fn session_began(&mut self, now: Time<Cpu>) {
        (self.next, self.unanswered) = (now + INTERVAL, 0);
    }

    pub fn probe_came(&mut self) {
        (self.unanswered, self.deaf) = (0, None);
    }

    /// `is_answer` says that it echoes a hello of this host.
    pub fn hello_came(&mut self, flow: Flow, is_answer: bool, now: Time<Cpu>) {
        let recent = self.deaf.filter(|(_, [_, last])| now - *last < 2 * SECOND);
        let (count, [first, _]) = recent.unwrap_or((0, [now; 2]));
        self.deaf = (!is_answer).then_some((count.saturating_add(1), [first, now]));
        self.flow = flow;
    }

    /// Whether the peer's packets arrive, and this host's do not.
    pub fn is_one_way(&self, now: Time<Cpu>) -> bool {
        self.deaf.is_some_and(|(count, [first, last])| {
            count >= ONE_WAY_HELLOS && last - first >= ONE_WAY_AFTER && now - last < 2 * SECOND
        })
    }

    /// Notes that a hello goes, and gives its flow.
    pub fn send(&mut self, is_answer: bool, rng: &mut Rng, now: Time<Cpu>) -> Flow {
        let is_slow = self.unanswered >= SLOW_AFTER.0;
        let interval = INTERVAL * if is_slow { SLOW_AFTER.1 } else { 1 };
        self.next = self.next.max(now + jittered(interval, rng));
        if is_answer {
            return self.flow;
        }
        self.unanswered = self.unanswered.wrapping_add(1);
        Flow::for_request(self.unanswered, rng)
    }
}
