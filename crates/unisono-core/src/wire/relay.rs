//! Cluster time, as one host tells it to another.

use zerocopy::little_endian::{F32, F64, I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::base::host::HostId;
use crate::base::map::ClockMap;
use crate::base::promise::{Origin, Promise, Relay};
use crate::base::settings::Allowance;
use crate::base::time::{FineTime, Interval, Rate, Remote, Time};

/// The flags share a word with the depth.
const IN_DOUBT: u16 = 1 << 15;
const IN_HANDOVER: u16 = 1 << 14;
const GIVES_NOTICE: u16 = 1 << 13;
const DEPTH: u16 = GIVES_NOTICE - 1;

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawRelay {
    timeline: U64,
    root: U64,
    term: U64,
    election: U64,
    confirmed: I64,
    lease_end: I64,
    expires: I64,
    at: I64,
    earliest: I64,
    latest: I64,
    slowest: I64,
    fastest: I64,
    ramp: U32,
    clock: U32,
    estimate: F64,
    rate: F64,
    allowed_rate: U32,
    allowed_ramp: U32,
    correction: F32,
    root_correction: F32,
    depth_and_flags: U16,
}

impl RawRelay {
    pub fn encode(relay: &Relay<Remote>) -> Self {
        let (origin, promise, map) = (relay.origin, relay.promise, relay.promise.map);
        let flags = IN_DOUBT * u16::from(relay.is_in_doubt)
            + IN_HANDOVER * u16::from(relay.is_in_handover)
            + GIVES_NOTICE * u16::from(relay.gives_notice);
        Self {
            timeline: origin.timeline.into(),
            root: origin.root.0.into(),
            term: origin.term.into(),
            election: origin.election.into(),
            confirmed: promise.confirmed.nanos().into(),
            lease_end: promise.lease_end.nanos().into(),
            expires: promise.expires.nanos().into(),
            at: map.at.nanos().into(),
            earliest: map.bound.earliest.nanos().into(),
            latest: map.bound.latest.nanos().into(),
            slowest: map.slowest.0.into(),
            fastest: map.fastest.0.into(),
            // A ramp too large to state must not shrink. The highest value voids the relay instead.
            ramp: u32::try_from(map.ramp.0).unwrap_or(u32::MAX).into(),
            clock: relay.clock.into(),
            estimate: map.estimate.since(map.bound.earliest).into(),
            rate: map.rate.into(),
            // The settings' limits and the handover's keep both below 2^32.
            allowed_rate: (promise.allowance.rate.0 as u32).into(),
            allowed_ramp: (promise.allowance.ramp.0 as u32).into(),
            correction: relay.correction.into(),
            root_correction: relay.root_correction.into(),
            depth_and_flags: (relay.depth.min(DEPTH) | flags).into(),
        }
    }

    pub fn decode(&self) -> Option<Relay<Remote>> {
        let bound = Interval {
            earliest: Time::new(self.earliest.get()),
            latest: Time::new(self.latest.get()),
        };
        let map = ClockMap {
            at: Time::new(self.at.get()),
            bound,
            slowest: Rate(self.slowest.get()),
            fastest: Rate(self.fastest.get()),
            ramp: Rate(
                Some(self.ramp.get())
                    .filter(|&ramp| ramp < u32::MAX)?
                    .into(),
            ),
            estimate: FineTime::from(bound.earliest).plus(self.estimate.get()),
            rate: self.rate.get(),
        };
        let finite = |value: F32| Some(value.get()).filter(|value| value.is_finite());
        Some(Relay {
            origin: Origin {
                timeline: self.timeline.get(),
                root: HostId(self.root.get()),
                term: self.term.get(),
                election: self.election.get(),
            },
            depth: self.depth_and_flags.get() & DEPTH,
            clock: self.clock.get(),
            is_in_doubt: self.depth_and_flags.get() & IN_DOUBT != 0,
            is_in_handover: self.depth_and_flags.get() & IN_HANDOVER != 0,
            gives_notice: self.depth_and_flags.get() & GIVES_NOTICE != 0,
            promise: Promise {
                map: map.checked()?,
                confirmed: Time::new(self.confirmed.get()),
                lease_end: Time::new(self.lease_end.get()),
                expires: Time::new(self.expires.get()),
                allowance: Allowance {
                    rate: Rate(self.allowed_rate.get().into()),
                    ramp: Rate(self.allowed_ramp.get().into()),
                },
            },
            correction: finite(self.correction)?,
            root_correction: finite(self.root_correction)?,
        })
    }
}
