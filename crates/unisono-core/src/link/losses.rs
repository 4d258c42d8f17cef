//! Learns from the peer's receipts which of this host's flows get through, and what each loses.

use std::collections::VecDeque;

use crate::base::flow::Flow;
use crate::base::time::{Cpu, MILLISECOND, SECOND, Time};
use crate::wire::{Receipt, Share, Tally};

/// Flows overtake each other. A missing probe is taken for lost once one that left this much later has arrived,
const REORDER_TIME: i64 = 40 * MILLISECOND;
/// or one whose number is this much higher: half of what a receipt covers.
const REORDER_NUMBERS: u32 = 64;
/// The most bursts that wait for a receipt.
const MOST_IN_FLIGHT: usize = 512;
/// A flow is dead after losing this many probes in a row, and two bursts at least.
const DEAD_AFTER: u8 = 12;
/// Nothing seems to get through once no new receipt has come for so many bursts, and so long.
const STALLED_AFTER: (u32, i64) = (3, 100 * MILLISECOND);
/// A firewall is assumed after so many bursts in a row were lost on all flows but the first.
const BLOCKED_AFTER: u32 = 32;
/// The weight of past bursts halves in this time.
const HALF_LIFE: i64 = 15 * SECOND;
/// A flow's loss is reported once it rests on this many bursts.
const ENOUGH_BURSTS: f32 = 12.0;
/// A flow is a suspect while it has lost this share of a burst.
const SUSPICIOUS: f32 = 0.05;
/// The recent loss is averaged over about this many probes.
const RECENT_PROBES: f32 = 48.0;

#[derive(Clone, Copy, Debug)]
struct Burst {
    first: u32,
    length: u8,
    flow: Flow,
    sent: Time<Cpu>,
}

#[derive(Clone, Copy, Debug, Default)]
struct FlowLoss {
    /// Its bursts, and the sum of the shares that they lost. Both fade with time.
    bursts: f32,
    lost: f32,
    /// The probes in the bursts that it has lost whole, since anything last arrived.
    missed: u8,
    is_probed: bool,
    /// Whether all of its last burst arrived.
    is_clean: bool,
}

#[derive(Debug)]
pub(super) struct Losses {
    flows: Box<[FlowLoss]>,
    in_flight: VecDeque<Burst>,
    /// The highest number in any receipt.
    highest: u32,
    /// The bursts since that last rose, and when the first of them left.
    unanswered: Option<(u32, Time<Cpu>)>,
    /// The flow of the last burst that is known to have arrived.
    last_arrived: Option<Flow>,
    /// Whether flows other than the first get through. Until one has, their loss is a firewall's.
    others_pass: bool,
    /// The bursts that those flows have lost in a row.
    others_missed: u32,
    /// The probes that have been settled, but for those whose loss is excused.
    settled: u32,
    /// As of the last receipt: that count, and how many of them arrived.
    counts: [u32; 2],
    /// The probes that were missing when their bursts were settled, and those that never came at
    /// all. Both fade with time.
    missing: f32,
    lost: f32,
    /// The share of the last probes that was lost, on flows that are known to work.
    recent: f32,
    refreshed: Time<Cpu>,
    /// As of the last refresh: the flow that seems to lose most, the count of probed flows, and the worst loss.
    suspect: Option<Flow>,
    figures: (u8, Option<f64>),
}

impl Losses {
    pub fn new(flows: u8, now: Time<Cpu>) -> Self {
        Self {
            flows: vec![FlowLoss::default(); flows.into()].into(),
            in_flight: VecDeque::new(),
            highest: 0,
            unanswered: None,
            last_arrived: None,
            others_pass: false,
            others_missed: 0,
            settled: 0,
            counts: [0; 2],
            missing: 0.0,
            lost: 0.0,
            recent: 0.0,
            refreshed: now,
            suspect: None,
            figures: (0, None),
        }
    }

