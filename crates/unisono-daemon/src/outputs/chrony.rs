//! Feeds the SOCK reference clock of chrony or ntpd-rs. They read the real system clock, so no
//! skew applies here.

use std::io::{self, ErrorKind};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use unisono_core::State;
use unisono_core::map::ClockMap;
use unisono_core::time::{Cluster, Cpu, SECOND, Time};
use unisono_net::clock::HostClock;

use crate::host::ThisHost;
use crate::serving::{Decision, Served};

const TOPIC: &str = "chrony";
const MAGIC: u32 = 0x534F_434B;

/// What came of a publication. Only changes are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Sent,
    Failed,
    Root,
    Reference,
    Unsynchronized,
}

#[derive(Debug)]
pub struct Chrony {
    /// Never connected, so that each sample finds whichever socket is at the path by then.
    socket: UnixDatagram,
    path: PathBuf,
    last: Outcome,
}

impl Chrony {
    pub fn new(path: &Path) -> Result<Self> {
        let shown = path.display();
        SocketAddr::from_pathname(path).with_context(|| {
            format!("no socket can be at {shown}; pass a shorter --chrony-sock")
        })?;
        let socket = UnixDatagram::unbound().context("cannot make a socket for --chrony-sock")?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            path: path.to_owned(),
            last: Outcome::Unsynchronized,
        })
    }

    pub fn feed(&mut self, decision: &Decision, host: &ThisHost) {
        let outcome = match decision.served {
            // Its chronyd would confirm the bound to UTC by itself.
            _ if host.is_reference() => Outcome::Reference,
            // A sample has no field for its error, so none is sent in holdover.
            _ if decision.state != State::Synced => Outcome::Unsynchronized,
            // Without UTC, this may be the last system clock that cluster time can steer by. The
            // origin decides, since a root that has just stepped down still holds its own time.
            Served::Time(view) if view.origin.root == host.id => Outcome::Root,
            Served::Time(view) => match self.send(&view.cpu.map, host.system.host()) {
                Ok(()) => Outcome::Sent,
                Err(error) => {
                    host.warnings.hold(TOPIC, self.explain(&error));
                    Outcome::Failed
                }
            },
            _ => Outcome::Unsynchronized,
        };
        if std::mem::replace(&mut self.last, outcome) == outcome {
            return;
        }
        match outcome {
            Outcome::Failed => return,
            Outcome::Sent => tracing::info!("feeding chrony at {}", self.path.display()),
            Outcome::Root => tracing::info!(
                "chrony gets no samples while this host is the root, since cluster time may have to follow its system clock"
            ),
            Outcome::Reference => tracing::info!(
                "chrony gets no samples, since this host is a reference for UTC and must keep its own sources"
            ),
            Outcome::Unsynchronized => {
                tracing::info!("chrony gets no samples until this host is synchronized again");
            }
        }
        host.warnings.forget(TOPIC);
    }

    pub fn is_fed(&self) -> bool {
        self.last == Outcome::Sent
    }

    fn send(&self, map: &ClockMap<Cpu, Cluster>, clock: &HostClock) -> io::Result<()> {
        let system = clock.read_system();
        let cluster = map.estimate_at(clock.during(&system).middle());
        let sample = sample(system.value, cluster.since(Time::new(system.value)));
        self.socket.send_to(&sample, &self.path).map(drop)
    }

    fn explain(&self, error: &io::Error) -> String {
        let path = self.path.display();
        match error.kind() {
            ErrorKind::NotFound => format!(
                "chrony's socket {path} is missing; put `refclock SOCK {path}` in chrony.conf, and start chronyd"
            ),
            ErrorKind::PermissionDenied => format!(
                "chrony's socket {path} is not writable; let this daemon's user write to it, and enter its directory"
            ),
            ErrorKind::ConnectionRefused => {
                format!("nothing listens at chrony's socket {path}; start chronyd")
            }
            ErrorKind::WouldBlock => {
                format!("chrony's socket {path} is full; see whether chronyd is stuck")
            }
            _ => format!(
                "cannot send to chrony's socket {path}: {error}; check that it is a `refclock SOCK`"
            ),
        }
    }
}

/// `offset_ns` is cluster time less system time. The flags for a pulse and a leap second stay zero.
fn sample(system_ns: i64, offset_ns: f64) -> [u8; 40] {
    // Rounded down, because chrony drops a sample from the future.
    let seconds = system_ns.div_euclid(SECOND);
    let micros = system_ns.rem_euclid(SECOND) / 1000;
    let mut sample = [0; 40];
    sample[..8].copy_from_slice(&seconds.to_ne_bytes());
    sample[8..16].copy_from_slice(&micros.to_ne_bytes());
    sample[16..24].copy_from_slice(&(offset_ns / 1e9).to_ne_bytes());
    sample[36..].copy_from_slice(&MAGIC.to_ne_bytes());
    sample
}
