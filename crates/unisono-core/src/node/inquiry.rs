//! Surveys: a node fetches the root's table, or hands out its own.

use super::{Node, Transmit};
use crate::link::Boots;
use crate::roster::HostId;
use crate::route::Transport;
use crate::settings::MAX_BURST;
use crate::survey::{Desk, FIRST_SUBJECT, Fetch, Findings};
use crate::time::{Cpu, Time};
use crate::wire::{Body, Header, Line, Packet, Query, Rejection};

#[derive(Debug, Default)]
pub(super) struct Inquiries {
    fetch: Option<Fetch>,
    desk: Desk,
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
        let preferred = self.roster.members()[0].id;
        let root = self.source.view.map_or(preferred, |view| view.origin.root);
        let is_elsewhere = root != self.host.id && self.roster.place(root).is_some();
        let fetch = self.inquiries.fetch.take();
        if is_elsewhere {
            let fetch = fetch.filter(|fetch| fetch.root == root);
            let fetch = fetch.unwrap_or_else(|| Fetch::new(root, &mut self.host.rng, now));
            if fetch.is_whole() {
                return Some(Findings {
                    roster: self.roster.clone(),
                    source: root,
                    complete: true,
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
            complete: self.parent().is_none(),
            summaries: self.summaries.table.summaries(FIRST_SUBJECT, now).collect(),
        }
    }

    /// Whether the link to `peer` carries nothing but a survey.
    pub fn only_surveys(&self, peer: HostId) -> bool {
        self.links.get(peer).is_some_and(|link| link.only_surveys)
    }

    pub(super) fn take_query(
        &mut self,
        header: &Header,
        query: &Query,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let (peer, boot, count) = (header.sender, query.boot.get(), query.count.get());
        self.roster.place(peer).ok_or(Rejection::Stranger)?;
        if !self.inquiries.boots.admit(peer, boot, count) {
            return Err(Rejection::Replayed);
        }
        // A host that is no longer the root knows only a part, and the asker will soon learn better.
        if self.parent().is_none() {
            self.links.open_for_survey(peer, &mut self.host, now);
            self.inquiries.desk.take((peer, header.nonce), *query);
        }
        Ok(())
    }

    pub(super) fn take_line(
        &mut self,
        header: &Header,
        line: &Line,
        now: Time<Cpu>,
    ) -> Result<(), Rejection> {
        let fetch = self.inquiries.fetch.as_mut();
        let fetch = fetch.filter(|fetch| fetch.root == header.sender);
        fetch
            .is_some_and(|fetch| fetch.take(line, header.echo, &mut self.host.rng, now))
            .then_some(())
            .ok_or(Rejection::NoSession)
    }

    /// Appends a query or some lines to `out`, if any are due.
    pub(super) fn inquire(&mut self, now: Time<Cpu>, out: &mut Vec<Packet>) -> Option<Transmit> {
        let (sender, key) = (self.host.id, self.roster.key());
        let mut send = |recipient, [nonce, echo]: [u64; 2], body| {
            let header = Header {
                sender,
                recipient,
                nonce,
                echo,
                sequence: 0,
                wanted_interval_us: 0,
            };
            out.push(key.seal(&header, &body));
        };
        let Inquiries { fetch, desk, .. } = &mut self.inquiries;
        let asked = fetch.as_mut().and_then(|fetch| {
            let (query, nonce) = fetch.query(&mut self.host.hello, now)?;
            send(fetch.root, [nonce, 0], Body::Query(query));
            Some(fetch.root)
        });
        let to = asked.or_else(|| {
            let answer = |(to, echo), line| send(to, [0, echo], Body::Line(line));
            desk.answer(&self.summaries.table, MAX_BURST as usize, now, answer)
        })?;
        Some(Transmit {
            to,
            via: Transport::Udp,
            reliable: false,
        })
    }
}
