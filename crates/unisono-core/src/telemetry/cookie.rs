//! A query earns a page only if it echoes a recent cookie, so a recorded one cannot make a flood.

use fastrand::Rng;

use crate::base::time::{Cpu, SECOND, Time};

/// A cookie is handed out for this long, and accepted for as long again.
const ISSUE: i64 = 5 * SECOND;

/// The newer cookie and the older, each with the time at which it was drawn.
#[derive(Debug, Default)]
pub(crate) struct Cookies([Option<(u64, Time<Cpu>)>; 2]);

impl Cookies {
    pub fn issue(&mut self, rng: &mut Rng, now: Time<Cpu>) -> u64 {
        if let Some((cookie, _)) = self.0[0].filter(|&(_, drawn)| now - drawn < ISSUE) {
            return cookie;
        }
        let cookie = rng.u64(1..);
        self.0 = [Some((cookie, now)), self.0[0]];
        cookie
    }

    pub fn accepts(&self, echo: u64, now: Time<Cpu>) -> bool {
        let mut cookies = self.0.iter().flatten();
        cookies.any(|&(cookie, drawn)| cookie == echo && now - drawn < 2 * ISSUE)
    }
}
