//! Hardware stamps on Ethernet and IPoIB: when to use them, and when to do without.
//!
//! Hardware stamps are asked for beside the kernel's, and are used only once they come. So an adapter
//! that never delivers, such as one that stamps only PTP packets on sending, costs no probes.

mod clock;
mod device;
mod discovery;
mod linux;
mod monitor;
mod smoothed;

use std::net::{IpAddr, SocketAddr};
use std::thread::{self, JoinHandle};

use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};

use crate::system::SystemClock;
use clock::{Progress, PtpClock};
use device::Device;
use discovery::{Adapter, Unavailable};
pub use discovery::{Hints, Origin};
use linux::Linux;
pub use monitor::Direction;
use monitor::{Health, Monitor};

/// How often the adapter's configuration and the flow of stamps are checked.
const REVIEW: i64 = SECOND;
/// The same for the flow of stamps that are not in use yet.
const WAITING_REVIEW: i64 = 25 * MILLISECOND;
/// An interface without a clock seldom gains one. Looking every second would be 2.5% of the
/// daemon's work.
const CLOCKLESS_REVIEW: i64 = 10 * SECOND;
/// The wait before a second try. It doubles, since changing an adapter can interrupt its traffic.
const FIRST_PAUSE: i64 = 2 * SECOND;
const LONGEST_PAUSE: i64 = 600 * SECOND;
/// With no stamps to place, the clock is read this often.
const IDLE_READ: i64 = 4 * MILLISECOND;

type Discovery = Result<(Adapter, Device), Unavailable>;

fn discover(hints: &Hints, may_configure: bool) -> Discovery {
    discovery::discover(&Linux::new()?, hints, may_configure)
}

fn waiting(adapter: &Adapter) -> String {
    format!("waiting for hardware stamps from {}", adapter.port)
}

/// Where hardware stamps would come from, or why there are none. It changes no adapter.
pub fn hardware_stamps(
    interface: Option<String>,
    addresses: Vec<IpAddr>,
    peer: Option<SocketAddr>,
) -> Result<String, String> {
    let hints = Hints {
        interface,
        addresses,
        peer,
    };
    match discover(&hints, false) {
        Ok((adapter, device)) => Ok(PtpClock::new(adapter, device).describe()),
        Err(Unavailable::NotStampingAll(port)) => Err(format!(
            "{port} does not stamp all packets yet, and the daemon needs CAP_NET_ADMIN to make it"
        )),
        Err(cause) => Err(cause.to_string()),
    }
}

#[derive(Debug)]
pub struct Hardware {
    hints: Hints,
    clock: Option<PtpClock>,
    in_use: bool,
    /// Where the stamps in use come from, or why there are none.
    reason: String,
    pub monitor: Monitor,
    /// Whether the clock has been read since the stamps at hand were made.
    followed: bool,
    step: Option<i64>,
    /// Discovery waits for the kernel's network lock, so it has a thread of its own.
    discovery: Option<JoinHandle<Discovery>>,
    next_review: Time<Cpu>,
    next_judgment: Time<Cpu>,
    next_try: Time<Cpu>,
    pause: i64,
}

impl Hardware {
    pub fn start(hints: Hints) -> Self {
        let (clock, reason) = match discover(&hints, true) {
            Ok((adapter, device)) => {
                let reason = waiting(&adapter);
                (Some(PtpClock::new(adapter, device)), reason)
            }
            Err(cause) => (None, cause.to_string()),
        };
        Self {
            hints,
            in_use: false,
            reason,
            clock,
            monitor: Monitor::default(),
            followed: false,
            step: None,
            discovery: None,
            next_review: Time::MIN,
            next_judgment: Time::MIN,
            next_try: Time::MIN,
            pause: FIRST_PAUSE,
        }
    }

    /// Whether the socket should ask for hardware stamps, if only to watch them.
    pub fn is_ready(&self) -> bool {
        self.clock.is_some()
    }

    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub fn note_peer(&mut self, peer: SocketAddr) {
        self.hints.peer.get_or_insert(peer);
    }

