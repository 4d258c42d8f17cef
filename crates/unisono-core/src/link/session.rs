//! One agreed run of probes between two hosts. Its port and its clocks never change.

use fastrand::Rng;

use super::endpoint::Endpoint;
use super::event::{Arrival, Transmit};
use super::losses::Losses;
use super::messages::Messages;
use super::ranking::Advice;
use super::reliable::Reliable;
use super::replay::ReplayWindow;
use super::search::Search;
use super::stamps::{Paired, StampBook, Stamped};
use crate::base::flow::Flow;
use crate::base::host::HostId;
use crate::base::pace::TIMER_SLACK;
use crate::base::promise::Relay;
use crate::base::route::{PortId, Rail, Route, Stamps, Transport};
use crate::base::settings::{MAX_BURST, MAX_RATE, Mode, Pace, Role, Settings};
use crate::base::stamp::{ClockId, LocalStamp};
use crate::base::time::{Cpu, MILLISECOND, Remote, SECOND, Time};
use crate::wire::{
    Amount, Batch, Header, Hello, Kind, MAX_REPORTS, ProbeRecord, REPORTS_BESIDE_SUMMARY, Receipt,
    Rejection, Report, SPARE, StampedEvent, Tally, Writer,
};

/// A peer is *quiet* after this much silence, or four missed bursts. Its follower then asks for a new session.
pub(super) const QUIET: i64 = 400 * MILLISECOND;
/// Packets to a dead peer wait for ARP in a buffer that live peers need, so a quiet one gets few.
const QUIET_PACE: Pace = Pace {
    interval: 100 * MILLISECOND,
    burst: 1,
};
/// Cluster time is relayed this many times a slice, since every hop adds its wait to the age.
const RELAYS_PER_SLICE: i64 = 5;
/// After so many probes too full for a waiting attachment, some stamps wait for the next probe.
const CROWDED: u8 = 2;
/// Above this loss, the summaries of hosts go twice.
const LOSSY: f32 = 0.01;

/// What the layers above have for probes to carry.
pub(crate) trait Payload {
    /// The time that this host serves, on `clock`.
    fn relay(&self, clock: ClockId) -> Option<Relay<Remote>>;
    /// This host's estimated error, which goes with each tally.
    fn estimated_error(&self) -> Option<i64>;
    /// Whether an attachment waits for `peer`: a large record that goes when stamps leave room.
    fn has_attachment(&self, peer: HostId) -> bool;
    /// Takes the next one.
    fn next_attachment(&mut self, now: Time<Cpu>) -> Option<ProbeRecord>;
}

/// The two clocks and the path of an edge. Constraints mix only where all of it is equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ends {
    pub route: Route,
    pub mode: Mode,
    pub port: PortId,
    pub rail: Option<Rail>,
    /// The clock of this host's stamps.
    pub clock: ClockId,
    /// The peer's name for the clock of its own.
    remote_clock: u64,
}

#[derive(Debug)]
pub(super) struct Session {
    /// This host's, then the peer's.
    pub nonces: [u64; 2],
    pub ends: Ends,
    /// When a probe last arrived, or the session began.
    pub heard: Time<Cpu>,
    /// Whether any probe has arrived.
    pub is_confirmed: bool,
    /// What each end asks for, if it follows the other.
    pub own_pace: Option<Pace>,
    peer_pace: Option<Pace>,
    next_burst: Time<Cpu>,
    last_sequence: u32,
    /// The number of the probe that brought the last relay.
    pub newest_relay: u32,
    pub messages: Messages,
    /// The back-off that the peer last asked for, and when.
    pub peer_backoff: (u8, Time<Cpu>),
    /// The greater of that and this host's, as of the last burst.
    backoff: u8,
    slice: i64,
    /// An attachment for this peer alone.
    pub attachment: Option<ProbeRecord>,
    /// How many probes in a row had no room for a waiting attachment.
    crowded: u8,
    /// How far the peer last said that this host's clock had fallen behind, and when.
    pub told_behind: Option<(i64, Time<Cpu>)>,
    window: ReplayWindow,
    /// It leaves out reliable probes, which are sent again when lost.
    receipt: Receipt,
    losses: Losses,
    search: Search,
    /// What this host asks of the peer's search, if it follows the peer.
    advice_to_peer: Advice,
    /// The peer's newest count of its own probes.
    pub peer_tally: Option<Tally>,
    pub stamps: StampBook,
    pub reliable: Reliable,
    own_slack: u32,
}

