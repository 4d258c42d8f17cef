//! Asks chronyd on a thread of its own, since the reply must be read at once and may never come.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::time::Duration;

use unisono_core::reference::Refusal;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};
use unisono_net::chrony::{self, BadReply, Tracking};
use unisono_net::clock::HostClock;

use crate::thread::spawn;

pub const INTERVAL: i64 = 250 * MILLISECOND;
const TIMEOUT: Duration = Duration::from_millis(500);
/// So many datagrams are read in search of the reply.
const MOST_STRAYS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub tracking: Tracking,
    pub at: Time<Cpu>,
    /// The system clock then, as chronyd sees it: with no skew.
    pub system_ns: i64,
    /// How far that clock may have been slewed or stepped since chronyd read it.
    pub slack_ns: i64,
}

#[derive(Debug)]
pub struct Chronyd {
    answers: Receiver<Result<Answer, Refusal>>,
    /// Dropping it ends the thread.
    _stop: Sender<()>,
}

impl Chronyd {
    pub fn start(address: SocketAddr, clock: HostClock) -> Self {
        let ((sender, answers), (_stop, stop)) = (sync_channel(4), channel());
        let poll = move || {
            loop {
                let answer = ask(address, &clock);
                // All references read at the same instants of UTC, so that no reading has to be carried far.
                let utc_ns = answer.map(|it| it.system_ns.saturating_add(it.tracking.correction));
                let wait = utc_ns.map_or(SECOND, |it| INTERVAL - it.rem_euclid(INTERVAL));
                let _ = sender.try_send(answer);
                if stop.recv_timeout(Duration::from_nanos(wait as u64))
                    != Err(RecvTimeoutError::Timeout)
                {
                    return;
                }
            }
        };
        if let Err(error) = spawn("chronyd", poll) {
            tracing::warn!("cannot start a thread to ask chronyd: {error}");
        }
        Self { answers, _stop }
    }

    pub fn last_answer(&self) -> Option<Result<Answer, Refusal>> {
        self.answers.try_iter().last()
    }
}

fn ask(address: SocketAddr, clock: &HostClock) -> Result<Answer, Refusal> {
    let (socket, number) =
        (connect(address).zip(getrandom::u32().ok())).ok_or(Refusal::NoChronyd)?;
    let (before, mut reply) = (clock.read_system(), [0; 2 * chrony::LENGTH]);
    (socket.send(&chrony::request(number))).map_err(|_| Refusal::NoChronyd)?;
    for _ in 0..MOST_STRAYS {
        let length = socket.recv(&mut reply).map_err(|_| Refusal::NoChronyd)?;
        let after = clock.read_system();
        let tracking = match Tracking::decode(&reply[..length], number) {
            Err(BadReply::Stray) => continue,
            decoded => decoded.map_err(|_| Refusal::Denied)?,
        };
        let [first, last] = [&before, &after].map(|read| clock.during(read));
        let (span, widths) = (
            last.latest - first.earliest,
            first.half_width() + last.half_width(),
        );
        // The counter's own drift is far below a part in 256.
        let slack_ns = (after.value - before.value - span).abs() + 4 * widths + span / 256;
        let (at, system_ns) = (last.latest, after.value);
        return Ok(Answer {
            tracking,
            at,
            system_ns,
            slack_ns,
        });
    }
    Err(Refusal::Denied)
}

fn connect(address: SocketAddr) -> Option<UdpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    };
    let is_ready =
        |it: &UdpSocket| it.connect(address).is_ok() && it.set_read_timeout(Some(TIMEOUT)).is_ok();
    socket.ok().filter(is_ready)
}
