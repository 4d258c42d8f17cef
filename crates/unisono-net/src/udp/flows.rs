//! The sockets that flows leave by, and which of them have transmit stamps to collect.

use std::io;
use std::net::SocketAddr;

use socket2::Socket;
use unisono_core::Flow;
use unisono_core::time::{Cpu, MILLISECOND, SECOND, Time};

use super::batch::Inbox;
use super::socket_options::{drop_all_input, set_timestamping};

/// Flow `n`, but for the first, leaves from this port plus `n`. These lie above the ports that Linux
/// hands out, so no program loses one that it has just been told is free.
pub const FLOW_PORT_BASE: u16 = 63_000;
/// Stamps that have not all come are looked for ever less often, and no longer than this.
const LATEST_STAMP: i64 = SECOND;

#[derive(Debug)]
struct Sender {
    socket: Socket,
    /// Its `SO_TIMESTAMPING` flags.
    flags: u32,
}

/// Stamps that a flow's socket still owes.
#[derive(Clone, Copy, Debug)]
struct Owed {
    flow: Flow,
    stamps: usize,
    sent: Time<Cpu>,
    next_look: Time<Cpu>,
}

/// Linux cannot set the source port for each packet, so each flow has a socket, which all peers
/// share. The first flow uses the listening socket.
#[derive(Debug)]
pub struct Flows {
    others: Vec<Sender>,
    ipv6: bool,
    owed: Vec<Owed>,
    last_spare: u8,
}

impl Flows {
    /// Binds a socket from `create` for each flow, at `local`'s IP address and never at a `reserved` port.
    pub fn open(
        local: SocketAddr,
        reserved: &[u16],
        create: impl Fn() -> io::Result<Socket>,
    ) -> io::Result<Self> {
        let at = |port| SocketAddr::new(local.ip(), port).into();
        let shared = |port| {
            let socket = create().ok().filter(|_| !reserved.contains(&port))?;
            // Nothing is received here, so several daemons on one machine can use the same ports.
            socket.set_reuse_port(true).ok()?;
            socket.bind(&at(port)).ok().map(|()| socket)
        };
        let any = || create().and_then(|socket| socket.bind(&at(0)).map(|()| socket));
        let open = |number: u8| {
            let socket = shared(FLOW_PORT_BASE + u16::from(number)).map_or_else(any, Ok)?;
            // Without the filter, junk could only crowd out this flow's stamps.
            let _ = drop_all_input(&socket);
            Ok(Sender { socket, flags: 0 })
        };
        Ok(Self {
            others: (1..Flow::COUNT).map(open).collect::<io::Result<_>>()?,
            ipv6: local.is_ipv6(),
            owed: Vec::with_capacity(Flow::COUNT.into()),
            last_spare: 0,
        })
    }

    /// The socket of a flow other than the first, set to ask for these stamps.
    pub fn socket(&mut self, flow: Flow, flags: u32) -> Option<&Socket> {
        let sender = &mut self.others[flow.index().checked_sub(1)?];
        if sender.flags != flags && set_timestamping(&sender.socket, self.ipv6, flags).is_ok() {
            sender.flags = flags;
        }
        Some(&sender.socket)
    }

    /// Each flow but the first in turn.
    pub fn next_spare(&mut self) -> Flow {
        self.last_spare = self.last_spare % (Flow::COUNT - 1) + 1;
        Flow::new(self.last_spare)
    }

    /// Notes that packets have left on `flow`, which should bring so many stamps.
    pub fn expect(&mut self, flow: Flow, stamps: usize, now: Time<Cpu>) {
        let earlier = self.owed.iter().position(|owed| owed.flow == flow);
        let earlier = earlier.map_or(0, |place| self.owed.remove(place).stamps);
        self.owed.push(Owed {
            flow,
            stamps: earlier.saturating_add(stamps),
            sent: now,
            next_look: now,
        });
    }

    /// Moves waiting stamps to `inbox` until that is full. `first` is the first flow's socket.
    pub fn collect(&mut self, first: &Socket, inbox: &mut Inbox, now: Time<Cpu>) {
        self.owed.retain_mut(|owed| {
            if inbox.is_full() || now < owed.next_look {
                return true;
            }
            let other = owed.flow.index().checked_sub(1);
            let socket = other.map_or(first, |index| &self.others[index].socket);
            let count = inbox.receive(socket, libc::MSG_ERRQUEUE);
            owed.stamps = owed.stamps.saturating_sub(count);
            if inbox.is_full() {
                return true;
            }
            let waited = now - owed.sent;
            owed.next_look = now + waited.max(MILLISECOND / 2);
            owed.stamps > 0 && waited < LATEST_STAMP
        });
    }
}
