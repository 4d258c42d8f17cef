//! Fetches the root's table, a page at a time, and asks again for the lines that were lost.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::roster::HostId;
use crate::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{Hello, Line, PAGE_LEN, Query, Subject, Summary};

pub(crate) const FIRST_SUBJECT: Subject = (HostId(0), HostId(0));
/// Arriving packets need not wake a driver, so it is asked to look this often.
const LOOK: i64 = MILLISECOND;
/// A query is repeated after this much silence.
const RETRY: i64 = 50 * MILLISECOND;
/// The root is given up after this much.
const PATIENCE: i64 = 2 * SECOND;

#[derive(Debug)]
struct Page {
    from: Subject,
    /// Lines must echo it, so none can be replayed from another page.
    nonce: u64,
    edition: u64,
    wanted: u64,
    last: Subject,
}

impl Page {
    fn new(from: Subject, rng: &mut Rng) -> Self {
        Self {
            from,
            nonce: rng.u64(1..),
            edition: 0,
            wanted: u64::MAX,
            last: from,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Fetch {
    pub root: HostId,
    /// None once the last page is whole.
    page: Option<Page>,
    pub summaries: BTreeMap<Subject, Summary>,
    /// Whether the root was too new to have heard from every host.
    pub is_filling: bool,
    ticket: u64,
    heard: Time<Cpu>,
    next_query: Time<Cpu>,
    looked: Time<Cpu>,
}

impl Fetch {
    pub fn new(root: HostId, rng: &mut Rng, now: Time<Cpu>) -> Self {
        Self {
            root,
            page: Some(Page::new(FIRST_SUBJECT, rng)),
            summaries: BTreeMap::new(),
            is_filling: false,
            ticket: 0,
            heard: now,
            next_query: now,
            looked: now,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.page.is_none()
    }

    pub fn is_over(&self, now: Time<Cpu>) -> bool {
        self.is_whole() || now - self.heard > PATIENCE
    }

    pub fn due(&self) -> Time<Cpu> {
        if self.is_over(self.looked) {
            Time::MAX
        } else {
            self.next_query.min(self.looked + LOOK)
        }
    }

    /// The query that is due, with its nonce and echo. It is counted with the host's hellos.
    pub fn query(&mut self, hello: &mut Hello, now: Time<Cpu>) -> Option<(Query, [u64; 2])> {
        self.looked = now;
        let is_due = self.next_query <= now && !self.is_over(now);
        let page = self.page.as_ref().filter(|_| is_due)?;
        self.next_query = now + RETRY;
        hello.count += 1;
        let query = Query {
            boot: hello.boot.into(),
            count: hello.count.into(),
            from: [page.from.0.0.into(), page.from.1.0.into()],
            wanted: page.wanted.into(),
            edition: page.edition.into(),
        };
        Some((query, [page.nonce, self.ticket]))
    }

    /// Takes a ticket that echoes `echo`. Returns whether it was wanted.
    pub fn take_ticket(&mut self, ticket: u64, echo: u64, now: Time<Cpu>) -> bool {
        let is_ours = self.page.as_ref().is_some_and(|page| page.nonce == echo);
        let is_wanted = is_ours && ticket != self.ticket;
        if is_wanted {
            (self.ticket, self.next_query) = (ticket, now);
        }
        is_wanted
    }

    /// Takes a line that echoes `echo`. Returns whether it was wanted.
    pub fn take(&mut self, line: &Line, echo: u64, rng: &mut Rng, now: Time<Cpu>) -> bool {
        let Some(page) = self.page.as_mut().filter(|page| page.nonce == echo) else {
            return false;
        };
        let lines = usize::from(line.lines).clamp(1, PAGE_LEN);
        if page.edition != line.edition.get() {
            (page.edition, page.last) = (line.edition.get(), page.from);
            page.wanted = u64::MAX >> (PAGE_LEN - lines);
        }
        let bit = 1u64.checked_shl(line.number.into()).unwrap_or(0);
        if page.wanted & bit == 0 {
            return false;
        }
        page.wanted &= !bit;
        page.last = page.last.max(line.summary.subject());
        if line.lines > 0 {
            self.summaries.insert(line.summary.subject(), line.summary);
        }
        self.is_filling |= line.is_filling != 0;
        self.heard = now;
        // Lines come in order, so after the last one that was wanted, the rest are lost.
        self.next_query = now + if page.wanted < bit { 0 } else { RETRY };
        if page.wanted == 0 {
            let goes_on = lines == PAGE_LEN && page.last > page.from;
            self.page = goes_on
                .then_some(page.last)
                .map(|from| Page::new(from, rng));
        }
        true
    }
}
