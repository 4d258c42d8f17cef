//! The address handles of one peer: one for each flow.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use unisono_core::Flow;
use unisono_core::route::RDMA_ADDRESS_LEN;
use unisono_core::time::{Cpu, SECOND, Time};
use unisono_rdma::verbs::{Endpoint, Error, PathHints, Peer};

use crate::thread::spawn;

/// The least time between two tries that fail.
const RETRY: i64 = SECOND;

/// What the thread that makes them reports.
enum Made {
    First(Result<Peer, Error>, PathHints),
    Other(Peer),
}

#[derive(Debug, Default)]
pub struct Handles {
    by_flow: Vec<Peer>,
    /// What they were made from.
    hints: PathHints,
    /// On RoCE the first handle can take a second to make, so a thread makes them.
    making: Option<Receiver<Made>>,
    next_try: Option<Time<Cpu>>,
}

impl Handles {
    /// The first flow's, with the hints that it was made from.
    pub fn first(&self) -> Option<(&Peer, PathHints)> {
        Some((self.by_flow.first()?, self.hints))
    }

    /// A flow that has no handle yet borrows the first one's.
    pub fn of(&self, flow: Flow) -> Option<&Peer> {
        self.by_flow.get(flow.index()).or(self.by_flow.first())
    }

    /// Begins to make new ones, for the `most` flows at most, unless those at hand follow `hints`.
    pub fn follow(
        &mut self,
        endpoint: &Endpoint,
        (address, most): ([u8; RDMA_ADDRESS_LEN], usize),
        hints: PathHints,
        now: Time<Cpu>,
    ) -> io::Result<()> {
        let is_current = !self.by_flow.is_empty() && self.hints == hints;
        if is_current || self.making.is_some() || self.next_try.is_some_and(|due| now < due) {
            return Ok(());
        }
        self.next_try = Some(now + RETRY);
        let (connector, (sender, receiver)) = (endpoint.connector(), channel());
        // Sending fails once the link is gone, which ends the work.
        spawn("unisono-route", move || {
            let first = connector.connect(&address, &hints);
            let made = first.as_ref().ok().cloned();
            sender.send(Made::First(first, hints)).ok()?;
            (connector.connect_other_flows(&made?, &hints))
                .take(most - 1)
                .try_for_each(|peer| sender.send(Made::Other(peer)).ok())
        })?;
        self.making = Some(receiver);
        Ok(())
    }

    /// Takes the handles that have been made. Gives the outcome of the first flow's, if that is new.
    pub fn collect(&mut self) -> Option<Result<(), Error>> {
        let mut outcome = None;
        while let Some(making) = &self.making {
            match making.try_recv() {
                Ok(Made::First(first, hints)) => {
                    outcome = Some(first.map(|peer| {
                        (self.by_flow, self.hints, self.next_try) = (vec![peer], hints, None);
                    }));
                }
                Ok(Made::Other(peer)) => self.by_flow.push(peer),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.making = None,
            }
        }
        outcome
    }
}
