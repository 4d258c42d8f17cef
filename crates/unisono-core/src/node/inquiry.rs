//! Surveys: a node fetches the root's table, or hands out its own.

use super::{Node, Transmit};
use crate::link::Boots;
use crate::roster::HostId;
use crate::route::Transport;
use crate::settings::MAX_BURST;
use crate::survey::{Desk, FIRST_SUBJECT, Fetch, Findings, Tickets};
use crate::time::{Cpu, Time};
use crate::wire::{Header, Inquiry, Packet, Query, Rejection};

#[derive(Debug, Default)]
pub(super) struct Inquiries {
    fetch: Option<Fetch>,
    desk: Desk,
    tickets: Tickets,
    /// Apart from those of hellos, so that neither kind of packet can overtake the other.
    boots: Boots,
}

impl Inquiries {
    pub fn due(&self) -> Time<Cpu> {
        let fetch = self.fetch.as_ref().map_or(Time::MAX, Fetch::due);
        fetch.min(self.desk.due())
    }
}

impl Node {
    /// Begins a survey of the cluster, or gives its findings. Call it after every
    /// [`refresh`](Self::refresh) until it does. A silent root is given up after two seconds.
    pub fn poll_survey(&mut self, now: Time<Cpu>) -> Option<Findings> {
        let root = self.known_root();
        let is_elsewhere = root != self.host.id && self.roster.place(root).is_some();
        let fetch = self.inquiries.fetch.take();
        if is_elsewhere {
            let fetch = fetch.filter(|fetch| fetch.root == root);
            let fetch = fetch.unwrap_or_else(|| Fetch::new(root, &mut self.host.rng, now));
            if fetch.is_whole() {
                return Some(Findings {
                    roster: self.roster.clone(),
                    source: root,
                    silent_root: None,
                    is_filling: fetch.is_filling,
                    summaries: fetch.summaries.into_values().collect(),
                });
            }
            if !fetch.is_over(now) {
                self.links.open_for_survey(root, &mut self.host, now);
                self.inquiries.fetch = Some(fetch);
                return None;
            }
        }
        Some(self.own_findings(now))
    }

    /// What this host's own table holds: the whole cluster, if it is the root.
    pub fn own_findings(&self, now: Time<Cpu>) -> Findings {
        Findings {
            roster: self.roster.clone(),
            source: self.host.id,
            silent_root: self.parent().map(|_| self.known_root()),
            is_filling: self.is_filling(now),
            summaries: self.summaries.table.summaries(FIRST_SUBJECT, now).collect(),
        }
    }

    /// Whether the link to `peer` carries nothing but a survey.
    pub fn only_surveys(&self, peer: HostId) -> bool {
        self.links.get(peer).is_some_and(|link| link.only_surveys)
    }

    fn known_root(&self) -> HostId {
        let preferred = self.roster.members()[0].id;
        self.source.view.map_or(preferred, |view| view.origin.root)
    }

    pub(super) fn take_inquiry(&mut self, packet: &[u8], now: Time<Cpu>) -> Result<(), Rejection> {
        let (header, inquiry) = Inquiry::open(packet, self.roster.key())?;
        let peer = self.sender(&header)?;
        let fetch = self.inquiries.fetch.as_mut();
        let is_wanted = match (inquiry, fetch.filter(|fetch| fetch.root == peer)) {
            (Inquiry::Query(query), _) => return self.take_query(&header, query, now),
            (Inquiry::Line(line), Some(fetch)) => {
                fetch.take(&line, header.echo, &mut self.host.rng, now)
            }
            (Inquiry::Ticket, Some(fetch)) => fetch.take_ticket(header.nonce, header.echo, now),
            (_, None) => false,
        };
        is_wanted.then_some(()).ok_or(Rejection::NoSession)
    }

    fn take_query(
        &mut self,
        header: &Header,
        query: Query,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (peer, boot, count) = (header.sender, query.boot.get(), query.count.get());
        self.roster.place(peer).ok_or(Rejection::Stranger)?;
        // Old boots must not push the present one out of memory, so only a ticket admits to it.
        let has_ticket = self.inquiries.tickets.honor(header.echo, now);
        if has_ticket && !self.inquiries.boots.admit(peer, boot, count) {
            return Err(Rejection::Replayed);
        }
        // A host that is no longer the root knows only a part, and the asker will soon learn better.
        if self.parent().is_none() {
            self.links.open_for_survey(peer, &mut self.host, now);
            let query = has_ticket.then_some(query);
            self.inquiries.desk.take((peer, header.nonce), query);
        }
        Ok(())
    }

    /// Appends a query or a reply to `out`, if one is due.
    pub(super) fn inquire(&mut self, now: Time<Cpu>, out: &mut Vec<Packet>) -> Option<Transmit> {
        if self.inquiries.due() > now {
            return None;
        }
        let (sender, key) = (self.host.id, self.roster.key());
        let mut send = |recipient, [nonce, echo]: [u64; 2], inquiry: Inquiry| {
            let header = Header {
                sender,
                recipient,
                nonce,
                echo,
                sequence: 0,
                wanted_interval_us: 0,
            };
            out.push(inquiry.seal(&header, key));
        };
        let table = (&self.summaries.table, self.is_filling(now));
        let Inquiries {
            fetch,
            desk,
            tickets,
            ..
        } = &mut self.inquiries;
        let asked = fetch.as_mut().and_then(|fetch| {
            let (query, nonces) = fetch.query(&mut self.host.hello, now)?;
            send(fetch.root, nonces, Inquiry::Query(query));
            Some(fetch.root)
        });
        let to = asked.or_else(|| {
            let answer =
                |(to, echo), reply| send(to, [tickets.issue(&mut self.host.rng, now), echo], reply);
            desk.answer(table, MAX_BURST as usize, now, answer)
        })?;
        Some(Transmit {
            to,
            via: Transport::Udp,
            reliable: false,
        })
    }
}
