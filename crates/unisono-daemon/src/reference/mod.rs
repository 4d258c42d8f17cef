//! This host as a reference: what it knows of UTC, from chronyd or from a setting.

mod chronyd;
mod loops;

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use unisono_api::config::Config;
use unisono_core::reference::{Reading, Refusal};
use unisono_core::time::{Cpu, Interval, SECOND, Time, Utc};
use unisono_net::chrony::Source;

use self::chronyd::{Answer, Chronyd, INTERVAL};
use self::loops::OwnAddresses;
use crate::host::ThisHost;

const DAY: i64 = 86_400 * SECOND;
/// The name that the docs give this cluster in chrony.conf.
const OWN_ID: [u8; 4] = *b"UNIS";
/// chronyd's last update may be eight of its intervals old, within these limits. Its first updates come in a burst.
const OLDEST: [i64; 2] = [300 * SECOND, DAY / 8];

#[derive(Debug)]
pub struct Reference {
    address: SocketAddr,
    chronyd: Option<Chronyd>,
    own_addresses: OwnAddresses,
    /// When a stated error is next used.
    next: Time<Cpu>,
}

impl Reference {
    /// `address` is chronyd's.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            chronyd: None,
            own_addresses: OwnAddresses::default(),
            next: Time::MIN,
        }
    }

    pub fn reload(&mut self) {
        self.own_addresses = OwnAddresses::default();
    }

    /// Gives the node this host's next word, if it is a reference and has one.
    pub fn feed(&mut self, host: &mut ThisHost) {
        let (config, (at, system)) = (&host.config, host.system.last());
        let stated = config.utc.system_clock_error.get(&host.id);
        let word = if let Some(&error) = stated {
            self.chronyd = None;
            if at < self.next {
                return;
            }
            self.next = at + INTERVAL;
            let may_leap = ends_half_a_year(system.nanos());
            Ok(reading(
                at,
                system.nanos(),
                error + host.system.last_width(),
                may_leap,
            ))
        } else if host.is_reference() {
            let start = || Chronyd::start(self.address, *host.system.host());
            let Some(answer) = self.chronyd.get_or_insert_with(start).last_answer() else {
                return;
            };
            let is_loop = match answer.map(|it| it.tracking.source) {
                Ok(Source::Server(ip)) => self.own_addresses.contains(ip, config),
                source => Some(matches!(source, Ok(Source::Refclock(OWN_ID)))),
            };
            match is_loop {
                None => return,
                Some(true) => Err(Refusal::Loop),
                Some(false) => answer.and_then(|answer| judge(answer, config)),
            }
        } else {
            self.chronyd = None;
            return;
        };
        let word = word.map(|it| Reading {
            utc: it.utc.widened(smear(&it, config)),
            ..it
        });
        host.node.handle_utc(word, host.now());
    }
}

fn judge(answer: Answer, config: &Config) -> Result<Reading<Cpu>, Refusal> {
    let Answer {
        tracking,
        at,
        system_ns,
        slack_ns,
    } = answer;
    let more = match tracking.source {
        Source::None => return Err(Refusal::Unsynchronized),
        Source::Local => return Err(Refusal::Local),
        Source::Refclock(_) => config.utc.refclock_error.ok_or(Refusal::Refclock)?,
        Source::Server(_) => 0,
    };
    let utc_ns = system_ns.saturating_add(tracking.correction);
    let oldest = (tracking.update_interval.saturating_mul(8)).clamp(OLDEST[0], OLDEST[1]);
    if utc_ns.abs_diff(tracking.updated) > oldest as u64 {
        return Err(Refusal::Outdated);
    }
    Ok(reading(
        at,
        utc_ns,
        tracking.error + slack_ns + more,
        tracking.will_leap,
    ))
}

fn reading(at: Time<Cpu>, utc_ns: i64, error: i64, may_leap: bool) -> Reading<Cpu> {
    let (earliest, latest) = (Time::new(utc_ns), Time::new(utc_ns));
    let utc = Interval { earliest, latest }.widened(error);
    Reading { at, utc, may_leap }
}

/// A smear lasts up to a day on either side of the leap. The hours more cover any holdover into it.
fn smear(reading: &Reading<Cpu>, config: &Config) -> i64 {
    let is_near = |noon: Time<Utc>| {
        (reading.utc.middle() - (noon + DAY / 2)).saturating_abs() < DAY + DAY / 12
    };
    SECOND * i64::from(config.utc.smeared_leap.is_some_and(is_near))
}

/// Whether a leap second may end this day. A system clock gives no notice of one that a program may read.
fn ends_half_a_year(utc_ns: i64) -> bool {
    [-2 * SECOND, 0].into_iter().any(|early| {
        let time = UNIX_EPOCH + Duration::from_nanos(utc_ns.saturating_add(early).max(0) as u64);
        let date = humantime::format_rfc3339_seconds(time).to_string();
        date.contains("-06-30T") || date.contains("-12-31T")
    })
}
