//! Fetches the root's table, a page at a time, and asks again for the lines that were lost.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{Line, PAGE_LEN, Page, Query, Subject, Summary};

pub(super) const FIRST_SUBJECT: Subject = (HostId(0), HostId(0), 0);
/// Arriving packets need not wake a driver, so it is asked to look this often.
const LOOK: i64 = MILLISECOND;
/// A query is repeated after this much silence.
const RETRY: i64 = 50 * MILLISECOND;
/// The root is given up after this much.
const PATIENCE: i64 = 2 * SECOND;

/// How much of one page has come.
#[derive(Debug)]
struct Progress {
    from: Subject,
    /// Lines must echo it, so none can be replayed from another page.
    nonce: u64,
    edition: u64,
    wanted: u64,
    last: Subject,
}

impl Progress {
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
pub(super) struct Fetch {
    pub root: HostId,
    /// None once the last page is whole.
    page: Option<Progress>,
    pub summaries: BTreeMap<Subject, Summary>,
    /// Whether the root was too new to have heard from every host.
    pub is_filling: bool,
    /// The flow of the last query. It is kept for as long as it brings answers.
    pub flow: Flow,
    unanswered: u32,
    cookie: u64,
    heard: Time<Cpu>,
    next_query: Time<Cpu>,
    looked: Time<Cpu>,
}

impl Fetch {
    pub fn new(root: HostId, rng: &mut Rng, now: Time<Cpu>) -> Self {
        Self {
            root,
            page: Some(Progress::new(FIRST_SUBJECT, rng)),
            summaries: BTreeMap::new(),
            is_filling: false,
            flow: Flow::FIRST,
            unanswered: 0,
            cookie: 0,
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

    /// The query that is due, with its nonce and echo. `count` counts the queries of this boot.
    pub fn query(
        &mut self,
        boot: u64,
        count: &mut u64,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Option<(Query, [u64; 2])> {
        self.looked = now;
        let is_due = self.next_query <= now && !self.is_over(now);
        let page = self.page.as_ref().filter(|_| is_due)?;
        self.next_query = now + RETRY;
        if self.unanswered > 0 {
            self.flow = Flow::for_request(self.unanswered, rng);
        }
        self.unanswered += 1;
        *count += 1;
        let query = Query {
            boot: boot.into(),
            count: (*count).into(),
            from: [page.from.0.0.into(), page.from.1.0.into()],
            from_rail: page.from.2,
            wanted: page.wanted.into(),
            edition: page.edition.into(),
        };
        Some((query, [page.nonce, self.cookie]))
    }

    /// Takes a cookie that echoes `echo`. Returns whether it was wanted.
    pub fn take_cookie(&mut self, cookie: u64, echo: u64, now: Time<Cpu>) -> bool {
        let is_ours = self.page.as_ref().is_some_and(|page| page.nonce == echo);
        let is_wanted = is_ours && cookie != self.cookie;
        if is_wanted {
            (self.cookie, self.next_query, self.unanswered) = (cookie, now, 0);
        }
        is_wanted
    }

    /// Takes a reply that echoes `echo`. Returns whether any of it was wanted.
    pub fn take(
        &mut self,
        (head, lines): (Page, impl Iterator<Item = Line>),
        echo: u64,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> bool {
        let Some(page) = self.page.as_mut().filter(|page| page.nonce == echo) else {
            return false;
        };
        let length = usize::from(head.lines).min(PAGE_LEN);
        let is_new = std::mem::replace(&mut page.edition, head.edition.get()) != head.edition.get();
        if is_new {
            page.wanted = u64::MAX.unbounded_shr((PAGE_LEN - length) as u32);
            page.last = page.from;
        }
        let mut last_taken = 0;
        for Line { number, summary } in lines {
            let bit = 1u64.unbounded_shl(number.into());
            if page.wanted & bit != 0 {
                (page.wanted, last_taken) = (page.wanted & !bit, bit);
                page.last = page.last.max(summary.subject());
                self.summaries.insert(summary.subject(), summary);
            }
        }
        if !is_new && last_taken == 0 {
            return false;
        }
        self.is_filling |= head.is_filling != 0;
        (self.heard, self.unanswered) = (now, 0);
        // Lines come in order, so after the last one that was wanted, the rest are lost.
        self.next_query = now + if page.wanted < last_taken { 0 } else { RETRY };
        if page.wanted == 0 {
            let goes_on = length == PAGE_LEN && page.last > page.from;
            self.page = goes_on
                .then_some(page.last)
                .map(|from| Progress::new(from, rng));
        }
        true
    }
}