impl Session {
    /// A session over a rail, or else over UDP, if the two hosts have those ports.
    pub fn new(
        (nonces, rail): ([u64; 2], Option<Rail>),
        own: &Hello,
        peer: &Hello,
        settings: &Settings,
        now: Time<Cpu>,
    ) -> Option<Self> {
        let route = own.offer.route(&peer.offer, rail)?;
        let [port, peer_port] = PortId::pair(rail);
        let clock = own.offer.clock(port);
        // One-sided probing needs a stamp from about when the acknowledgement left. Only an adapter's is.
        let is_able = (route.stamps, route.transport) == (Stamps::Hardware, Transport::Rdma);
        let mode = Some(own.mode).filter(|&mode| is_able && mode == peer.mode);
        let rdma = rail.and_then(|[port, _]| own.offer.port(port));
        let tick_ns = rdma.and_then(|rdma| rdma.tick_ns).unwrap_or(1);
        let slack = settings.probes.slack(own.offer.stamps_of(port)?);
        let mode = mode.unwrap_or(Mode::TwoWay);
        let flows = match rail.and_then(|[_, port]| peer.offer.port(port)) {
            // Acknowledgements keep to their connection's path. To shorten only the way out would add error.
            Some(_) if mode != Mode::TwoWay => 1,
            Some(peer) => rdma?.flows.min(peer.flows),
            None => Flow::COUNT,
        };
        Some(Self {
            nonces,
            ends: Ends {
                route,
                mode,
                port,
                rail,
                clock,
                remote_clock: match peer.offer.clock(peer_port) {
                    ClockId::Cpu => peer.boot,
                    ClockId::Adapter(port) => peer.counters[usize::from(port)],
                },
            },
            heard: now,
            is_confirmed: false,
            own_pace: None,
            peer_pace: None,
            next_burst: now + MILLISECOND,
            last_sequence: 0,
            newest_relay: 0,
            messages: Messages::default(),
            peer_backoff: (0, now),
            backoff: 0,
            slice: settings.estimator.slice(),
            attachment: None,
            crowded: 0,
            told_behind: None,
            window: ReplayWindow::default(),
            receipt: Receipt::default(),
            losses: Losses::new(flows, now),
            search: Search::new(flows, nonces[0] as u8),
            advice_to_peer: Advice::default(),
            peer_tally: None,
            stamps: StampBook::default(),
            reliable: Reliable::default(),
            own_slack: slack.saturating_add(tick_ns),
        })
    }

    /// Asks for probes at this pace at most, or for none.
    pub fn follow(&mut self, pace: Option<Pace>, settings: &Settings) {
        self.own_pace = pace;
        // The peer may ask for longer bursts than this host does.
        let primary = settings.pace(Role::Primary, Some(self.ends.route.stamps));
        let burst = primary.burst.max(settings.probes.burst);
        let interval = pace.map(|pace| pace.interval);
        self.stamps.follow(interval, self.ends.mode, burst);
    }

    /// Of what the two ends ask for, the pace with the more frequent bursts.
    fn wanted_pace(&self) -> Option<Pace> {
        let paces = self.own_pace.into_iter().chain(self.peer_pace);
        paces.min_by_key(|pace| pace.interval)
    }

    fn pace(&self) -> Option<Pace> {
        Some(self.wanted_pace()?.backed_off(self.backoff, self.slice))
    }

    /// The time between bursts, or 0 if there are none.
    pub fn interval(&self) -> i64 {
        self.pace().map_or(0, |pace| pace.interval)
    }

    /// When the peer counts as quiet, unless it is heard before.
    pub fn quiet_from(&self) -> Time<Cpu> {
        self.heard + QUIET.max(4 * self.interval())
    }

    /// Whether the peer asks for fewer probes.
    pub fn peer_backs_off(&self) -> bool {
        self.peer_backoff.0 > 0 && self.heard - self.peer_backoff.1 < SECOND
    }

    /// Whether the peer follows this host, and has been heard after `since`.
    pub fn has_follower(&self, since: Time<Cpu>) -> bool {
        self.peer_pace.is_some() && self.heard > since
    }

    /// Whether probe numbers run short. They must never repeat within a session.
    pub fn is_exhausted(&self) -> bool {
        self.last_sequence > Report::MAX_SEQUENCE / 2
    }