    /// Notes a burst of datagrams, numbered from `first`.
    pub fn sent(&mut self, flow: Flow, first: u32, length: u8, now: Time<Cpu>) {
        if self.in_flight.len() == MOST_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.settle(oldest, None);
        }
        self.unanswered.get_or_insert((0, now)).0 += 1;
        self.in_flight.push_back(Burst {
            first,
            length,
            flow,
            sent: now,
        });
    }

    /// Settles every burst that the receipt decides.
    pub fn take_receipt(&mut self, receipt: Receipt) {
        let begun = (self.in_flight.iter()).take_while(|it| it.first <= receipt.highest);
        let latest = (receipt.highest > self.highest).then(|| begun.last().copied());
        let Some(latest) = latest.flatten() else {
            return;
        };
        (self.highest, self.unanswered) = (receipt.highest, None);
        self.last_arrived = Some(latest.flow);
        while let Some(&burst) = self.in_flight.front()
            && (latest.sent - burst.sent >= REORDER_TIME
                || receipt.highest.saturating_sub(burst.first) >= REORDER_NUMBERS)
        {
            self.in_flight.pop_front();
            self.settle(burst, receipt.arrived(burst.first, burst.length.into()));
        }
        // The running count also covers bursts that no receipt spoke of one by one.
        let unsettled = (self.in_flight.front()).map(|it| receipt.arrived(it.first, u128::BITS));
        let received = receipt.count.wrapping_sub(unsettled.flatten().unwrap_or(0));
        let lost = |[settled, received]: [u32; 2]| settled.wrapping_sub(received) as i32;
        let before = std::mem::replace(&mut self.counts, [self.settled, received]);
        self.lost += lost(self.counts).wrapping_sub(lost(before)) as f32;
    }

    fn settle(&mut self, Burst { length, flow, .. }: Burst, arrived: Option<u32>) {
        let is_lost = arrived == Some(0);
        if flow != Flow::FIRST && arrived.is_some() {
            self.others_missed = self.others_missed.saturating_add(1) * u32::from(is_lost);
            self.others_pass |= !is_lost;
        }
        let first_passes = self.flows[0].is_clean;
        if self.others_pass && self.others_missed >= BLOCKED_AFTER && first_passes {
            self.others_pass = false;
            self.flows[1..].fill(FlowLoss::default());
        }
        // The first probes may have found no session yet.
        let is_excused = self.settled == 0 || flow != Flow::FIRST && !self.others_pass;
        if is_lost && is_excused {
            return;
        }
        self.settled = self.settled.wrapping_add(length.into());
        let Some(arrived) = arrived else { return };
        self.missing += f32::from(length) - arrived as f32;
        let record = &mut self.flows[flow.index()];
        if !is_lost || record.is_probed && record.missed < DEAD_AFTER {
            let surprise = f32::from(length) * (1.0 - self.recent) - arrived as f32;
            // Subnormal numbers would be slow.
            self.recent = (self.recent + surprise / RECENT_PROBES).max(1e-6);
        }
        record.bursts += 1.0;
        record.lost += 1.0 - arrived as f32 / f32::from(length);
        (record.is_probed, record.is_clean) = (true, arrived == u32::from(length));
        record.missed =
            record.missed.saturating_add(length.min(DEAD_AFTER / 2)) * u8::from(is_lost);
    }

    /// Call once a slice.
    pub fn refresh(&mut self, now: Time<Cpu>) {
        let elapsed = now - std::mem::replace(&mut self.refreshed, now);
        let kept = (-elapsed as f32 / HALF_LIFE as f32).exp2();
        // Subnormal numbers would be slow.
        let faded = |sum: f32| if sum.abs() > 1e-6 { sum * kept } else { 0.0 };
        (self.missing, self.lost) = (faded(self.missing), faded(self.lost));
        let (mut probed, mut worst, mut suspect) = (0, None, (0.0, None));
        for (flow, number) in self.flows.iter_mut().zip(0..) {
            (flow.bursts, flow.lost) = (faded(flow.bursts), faded(flow.lost));
            probed += u8::from(flow.is_probed);
            if flow.bursts >= ENOUGH_BURSTS {
                // The worst of many flows is partly the unluckiest, so each is forgiven one burst.
                let loss = f64::from((flow.lost - 1.0) / (flow.bursts - 1.0));
                worst = Some(loss.max(worst.unwrap_or(0.0)));
            }
            // A flow with few bursts counts for less, so that one suspect gets enough of them.
            let likely = flow.lost / (flow.bursts + 2.0);
            if flow.lost >= SUSPICIOUS && likely > suspect.0 {
                suspect = (likely, Some(Flow::new(number)));
            }
        }
        // A flow whose probes only come late has lost nothing, which the running count shows.
        let really_lost = (self.lost / self.missing.max(1.0)).clamp(0.0, 1.0);
        let worst = worst.map(|worst| worst * f64::from(really_lost));
        (self.figures, self.suspect) = ((probed, worst), suspect.1);
    }

    /// The share of its last probes that the link lost.
    pub fn recent(&self) -> f32 {
        self.recent
    }

    /// The flow whose loss is most worth measuring again.
    pub fn suspect(&self) -> Option<Flow> {
        self.suspect
    }

    /// `flow`, or the one that last got through if `flow` is dead or may be blocked.
    pub fn working(&self, flow: Flow) -> Flow {
        let may_be_blocked = flow != Flow::FIRST && !self.others_pass;
        match may_be_blocked || self.flows[flow.index()].missed >= DEAD_AFTER {
            true => self.last_arrived.unwrap_or(Flow::FIRST),
            false => flow,
        }
    }

    /// Whether nothing seems to get through, or no receipt back.
    pub fn is_stalled(&self, now: Time<Cpu>) -> bool {
        let (bursts, time) = STALLED_AFTER;
        (self.unanswered).is_some_and(|(count, since)| count >= bursts && now - since >= time)
    }

    /// Whether all of the flow's last burst arrived, or it is untried and no other has lost any.
    pub fn is_trusted(&self, flow: Flow) -> bool {
        let flow = &self.flows[flow.index()];
        flow.is_clean || !flow.is_probed && self.others_pass && self.suspect.is_none()
    }

    /// How many bursts in a row a firewall seems to have dropped.
    pub fn blocked_for(&self) -> u32 {
        self.others_missed * u32::from(!self.others_pass)
    }

    /// None until a probe is known to have arrived.
    pub fn tally(&self) -> Option<Tally> {
        let [expected, received] = self.counts;
        (expected > 0).then(|| Tally {
            expected: expected.into(),
            received: received.into(),
            flows: self.figures.0,
            worst_loss: Share::new(self.figures.1),
            ..Tally::default()
        })
    }
}
