//! What a link sends, and when.

use fastrand::Rng;

use super::{HELLO_INTERVAL, Host, Link};
use crate::node::{Transmit, View};
use crate::roster::Roster;
use crate::route::Transport;
use crate::settings::Mode;
use crate::survey::Table;
use crate::time::{Cpu, Time};
use crate::wire::{Body, Header, Hello, Packet, Reports};

/// Cluster time is relayed this many times a slice, since every hop adds its wait to the age.
const RELAYS_PER_SLICE: i64 = 5;

impl Link {
    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn due(&self) -> Time<Cpu> {
        self.hello_due().min(self.burst_due())
    }

    fn hello_due(&self) -> Time<Cpu> {
        match (&self.session, self.interval) {
            _ if self.handshake.owed.is_some() => Time::MIN,
            (_, None) => Time::MAX,
            (Some(session), _) if session.confirmed => {
                self.next_hello.max(session.heard + self.patience(session))
            }
            _ => self.next_hello,
        }
    }

    fn burst_due(&self) -> Time<Cpu> {
        match &self.session {
            Some(session) if session.reliable.burst_owed || !session.messages.is_empty() => {
                Time::MIN
            }
            Some(session) if self.burst_interval(session).is_some() => self.next_burst,
            _ => Time::MAX,
        }
    }

    /// Appends a hello or a burst to `out` if one is due. `upward` is given to the parent's link.
    pub fn transmit(
        &mut self,
        host: &mut Host,
        roster: &Roster,
        view: Option<&View>,
        mut upward: Option<&mut Table>,
        now: Time<Cpu>,
        out: &mut Vec<Packet>,
    ) -> Option<Transmit> {
        if self.hello_due() <= now {
            out.push(self.hello(host, roster, now));
            return Some(Transmit {
                to: self.peer,
                via: Transport::Udp,
                reliable: false,
            });
        }
        if self.burst_due() > now {
            return None;
        }
        if let Some(transmit) = self.messages(host, roster, out) {
            return Some(transmit);
        }
        let (settings, session) = (roster.settings(), self.session.as_ref()?);
        let (interval, mut header) = (
            self.burst_interval(session)?,
            self.header(host, session.nonces()),
        );
        let burst = self.burst_length(interval, &settings.probes);
        let session = self.session.as_mut()?;
        let reliable = std::mem::take(&mut session.reliable.burst_owed);
        let mut first = None;
        if !reliable {
            self.next_burst = now + jittered(interval, &mut host.rng);
            session.reliable.burst_owed = session.reliable.peer_is_ready && self.interval.is_some();
            first = session.reliable.announcement(now);
            if first.is_none() && session.peer_interval.is_some() && self.next_relay <= now {
                first = view
                    .and_then(|view| view.relay(session.ends.on_adapter))
                    .map(Body::Relay);
                // Even bursts of one must leave room for stamps between two relays.
                let room = if burst == 1 { 2 * interval } else { 0 };
                self.next_relay = now + room.max(settings.estimator.slice() / RELAYS_PER_SLICE);
            }
        }
        // The packets of a one-sided parent are no probes, so it sends only as many as it must.
        let only_reports = session.ends.mode == Mode::OneSided && self.interval.is_none();
        for _ in 0..burst {
            session.last_sequence += 1;
            header.sequence = session.last_sequence;
            let mut reports = || {
                if reliable {
                    Reports::default()
                } else {
                    session.load(upward.as_deref_mut(), host.estimated_error, now)
                }
            };
            out.push(roster.key().seal(
                &header,
                &first.take().unwrap_or_else(|| Body::Reports(reports())),
            ));
            if only_reports && session.stamps.owed() == 0 {
                break;
            }
        }
        Some(Transmit {
            to: self.peer,
            via: session.transport(),
            reliable,
        })
    }

    /// Messages go in packets of their own, and leave the bursts' rhythm alone.
    fn messages(
        &mut self,
        host: &Host,
        roster: &Roster,
        out: &mut Vec<Packet>,
    ) -> Option<Transmit> {
        let mut header = self.header(host, self.session.as_ref()?.nonces());
        let session = self
            .session
            .as_mut()
            .filter(|session| !session.messages.is_empty())?;
        for message in session.messages.drain(..) {
            session.last_sequence += 1;
            header.sequence = session.last_sequence;
            out.push(roster.key().seal(&header, &message));
        }
        Some(Transmit {
            to: self.peer,
            via: session.transport(),
            reliable: false,
        })
    }

    fn hello(&mut self, host: &mut Host, roster: &Roster, now: Time<Cpu>) -> Packet {
        let unconfirmed = self.session.as_ref().filter(|session| !session.confirmed);
        let nonces = self
            .handshake
            .owed
            .take()
            .or(unconfirmed.map(|session| session.nonces()))
            .unwrap_or(self.handshake.opening());
        self.next_hello = self
            .next_hello
            .max(now + jittered(HELLO_INTERVAL, &mut host.rng));
        host.hello.count += 1;
        roster.key().seal(
            &self.header(host, nonces),
            &Body::Hello(self.own_hello(host)),
        )
    }

    /// This host's hello, as this peer gets it.
    pub(super) fn own_hello(&self, host: &Host) -> Hello {
        let mut hello = host.hello;
        hello.offer.rdma.take_if(|_| self.rdma_is_paused());
        if self.began_as_visit {
            hello.mode = Mode::TwoWay;
        }
        hello
    }

    fn header(&self, host: &Host, [nonce, echo]: [u64; 2]) -> Header {
        let wanted_interval_us = self.interval.map_or(0, |interval| (interval / 1000) as u32);
        Header {
            sender: host.id,
            recipient: self.peer,
            nonce,
            echo,
            sequence: 0,
            wanted_interval_us,
        }
    }
}

/// From half to one and a half times `interval`, so that no two timers stay in step.
fn jittered(interval: i64, rng: &mut Rng) -> i64 {
    interval / 2 + rng.i64(0..=interval)
}