    /// Counts a probe in, and takes its receive stamp.
    pub fn admit(
        &mut self,
        header: &Header,
        arrival: Arrival,
        now: Time<Cpu>,
    ) -> Result<Option<Paired>, Rejection> {
        if self.nonces != [header.echo, header.nonce] || self.ends.port != arrival.port {
            return Err(Rejection::NoSession);
        }
        if !self.window.admit(header.sequence) {
            return Err(Rejection::Replayed);
        }
        if now >= self.quiet_from() {
            // A peer that stalls may not run for long.
            self.next_burst = self.next_burst.min(now);
        }
        (self.heard, self.is_confirmed) = (now, true);
        if !arrival.reliable {
            self.receipt.add(header.sequence);
        }
        if self.own_pace.is_none() {
            self.search.prefer(header.wanted_flow);
        }
        // No peer gets more than the settings' limits allow.
        self.peer_pace = header.wanted.map(|wanted| {
            let mut pace = Pace::new(MAX_RATE, wanted.burst.clamp(1, MAX_BURST));
            pace.interval = pace.interval.max(wanted.interval);
            pace
        });
        let what = Stamped::Reportable(match arrival.reliable {
            true => StampedEvent::ReceivedReliable,
            false => StampedEvent::Received,
        });
        Ok((arrival.stamp).and_then(|stamp| self.stamped(what, header, stamp)))
    }

    /// Takes one of this host's stamps. One from the wrong clock is dropped.
    pub fn stamped(&mut self, what: Stamped, header: &Header, stamp: LocalStamp) -> Option<Paired> {
        let (time, slack) = stamp.on(self.ends.clock)?;
        let slack = slack.saturating_add(self.own_slack);
        if let (Stamped::Reportable(event), Some(_)) = (what, self.peer_pace) {
            self.stamps.report_later(Report {
                event,
                sequence: header.sequence,
                time: time.rename(),
                slack,
            });
        }
        self.stamps.own(what, header, time, slack)
    }

    /// Call once a slice, with the edge's advice for the way out and the way back if there is an edge.
    pub fn refresh(&mut self, advice: Option<[Advice; 2]>, now: Time<Cpu>) {
        self.losses.refresh(now);
        if let Some([out, back]) = advice {
            self.search.prefer(out.shortest);
            self.search.retry(out.retry);
            self.advice_to_peer = back;
        }
    }

    /// A host that follows the peer has its own advice.
    pub fn take_retry(&mut self, flow: Flow) {
        if self.own_pace.is_none() {
            self.search.retry(flow);
        }
    }

    pub fn take_receipt(&mut self, receipt: Receipt) {
        self.losses.take_receipt(receipt);
    }

    pub fn take_tally(&mut self, tally: Tally) {
        let tallies = self.peer_tally.into_iter().chain([tally]);
        self.peer_tally = tallies.max_by_key(|tally| tally.expected);
    }

    /// The count of this host's probes, and that of the peer's.
    pub fn tallies(&self) -> [Option<Tally>; 2] {
        [self.losses.tally(), self.peer_tally]
    }

    /// When [`transmit`](Self::transmit) next has something to send.
    pub fn due(&self) -> Time<Cpu> {
        if self.reliable.burst_owed || !self.messages.is_empty() {
            return Time::MIN;
        }
        self.pace().map_or(Time::MAX, |_| self.next_burst)
    }

    /// Whether that is a burst of a pace that is slow enough to be a little late.
    pub fn can_wait(&self) -> bool {
        self.due() == self.next_burst && self.interval() > TIMER_SLACK
    }

