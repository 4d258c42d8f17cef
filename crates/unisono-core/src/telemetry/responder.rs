//! Answers other hosts' queries from the store, slowly enough that probes never wait long.

use std::collections::VecDeque;

use super::store::Store;
use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::time::{Cpu, MILLISECOND, Time};
use crate::wire::{Line, PAGE_LEN, Page, Query, Summary};

/// The most queries that wait. Their senders repeat the others.
const MOST_WAITING: usize = 64;
/// The least time between pages.
const PAUSE: i64 = MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub from: HostId,
    pub nonce: u64,
    /// The query's flow, which the reply takes too.
    pub flow: Flow,
    /// None if the query had no valid cookie, and so gets nothing but one.
    pub query: Option<Query>,
}

#[derive(Debug, Default)]
pub(super) struct Responder {
    waiting: VecDeque<Request>,
    last_page: Option<Time<Cpu>>,
}

impl Responder {
    /// A host's new query takes the place of its old one.
    pub fn take(&mut self, request: Request) {
        if let Some(old) = self.waiting.iter_mut().find(|old| old.from == request.from) {
            *old = request;
        } else if self.waiting.len() < MOST_WAITING {
            self.waiting.push_back(request);
        }
    }

    pub fn due(&self) -> Time<Cpu> {
        match self.last_page {
            _ if self.waiting.is_empty() => Time::MAX,
            last => last.map_or(Time::MIN, |last| last + PAUSE),
        }
    }

    /// The next request, if it is time to answer one.
    pub fn next(&mut self, now: Time<Cpu>) -> Option<Request> {
        if self.due() > now {
            return None;
        }
        self.last_page = Some(now);
        self.waiting.pop_front()
    }
}

/// The page that `query` asks for, and those of its lines that it wants.
pub(super) fn page(
    store: &Store,
    is_filling: bool,
    query: &Query,
    now: Time<Cpu>,
) -> (Page, Vec<Line>) {
    let [host, peer] = query.from.map(|id| HostId(id.get()));
    let from = (host, peer, query.from_rail);
    let summaries = Vec::from_iter(store.summaries(from, now).take(PAGE_LEN));
    // Identities are hashes already. The lowest bit keeps the edition from being a query's first, 0.
    let subjects = summaries.iter().map(Summary::subject);
    let edition = 1 | subjects.fold(0u64, |hash, (host, peer, rail)| {
        (hash.rotate_left(7) ^ host.0).rotate_left(7) ^ peer.0 ^ u64::from(rail) << 8
    });
    let page = Page {
        edition: edition.into(),
        lines: summaries.len() as u8,
        is_filling: is_filling.into(),
    };
    let is_wanted = |number| query.edition != edition || query.wanted.get() >> number & 1 != 0;
    let lines = (0..)
        .zip(summaries)
        .filter(|&(number, _)| is_wanted(number));
    (
        page,
        Vec::from_iter(lines.map(|(number, summary)| Line { number, summary })),
    )
}
