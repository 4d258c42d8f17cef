//! Looks up peers' names on a thread of its own, so that a slow name server never delays a probe.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use unisono_api::config::hosts::Address;
use unisono_core::HostId;

use crate::thread::spawn;

const RETRY: Duration = Duration::from_secs(1);
/// Addresses do change, as when a pod is scheduled anew.
const RECHECK: Duration = Duration::from_secs(30);

pub type Answer = (HostId, io::Result<Vec<SocketAddr>>);

#[derive(Debug)]
pub struct Resolver {
    requests: Sender<(HostId, Option<Address>)>,
    answers: Receiver<Answer>,
}

impl Resolver {
    pub fn start() -> io::Result<Self> {
        let ((requests, requested), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        spawn("resolver", move || work(&requested, &answer))?;
        Ok(Self { requests, answers })
    }

    /// Keeps looking `peer` up under `address`, or with `None` stops.
    pub fn watch(&self, peer: HostId, address: Option<Address>) {
        let _ = self.requests.send((peer, address));
    }

    pub fn next_answer(&self) -> Option<Answer> {
        self.answers.try_recv().ok()
    }
}

fn work(requests: &Receiver<(HostId, Option<Address>)>, answers: &Sender<Answer>) {
    let mut watched: HashMap<HostId, (Address, Instant)> = HashMap::new();
    loop {
        let next = watched.iter_mut().min_by_key(|(_, (_, due))| *due);
        let wait = next
            .as_ref()
            .map(|(_, (_, due))| due.saturating_duration_since(Instant::now()));
        match requests.recv_timeout(wait.unwrap_or(Duration::MAX)) {
            Ok((peer, Some(address))) => drop(watched.insert(peer, (address, Instant::now()))),
            Ok((peer, None)) => drop(watched.remove(&peer)),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let Some((&peer, (address, due))) = next else {
                    continue;
                };
                let found = address.look_up();
                *due = Instant::now() + if found.is_ok() { RECHECK } else { RETRY };
                let _ = answers.send((peer, found));
            }
        }
    }
}
