//! Both ends of a query: a host fetches the root's table, or hands out its own.

use fastrand::Rng;

use super::collector::Collector;
use super::cookie::Cookies;
use super::fetch::Fetch;
use super::responder::{Request, Responder, page};
use super::table::Table;
use crate::base::route::PortId;
use crate::base::time::{Cpu, Time};
use crate::context::{Context, Standing};
use crate::link::{Boots, Transmit};
use crate::membership::roster::Roster;
use crate::wire::{Batch, Header, Kind, Page, Query, Reader, Rejection};

#[derive(Debug, Default)]
pub(crate) struct Queries {
    fetch: Option<Fetch>,
    /// How many this host has sent.
    count: u64,
    responder: Responder,
    cookies: Cookies,
    boots: Boots,
}

impl Queries {
    pub fn set_roster(&mut self, roster: &Roster) {
        self.boots.keep(|peer| roster.contains(peer));
    }

    pub fn due(&self) -> Time<Cpu> {
        let fetch = self.fetch.as_ref().map_or(Time::MAX, Fetch::due);
        fetch.min(self.responder.due())
    }

    /// Begins to fetch the root's table, or gives it. If that fails, it gives this host's own.
    pub fn poll(
        &mut self,
        collector: &Collector,
        context: &mut Context,
        standing: Standing<'_>,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Option<Table> {
        let root = standing.root(&context.roster);
        let fetch = self.fetch.take().filter(|fetch| fetch.root == root);
        if root != context.id && context.roster.contains(root) {
            let fetch = fetch.unwrap_or_else(|| Fetch::new(root, rng, now));
            if fetch.is_whole() {
                return Some(Table {
                    roster: context.roster.clone(),
                    source: root,
                    silent_root: None,
                    is_filling: fetch.is_filling,
                    summaries: fetch.summaries.into_values().collect(),
                });
            }
            if !fetch.is_over(now) {
                context.links.keep_address(root, rng, now);
                self.fetch = Some(fetch);
                return None;
            }
        }
        Some(collector.table(context, standing, now))
    }

    pub fn receive_query(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        context: &mut Context,
        standing: Standing<'_>,
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (from, query) = (
            header.sender,
            Query::read(&records).ok_or(Rejection::Malformed)?,
        );
        if !context.roster.contains(from) {
            return Err(Rejection::Stranger);
        }
        // Only a query with a cookie is remembered, or replays of old boots could crowd out the present one.
        let has_cookie = self.cookies.accepts(header.echo, now);
        if has_cookie && !self.boots.admit(from, query.boot.get(), query.count.get()) {
            return Err(Rejection::Replayed);
        }
        // A host that is no longer the root knows only a part, and the asker will soon learn better.
        if standing.parent.is_none() {
            context.links.keep_address(from, rng, now);
            self.responder.take(Request {
                from,
                nonce: header.nonce,
                flow: header.flow,
                query: has_cookie.then_some(query),
            });
        }
        Ok(())
    }

    pub fn receive_reply(
        &mut self,
        (header, records): (&Header, Reader<'_>),
        rng: &mut Rng,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let fetch = self.fetch.as_mut().filter(|it| it.root == header.sender);
        let is_wanted = fetch.is_some_and(|fetch| match Page::read(&records) {
            Some(page) => fetch.take(page, header.echo, rng, now),
            None => fetch.take_cookie(header.nonce, header.echo, now),
        });
        is_wanted.then_some(()).ok_or(Rejection::NoSession)
    }

    /// Appends a query or a reply to `out`, if one is due.
    pub fn transmit(
        &mut self,
        collector: &Collector,
        context: &Context,
        rng: &mut Rng,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        let (key, boot) = (context.roster.key(), context.links.own.hello.boot);
        if let Some(fetch) = self.fetch.as_mut().filter(|fetch| fetch.due() <= now)
            && let Some((query, nonces)) = fetch.query(boot, &mut self.count, rng, now)
        {
            let mut header = Header::new(Kind::QUERY, context.id, fetch.root, nonces);
            header.flow = fetch.flow;
            out.push(key, &header, |records| query.write(records));
            return Some(Transmit::datagrams(fetch.root, PortId::Udp, fetch.flow));
        }
        let request = self.responder.next(now)?;
        let nonces = [self.cookies.issue(rng, now), request.nonce];
        let mut header = Header::new(Kind::REPLY, context.id, request.from, nonces);
        header.flow = request.flow;
        let is_filling = collector.is_filling(&context.roster, now);
        match (request.query).map(|query| page(&collector.store, is_filling, &query, now)) {
            None => out.push(key, &header, |_| {}),
            Some((page, lines)) if lines.is_empty() => {
                out.push(key, &header, |it| page.write(&[], it))
            }
            Some((page, lines)) => (lines.chunks(Page::LINES_PER_REPLY))
                .for_each(|lines| out.push(key, &header, |it| page.write(lines, it))),
        }
        Some(Transmit::datagrams(request.from, PortId::Udp, request.flow))
    }
}
