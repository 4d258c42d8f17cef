//! What a host says about itself or about one of its links, in the form that it travels and is kept in.

use zerocopy::little_endian::{F32, I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::base::host::HostId;
use crate::base::time::MILLISECOND;

/// Longer than most figures, so that fields can be added and old hosts still pass them on.
const FIGURES_LEN: usize = 80;

/// A host, and the peer of one of its links. A host's summary of itself names it twice.
/// The number is 0, or for a rail one more than that of the host's port.
pub(crate) type Subject = (HostId, HostId, u8);
/// That number is kept in the flags, above so many bits.
const RAIL_SHIFT: u32 = 3;

/// The figures of one host or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Summary {
    host: U64,
    peer: U64,
    /// Differs from that of the subject's previous summary.
    pub(crate) serial: U32,
    age_ms: U32,
    pub(crate) flags: u8,
    figures: [u8; FIGURES_LEN],
}

impl Summary {
    /// It goes to the link's other end, and no further.
    pub(crate) const FOR_PEER: u8 = 1;
    /// The host takes its time over this link.
    pub(crate) const SYNCHRONIZES: u8 = 2;
    /// The link is probed only for a while, by the sweep.
    pub(crate) const SWEPT: u8 = 4;

    pub(crate) fn new(
        (host, peer, rail): Subject,
        serial: u32,
        flags: u8,
        figures: &(impl IntoBytes + Immutable),
    ) -> Self {
        let mut padded = [0; FIGURES_LEN];
        padded[..size_of_val(figures)].copy_from_slice(figures.as_bytes());
        Self {
            host: host.0.into(),
            peer: peer.0.into(),
            serial: serial.into(),
            age_ms: 0.into(),
            flags: flags | rail << RAIL_SHIFT,
            figures: padded,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        (
            HostId(self.host.get()),
            HostId(self.peer.get()),
            self.flags >> RAIL_SHIFT,
        )
    }

    pub(crate) fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The nanoseconds since its figures were taken.
    pub(crate) fn age(&self) -> i64 {
        i64::from(self.age_ms.get()) * MILLISECOND
    }

    pub(crate) fn aged(mut self, age: i64) -> Self {
        self.age_ms = saturated(age / MILLISECOND);
        self
    }

    /// [`HostFigures`], [`LinkFigures`] or [`RailFigures`], as the subject says.
    pub(crate) fn figures<T: FromBytes>(&self) -> Option<T> {
        let (figures, _) = T::read_from_prefix(&self.figures).ok()?;
        Some(figures)
    }
}

/// Past the state and the parent, the fields count only if the host is not starting.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct HostFigures {
    pub state: u8,
    /// The host itself, if it has none.
    pub parent: U64,
    pub root: U64,
    pub term: U64,
    pub timeline: U64,
    pub depth: U16,
    /// Negative if it is too wide to say.
    pub bound: I64,
    pub parts: [Amount; 4],
    pub estimated_error: Amount,
    pub drift_ppm: F32,
    pub utc_bound: Amount,
    /// How far the system clock is ahead of UTC, or with no bound to that, of cluster time.
    pub system_error: I64,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct LinkFigures {
    /// To the peer, and from it.
    pub directions: [DirectionFigures; 2],
    pub bound: Amount,
    /// The shortest round trip before and after the last path change.
    pub round_trips: [U32; 2],
    /// How long before these figures that was.
    pub path_change_age_s: Amount,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct DirectionFigures {
    /// The least, the median, the 99th percentile and the most.
    pub delays: [U32; 4],
    pub timed: U32,
    pub loss: Share,
    /// The flows that were probed, how far their least delays lie apart, and the loss on the worst.
    pub flows: u8,
    pub spread: Amount,
    pub worst_loss: Share,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct RailFigures {
    /// The first fields of [`DirectionFigures`].
    directions: [[u8; 22]; 2],
    bound: Amount,
    /// What the host calls its port, padded with zeroes.
    name: [u8; 32],
}

impl RailFigures {
    pub fn new(name: &str, directions: [DirectionFigures; 2], bound: Amount) -> Self {
        Self {
            directions: directions.map(|it| std::array::from_fn(|at| it.as_bytes()[at])),
            bound,
            name: std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)),
        }
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.name).replace('\0', "")
    }

    /// As those of a link with one flow.
    pub fn of_link(&self) -> LinkFigures {
        let direction = |bytes: [u8; 22]| {
            let mut figures = DirectionFigures {
                flows: 1,
                ..DirectionFigures::default()
            };
            figures.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
            figures
        };
        LinkFigures {
            directions: self.directions.map(direction),
            bound: self.bound,
            ..LinkFigures::default()
        }
    }
}

/// A number from 0 to 1 that may be unknown. It is rounded up, so that no loss reads as none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned,
)]
#[repr(C)]
pub(crate) struct Share(U16);

impl Share {
    const STEPS: f64 = 50_000.0;

    pub fn new(value: Option<f64>) -> Self {
        let steps = value.map(|value| (value.clamp(0.0, 1.0) * Self::STEPS).ceil() as u16);
        Self(steps.map_or(0, |steps| steps + 1).into())
    }

    pub fn get(self) -> Option<f64> {
        let steps = self.0.get().checked_sub(1)?;
        Some((f64::from(steps) / Self::STEPS).min(1.0))
    }
}

/// A number that may be unknown. One too large to state is unknown too, so that no bound shrinks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned,
)]
#[repr(C)]
pub(crate) struct Amount(U32);

impl Amount {
    pub fn new(value: Option<i64>) -> Self {
        let stated = value.and_then(|value| u32::try_from(value).ok()?.checked_add(1));
        Self(stated.unwrap_or(0).into())
    }

    pub fn get(self) -> Option<i64> {
        self.0.get().checked_sub(1).map(i64::from)
    }
}

pub(crate) fn saturated(value: i64) -> U32 {
    U32::new(value.clamp(0, u32::MAX.into()) as u32)
}
