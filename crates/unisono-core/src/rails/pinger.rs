//! The pings from one of this host's ports to one peer.

use fastrand::Rng;

use crate::base::route::{MAX_RDMA_PORTS, Rail};
use crate::base::time::{Cpu, SECOND, Time};
use crate::wire::{Instant, Ping};

/// Each of the peer's ports gets so many pings in its turn.
const TRIES: u32 = 4;
/// After this much silence, pings count as lost in both directions, and earlier answers no longer count.
pub(super) const SILENCE: i64 = 2 * SECOND;

/// What one answer, or one ping into silence, says of a rail. Arrays hold the way out, then the way back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// Each with the most that it is off.
    pub delays: [Option<(i64, i64)>; 2],
    /// The packets that were sent, and those that arrived.
    pub counts: [[i64; 2]; 2],
}

/// When a ping left, and when its answer came.
#[derive(Clone, Copy, Debug, Default)]
struct Flight {
    sequence: u32,
    left: Instant,
    returned: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Pinger {
    pub rail: Rail,
    pub nonce: u64,
    sequence: u32,
    /// Slow answers may be several pings behind.
    flights: [Flight; 32],
    /// The number and the count in the last answer.
    counted: Option<[u32; 2]>,
    /// When the last answer came, if any has.
    pub heard: Option<Time<Cpu>>,
    /// The answers since the last silence.
    pub answers: u32,
}

impl Pinger {
    /// Hosts of one build have equal numbers on a rail, so it begins with that port.
    pub fn new(port: u8, rng: &mut Rng) -> Self {
        Self {
            rail: [port; 2],
            nonce: rng.u64(1..),
            sequence: 0,
            flights: Default::default(),
            counted: None,
            heard: None,
            answers: 0,
        }
    }

    pub fn is_silent(&self, now: Time<Cpu>) -> bool {
        self.heard.is_none_or(|heard| now - heard > SILENCE)
    }

    /// Turns to the peer's next usable port, if this one has had its tries. Returns false if none is usable.
    pub fn search(&mut self, is_usable: impl Fn(Rail) -> bool) -> bool {
        let [own, theirs] = self.rail;
        let is_over = self.sequence > 0 && self.sequence.is_multiple_of(TRIES);
        let steps = (0..MAX_RDMA_PORTS as u8).map(|step| step + u8::from(is_over));
        let mut rails = steps.map(|step| [own, (theirs + step) % MAX_RDMA_PORTS as u8]);
        let next = rails.find(|&rail| is_usable(rail));
        if let Some(rail) = next.filter(|&it| it != self.rail) {
            (self.rail, self.heard, self.counted) = (rail, None, None);
        }
        next.is_some()
    }

    /// Gives the next ping's number, and presumes it lost if the rail has fallen silent.
    pub fn next(&mut self, now: Time<Cpu>) -> (u32, Option<Sample>) {
        self.sequence = self.sequence.wrapping_add(1);
        let sequence = self.sequence;
        self.flights[sequence as usize % self.flights.len()] = Flight {
            sequence,
            ..Flight::default()
        };
        let is_lost = self.heard.is_some() && self.is_silent(now);
        self.counted.take_if(|_| is_lost);
        let lost = Sample {
            counts: [[1, 0]; 2],
            ..Sample::default()
        };
        (sequence, is_lost.then_some(lost))
    }

    fn flight(&mut self, sequence: u32) -> Option<&mut Flight> {
        let flight = &mut self.flights[sequence as usize % self.flights.len()];
        (flight.sequence == sequence && sequence != 0).then_some(flight)
    }

    pub fn sent(&mut self, sequence: u32, left: Instant) {
        self.flight(sequence)
            .into_iter()
            .for_each(|it| it.left = left);
    }

    /// Takes the answer to ping number `sequence`, unless it is old or a copy.
    pub fn answered(
        &mut self,
        (sequence, answer): (u32, &Ping),
        returned: Instant,
        now: Time<Cpu>,
    ) -> Option<Sample> {
        let flight = self.flight(sequence).filter(|it| it.returned.is_none())?;
        flight.returned = Some(returned);
        let out = answer.arrived.since(&flight.left);
        let earlier = self.flight(answer.earlier.get());
        let back = earlier.and_then(|it| it.returned?.since(&answer.left));
        // On a long path the search has moved on by now.
        let ([theirs, _], count) = (answer.ports, answer.count.get());
        if theirs != self.rail[1] && !self.is_silent(now) {
            return None;
        }
        self.answers = if self.is_silent(now) {
            1
        } else {
            self.answers + 1
        };
        (self.rail[1], self.heard) = (theirs, Some(now));
        let since = |[number, before]: [u32; 2]| {
            let [sent, arrived] = [sequence.checked_sub(number)?, count.checked_sub(before)?];
            Some([[sent, arrived], [arrived, 1]].map(|counts| counts.map(i64::from)))
        };
        let counts = self.counted.replace([sequence, count]).and_then(since);
        Some(Sample {
            delays: [out, back],
            counts: counts.unwrap_or_default(),
        })
    }
}