    /// Reads the clock if need be. Call it between receiving stamps and placing them: only a later
    /// read can show that the clock was not stepped before a stamp.
    pub fn follow(&mut self, system: &mut SystemClock, have_stamps: bool) {
        self.followed = false;
        let Some(clock) = &mut self.clock else { return };
        let rest = match (have_stamps, self.in_use) {
            (true, true) => 0,
            (true, false) => MILLISECOND,
            (false, _) => IDLE_READ,
        };
        if system.host().now() - clock.last_read >= rest {
            match clock.read(system) {
                Progress::Followed => self.followed = self.step.is_none(),
                Progress::Lost => {}
                Progress::Stepped(step) => self.step = self.in_use.then_some(step),
            }
        }
    }

    pub fn place(&self, stamp: i64, origin: Origin) -> Option<LocalStamp> {
        let clock = self.clock.as_ref().filter(|_| self.followed)?;
        clock.place(stamp, origin)
    }

    pub fn take_step(&mut self) -> Option<i64> {
        self.step.take()
    }

    /// Falls back or recovers, as the last discovery and the flow of stamps demand.
    pub fn review(&mut self, now: Time<Cpu>) {
        if let Some(Ok(found)) = (self.discovery)
            .take_if(|discovery| discovery.is_finished())
            .map(JoinHandle::join)
        {
            self.accept(found, now);
        }
        if now >= self.next_judgment {
            self.judge(now);
            self.next_judgment = now + if self.in_use { REVIEW } else { WAITING_REVIEW };
        }
        if now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW;
        if self.discovery.is_none() {
            let hints = self.hints.clone();
            let may_configure = self.clock.is_none() && now >= self.next_try;
            let thread = thread::Builder::new().name("ptp-discovery".into());
            self.discovery = thread.spawn(move || discover(&hints, may_configure)).ok();
        }
    }

    fn accept(&mut self, found: Discovery, now: Time<Cpu>) {
        match (found, &self.clock) {
            (Ok((adapter, _)), Some(clock))
                if clock.adapter == adapter && (self.in_use || clock.failure.is_none()) => {}
            (Ok((adapter, device)), _) => {
                self.reason = waiting(&adapter);
                (self.clock, self.in_use) = (Some(PtpClock::new(adapter, device)), false);
                self.monitor = Monitor::default();
            }
            // While backing off, keep the error that caused it, which says more.
            (Err(Unavailable::NotStampingAll(_)), None) => {}
            (Err(cause), _) => {
                self.reason = cause.to_string();
                let had_none = self.clock.take().is_none();
                self.in_use = false;
                if had_none && matches!(cause, Unavailable::NoClock(_)) {
                    self.next_review = now + CLOCKLESS_REVIEW;
                }
                if matches!(
                    cause,
                    Unavailable::NotStampingAll(_)
                        | Unavailable::NoPrivilege { .. }
                        | Unavailable::Refused(..)
                ) {
                    self.back_off(now);
                }
            }
        }
    }

    fn judge(&mut self, now: Time<Cpu>) {
        let Some(clock) = &self.clock else { return };
        let port = &clock.adapter.port;
        match self.monitor.health(now) {
            Health::Flowing if !self.in_use => {
                (self.in_use, self.reason) = (true, clock.describe());
            }
            Health::Flowing if now - self.next_try > LONGEST_PAUSE => self.pause = FIRST_PAUSE,
            Health::Flowing | Health::Unknown => {}
            Health::Stopped(direction) => {
                let kind = match direction {
                    Direction::Transmit => "transmit",
                    Direction::Receive => "receive",
                };
                self.reason = match &clock.failure {
                    Some(error) => format!("cannot read /dev/ptp{}: {error}", clock.adapter.clock),
                    None => format!(
                        "{port} gives no usable {kind} stamps for some peer; check the driver, and that all probes pass through {port}"
                    ),
                };
                self.in_use = false;
            }
        }
    }

    fn back_off(&mut self, now: Time<Cpu>) {
        self.next_try = now + self.pause;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
    }
}
