//! Hardware stamps on Ethernet and IPoIB: when to use them, and when to do without.
//!
//! After a fall-back, hardware stamps are watched beside the lesser ones in use, and take over only
//! once they flow. So an adapter that never delivers costs no probes.

mod clock;
mod course;
mod device;
mod linux;
mod survey;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::thread::{self, JoinHandle};

use unisono_core::LocalStamp;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};

use crate::system::SystemClock;
use clock::{Progress, PtpClock};
use device::Device;
use linux::Linux;
use survey::{Adapter, Obstacle};
pub use survey::{Clues, Origin};
pub use watch::Direction;
use watch::{Verdict, Watch};

/// How often the adapter's configuration and the flow of stamps are checked.
const REVIEW: i64 = SECOND;
/// An interface without a clock seldom gains one, and surveys would be a fortieth of the daemon's work.
const CLOCKLESS_REVIEW: i64 = 10 * SECOND;
/// The wait before a second try. It doubles, since changing an adapter can interrupt its traffic.
const FIRST_PAUSE: i64 = 2 * SECOND;
const LONGEST_PAUSE: i64 = 600 * SECOND;
/// With no stamps to place, the clock is read this often.
const IDLE_READ: i64 = 4 * MILLISECOND;

type Finding = Result<(Adapter, Device), Obstacle>;

fn survey(clues: &Clues, may_widen: bool) -> Finding {
    survey::survey(&Linux::new()?, clues, may_widen)
}

/// Where hardware stamps would come from, or why there are none. It changes no adapter.
pub fn hardware_stamps(
    interface: Option<String>,
    addresses: Vec<IpAddr>,
    peer: Option<SocketAddr>,
) -> Result<String, String> {
    match survey(
        &Clues {
            interface,
            addresses,
            peer,
        },
        false,
    ) {
        Ok((adapter, device)) => Ok(PtpClock::new(adapter, device).describe()),
        Err(Obstacle::Narrow(port)) => Err(format!(
            "{port} does not stamp all packets yet, and the daemon needs CAP_NET_ADMIN to make it"
        )),
        Err(obstacle) => Err(obstacle.to_string()),
    }
}

#[derive(Debug)]
pub struct Hardware {
    clues: Clues,
    clock: Option<PtpClock>,
    in_use: bool,
    /// Where the stamps in use come from, or why there are none.
    account: String,
    pub watch: Watch,
    /// Whether the clock has been followed up to the stamps at hand.
    followed: bool,
    step: Option<i64>,
    /// Surveys wait for the kernel's network lock, so they run beside the probe loop.
    surveyor: Option<JoinHandle<Finding>>,
    next_review: Time<Cpu>,
    next_try: Time<Cpu>,
    pause: i64,
}

impl Hardware {
    pub fn start(clues: Clues) -> Self {
        let (clock, account) = match survey(&clues, true) {
            Ok((adapter, device)) => (Some(PtpClock::new(adapter, device)), String::new()),
            Err(obstacle) => (None, obstacle.to_string()),
        };
        Self {
            clues,
            in_use: clock.is_some(),
            account: clock.as_ref().map_or(account, PtpClock::describe),
            clock,
            watch: Watch::default(),
            followed: false,
            step: None,
            surveyor: None,
            next_review: Time::MIN,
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

    pub fn account(&self) -> &str {
        &self.account
    }

    pub fn note_peer(&mut self, peer: SocketAddr) {
        self.clues.peer.get_or_insert(peer);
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

    /// Falls back or recovers, as the last survey and the flow of stamps demand.
    pub fn review(&mut self, now: Time<Cpu>) {
        if let Some(Ok(finding)) = (self.surveyor)
            .take_if(|surveyor| surveyor.is_finished())
            .map(JoinHandle::join)
        {
            self.accept(finding, now);
        }
        if now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW;
        self.judge(now);
        if self.surveyor.is_none() {
            let clues = self.clues.clone();
            let may_widen = self.clock.is_none() && now >= self.next_try;
            let thread = thread::Builder::new().name("ptp-survey".into());
            self.surveyor = thread.spawn(move || survey(&clues, may_widen)).ok();
        }
    }

    fn accept(&mut self, finding: Finding, now: Time<Cpu>) {
        match (finding, &self.clock) {
            (Ok((adapter, _)), Some(clock))
                if clock.adapter == adapter && (self.in_use || clock.failure.is_none()) => {}
            (Ok((adapter, device)), _) => {
                self.account = format!("waiting for hardware stamps from {}", adapter.port);
                (self.clock, self.in_use) = (Some(PtpClock::new(adapter, device)), false);
                self.watch = Watch::default();
            }
            // During a pause, the reason for it says more.
            (Err(Obstacle::Narrow(_)), None) => {}
            (Err(obstacle), _) => {
                self.account = obstacle.to_string();
                let had_none = self.clock.take().is_none();
                self.in_use = false;
                if had_none && matches!(obstacle, Obstacle::NoClock(_)) {
                    self.next_review = now + CLOCKLESS_REVIEW;
                }
                if matches!(
                    obstacle,
                    Obstacle::Narrow(_) | Obstacle::NoPrivilege { .. } | Obstacle::Refused(..)
                ) {
                    self.back_off(now);
                }
            }
        }
    }

    fn judge(&mut self, now: Time<Cpu>) {
        let Some(clock) = &self.clock else { return };
        let port = &clock.adapter.port;
        match self.watch.verdict(now) {
            Verdict::Flowing if !self.in_use => {
                (self.in_use, self.account) = (true, clock.describe());
            }
            Verdict::Flowing if now - self.next_try > LONGEST_PAUSE => self.pause = FIRST_PAUSE,
            Verdict::Flowing | Verdict::Unknown => {}
            Verdict::Stopped(direction) => {
                let kind = match direction {
                    Direction::Transmit => "transmit",
                    Direction::Receive => "receive",
                };
                self.account = match &clock.failure {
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
