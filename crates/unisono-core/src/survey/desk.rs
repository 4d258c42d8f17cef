//! Answers other hosts' queries from the table, slowly enough that probes never wait long.

use std::collections::VecDeque;

use zerocopy::FromZeros;

use super::Table;
use crate::roster::HostId;
use crate::time::{Cpu, MILLISECOND, Time};
use crate::wire::{Inquiry, Line, PAGE_LEN, Query, Summary};

/// The most queries that wait. Their senders repeat the others.
const MOST_WAITING: usize = 64;
/// The least time between pages.
const PAUSE: i64 = MILLISECOND;

/// A host, and the nonce of its query.
pub(crate) type Asker = (HostId, u64);

#[derive(Debug, Default)]
pub(crate) struct Desk {
    /// One without a query is owed a ticket.
    waiting: VecDeque<(Asker, Option<Query>)>,
    /// The page being sent.
    outbox: Option<(Asker, std::vec::IntoIter<Inquiry>)>,
    last_page: Option<Time<Cpu>>,
}

impl Desk {
    /// A host's new query takes the place of its old one.
    pub fn take(&mut self, asker: Asker, query: Option<Query>) {
        if let Some(old) = self.waiting.iter_mut().find(|(old, _)| old.0 == asker.0) {
            *old = (asker, query);
        } else if self.waiting.len() < MOST_WAITING {
            self.waiting.push_back((asker, query));
        }
    }

    pub fn due(&self) -> Time<Cpu> {
        match self.last_page {
            _ if self.outbox.is_some() => Time::MIN,
            _ if self.waiting.is_empty() => Time::MAX,
            last => last.map_or(Time::MIN, |last| last + PAUSE),
        }
    }

    /// Passes on up to `most` packets that are due, all for one host, and returns that host.
    pub fn answer(
        &mut self,
        (table, is_filling): (&Table, bool),
        most: usize,
        now: Time<Cpu>,
        mut send: impl FnMut(Asker, Inquiry),
    ) -> Option<HostId> {
        if self.due() > now {
            return None;
        }
        let (asker, mut lines) = self.outbox.take().or_else(|| {
            let (asker, query) = self.waiting.pop_front()?;
            self.last_page = Some(now);
            let reply = match query {
                Some(query) => page(table, is_filling, &query, now),
                None => vec![Inquiry::Ticket],
            };
            Some((asker, reply.into_iter()))
        })?;
        let sent = lines.by_ref().take(most).map(|line| send(asker, line));
        let any = sent.count() > 0;
        self.outbox = (lines.len() > 0).then_some((asker, lines));
        any.then_some(asker.0)
    }
}

/// The wanted lines of a page. An empty page has one blank line.
fn page(table: &Table, is_filling: bool, query: &Query, now: Time<Cpu>) -> Vec<Inquiry> {
    let from = query.from.map(|id| HostId(id.get())).into();
    let mut summaries = Vec::from_iter(table.summaries(from, now).take(PAGE_LEN));
    let lines = summaries.len() as u8;
    summaries.resize(summaries.len().max(1), Summary::new_zeroed());
    // Identities are hashes already. The lowest bit keeps the edition from being a query's first, 0.
    let subjects = summaries.iter().map(Summary::subject);
    let edition = 1 | subjects.fold(0u64, |hash, (host, peer)| {
        (hash.rotate_left(7) ^ host.0).rotate_left(7) ^ peer.0
    });
    let is_wanted = |number| query.edition != edition || query.wanted.get() >> number & 1 != 0;
    (0..)
        .zip(summaries)
        .filter(|&(number, _)| is_wanted(number))
        .map(|(number, summary)| Line {
            edition: edition.into(),
            number,
            lines,
            summary,
            is_filling: is_filling.into(),
        })
        .map(Inquiry::Line)
        .collect()
}