    /// Appends the next message to `out`, or else a burst. Messages leave the bursts' rhythm alone.
    pub fn transmit(
        &mut self,
        (own, peer): (&Endpoint, HostId),
        next_relay: &mut Time<Cpu>,
        payload: &mut impl Payload,
        rng: &mut Rng,
        now: Time<Cpu>,
        out: &mut Batch,
    ) -> Option<Transmit> {
        let (is_quiet, wanted) = (now >= self.quiet_from(), self.wanted_pace());
        self.backoff = own
            .backoff
            .max(self.peer_backoff.0 * u8::from(self.peer_backs_off()));
        let pace = self
            .pace()
            .zip(wanted)
            .map(|(pace, wanted)| match is_quiet {
                true => Pace {
                    interval: pace.interval.max(QUIET_PACE.interval),
                    ..QUIET_PACE
                },
                // Telemetry that backs up would show live hosts as silent.
                false if payload.has_attachment(peer) => wanted,
                false => pace,
            });
        let reliable = self.messages.is_empty() && std::mem::take(&mut self.reliable.burst_owed);
        let main = self.search.main(&self.losses);
        let flow = match self.messages.is_empty() && !reliable {
            true => self.search.next_burst(&self.losses, now),
            false => main,
        };
        let mut header = Header {
            sequence: self.last_sequence,
            wanted: self.own_pace,
            flow,
            wanted_flow: self.advice_to_peer.shortest,
            ..Header::new(Kind::PROBE, own.id, peer, self.nonces)
        };
        let mut push = |fill: &mut dyn FnMut(&mut Writer<'_>)| {
            header.sequence += 1;
            out.push(own.roster.key(), &header, fill);
        };
        let loss = if is_quiet { 0.0 } else { self.losses.recent() };
        if let Some(copies) = self.messages.next(loss) {
            copies.for_each(|message| push(&mut |records| _ = message.write(records)));
        } else if reliable {
            (0..pace?.burst).for_each(|_| push(&mut |_| {}));
        } else {
            let Pace { interval, burst } = pace?;
            // A late burst does not lower the rate, unless the host has stalled.
            let late = (now - self.next_burst).min(TIMER_SLACK).min(interval);
            self.next_burst = now + (jittered(interval, rng) - late).max(1);
            self.reliable.burst_owed = self.reliable.peer_is_ready && self.own_pace.is_some();
            // A flow that may be dead or blocked carries nothing that would be missed.
            let is_trusted = flow == main || self.losses.is_trusted(flow);
            let mut first = self.reliable.announcement(now);
            if is_trusted && first.is_none() && self.peer_pace.is_some() && *next_relay <= now {
                first = payload.relay(self.ends.clock).map(ProbeRecord::Relay);
                // A relay fills its probe, so bursts of one need some with stamps in between.
                let least = if burst == 1 { 2 * interval } else { 0 };
                let slice = own.roster.settings().estimator.slice();
                *next_relay = now + least.max(slice / RELAYS_PER_SLICE);
            }
            self.stamps.thin(MAX_REPORTS * (burst.max(2) as usize - 1));
            // The packets of a one-sided parent serve only the bound, so it sends only as many as it must.
            let only_reports = self.ends.mode == Mode::OneSided && self.own_pace.is_none();
            for _ in 0..burst {
                push(&mut |records| {
                    records.reserve(SPARE);
                    if let Some(record) = first.take() {
                        record.write(records);
                    } else if is_trusted {
                        if own.backoff > 0 {
                            ProbeRecord::BackOff(own.backoff).write(records);
                        }
                        self.write_backlog(records, peer, payload, now);
                    }
                    self.write_state(records, payload);
                });
                if only_reports && self.stamps.waiting() == 0 {
                    break;
                }
            }
        }
        let before = std::mem::replace(&mut self.last_sequence, header.sequence);
        if !reliable {
            let length = (header.sequence - before) as u8;
            self.losses.sent(flow, before + 1, length, now);
        }
        Some(Transmit {
            reliable,
            ..Transmit::datagrams(peer, self.ends.port, flow)
        })
    }

    /// Writes an attachment if there is room, then as many stamps as fit.
    fn write_backlog(
        &mut self,
        out: &mut Writer<'_>,
        peer: HostId,
        payload: &mut impl Payload,
        now: Time<Cpu>,
    ) {
        if self.is_confirmed && (self.attachment.is_some() || payload.has_attachment(peer)) {
            let room = match self.crowded {
                ..CROWDED => REPORTS_BESIDE_SUMMARY,
                _ => MAX_REPORTS,
            };
            if self.stamps.waiting() <= room {
                self.crowded = 0;
                if let Some(record) = self.attachment.take() {
                    record.write(out);
                } else if let Some(record) = payload.next_attachment(now) {
                    record.write(out);
                    // A host whose summaries are lost would be shown as silent.
                    let is_of_host = matches!(record, ProbeRecord::Summary(it) if it.subject().0 == it.subject().1);
                    self.attachment =
                        (is_of_host && self.losses.recent() > LOSSY).then_some(record);
                }
            } else {
                self.crowded = self.crowded.saturating_add(1);
            }
        }
        (self.stamps).report_while(|report| ProbeRecord::Stamp(report).write(out));
    }

    /// Writes what still fits of the records that every probe repeats.
    fn write_state(&self, out: &mut Writer<'_>, payload: &impl Payload) {
        ProbeRecord::Receipt(self.receipt).write(out);
        if let Some(mut tally) = self.peer_pace.and(self.losses.tally()) {
            tally.estimated_error = Amount::new(payload.estimated_error());
            ProbeRecord::Tally(tally).write(out);
        }
        if self.own_pace.is_some() {
            ProbeRecord::Retry(self.advice_to_peer.retry).write(out);
        }
    }
}

/// From half to one and a half times `interval`, so that no two timers stay in step.
pub(super) fn jittered(interval: i64, rng: &mut Rng) -> i64 {
    interval / 2 + rng.i64(0..=interval)
}
