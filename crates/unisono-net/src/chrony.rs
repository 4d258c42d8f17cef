//! chronyd's `tracking` request and its reply, in version 6 of its command protocol. All is big-endian.

use std::net::IpAddr;

/// A request is padded to the reply's length, or chronyd refuses it.
pub const LENGTH: usize = 104;
const VERSION: u8 = 6;
const COMMAND: u16 = 33;
const REPLY_CODE: u16 = 5;
const LOCAL_ID: [u8; 4] = [0x7f, 0x7f, 1, 1];

/// The request. The reply echoes `number`.
pub fn request(number: u32) -> [u8; LENGTH] {
    let mut request = [0; LENGTH];
    (request[0], request[1]) = (VERSION, 1);
    request[4..6].copy_from_slice(&COMMAND.to_be_bytes());
    request[8..12].copy_from_slice(&number.to_be_bytes());
    request
}

/// What chronyd takes its time from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nothing. It says so too for about two seconds at a leap second.
    None,
    /// Its own free clock, under the directive `local`.
    Local,
    /// A reference clock, with its four letters.
    Refclock([u8; 4]),
    /// An NTP server.
    Server(IpAddr),
}

/// The reply. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracking {
    /// The selected source.
    pub source: Source,
    /// Whether this day ends with a leap second.
    pub will_leap: bool,
    /// When the source last gave an update, since the Unix epoch.
    pub updated: i64,
    /// The time between the last two updates.
    pub update_interval: i64,
    /// What must be added to the system clock.
    pub correction: i64,
    /// How far the sum may be from the top of the NTP chain, rounding included.
    pub error: i64,
}

/// Why a datagram gives no report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadReply {
    /// It answers no request with that number.
    Stray,
    /// It has an error status, another version or layout, or impossible figures.
    Unusable,
}

impl Tracking {
    /// Decodes the reply to the request with `number`.
    pub fn decode(reply: &[u8], number: u32) -> Result<Self, BadReply> {
        if reply.get(1) != Some(&2) || reply.get(16..20) != Some(&number.to_be_bytes()) {
            return Err(BadReply::Stray);
        }
        (reply.first_chunk().and_then(Self::of_whole)).ok_or(BadReply::Unusable)
    }

    fn of_whole(reply: &[u8; LENGTH]) -> Option<Self> {
        let half = |at| u16::from_be_bytes(bytes(reply, at));
        let word = |at| u32::from_be_bytes(bytes(reply, at));
        if (reply[0], half(4), half(6), half(8)) != (VERSION, COMMAND, REPLY_CODE, 0) {
            return None;
        }
        let (id, stratum, leap) = (bytes(reply, 28), half(52), half(54));
        let source = match half(48) {
            _ if leap > 2 => Source::None,
            _ if id == LOCAL_ID => Source::Local,
            _ if stratum == 0 => Source::None,
            0 => Source::Refclock(id),
            1 => Source::Server(bytes::<4>(reply, 32).into()),
            2 => Source::Server(IpAddr::from(bytes::<16>(reply, 32)).to_canonical()),
            _ => return None,
        };
        let high = Some(word(56)).filter(|&it| it != 0x7fff_ffff).unwrap_or(0);
        let seconds = i64::try_from(u64::from(high) << 32 | u64::from(word(60))).ok()?;
        let [correction, delay, dispersion, interval] = [68, 92, 96, 100].map(|at| nanos(word(at)));
        // A float keeps about 24 bits.
        let error = delay / 2.0 + dispersion;
        let error = error + (error + correction.abs()) / f64::from(1 << 23) + 2.0;
        (delay.min(dispersion) >= 0.0 && error + correction.abs() < 4e18).then_some(Self {
            source,
            will_leap: leap == 1 || leap == 2,
            updated: (seconds.checked_mul(1_000_000_000)?).checked_add(word(64).into())?,
            update_interval: interval as i64,
            correction: correction as i64,
            error: error as i64,
        })
    }
}

fn bytes<const N: usize>(reply: &[u8; LENGTH], at: usize) -> [u8; N] {
    std::array::from_fn(|index| reply[at + index])
}

/// chronyd's float of seconds has a signed exponent of 7 bits, then a signed coefficient of 25.
fn nanos(word: u32) -> f64 {
    let (exponent, coefficient) = (word as i32 >> 25, (word << 7) as i32 >> 7);
    f64::from(coefficient) * 2f64.powi(exponent - 25) * 1e9
}
