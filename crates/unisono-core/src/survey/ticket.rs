//! A query earns a page only if it echoes a recent ticket, so a recorded one cannot make a flood.

use fastrand::Rng;

use crate::time::{Cpu, SECOND, Time};

/// A ticket is handed out for this long, and honored for as long again.
const ISSUE: i64 = 5 * SECOND;

/// The newer ticket and the older, each with the time at which it was drawn.
#[derive(Debug, Default)]
pub(crate) struct Tickets([Option<(u64, Time<Cpu>)>; 2]);

impl Tickets {
    pub fn issue(&mut self, rng: &mut Rng, now: Time<Cpu>) -> u64 {
        if let Some((ticket, _)) = self.0[0].filter(|&(_, drawn)| now - drawn < ISSUE) {
            return ticket;
        }
        let ticket = rng.u64(1..);
        self.0 = [Some((ticket, now)), self.0[0]];
        ticket
    }

    pub fn honor(&self, echo: u64, now: Time<Cpu>) -> bool {
        let mut tickets = self.0.iter().flatten();
        tickets.any(|&(ticket, drawn)| ticket == echo && now - drawn < 2 * ISSUE)
    }
}
