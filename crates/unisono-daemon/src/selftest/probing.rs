//! Sends probes from each port to itself and to a neighbor, and puts their stamps on the CPU's counter.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use unisono_core::AdapterClock as Map;
use unisono_core::settings::Settings;
use unisono_core::time::{Cpu, Time, nanos};
use unisono_net::clock::{HostClock, Skew};
use unisono_rdma::verbs::{Completion, Endpoint, Error, PathHints, Peer};

use crate::ports::AdapterClock;

const BURST: usize = 4;
const ROUND: Duration = Duration::from_millis(2);
/// The bursts that look for a port's neighbors, and the wait for the last probes.
const SEARCH: (usize, Duration) = (2, Duration::from_millis(50));

/// One probe. Times are on the CPU's counter, and unknown without an adapter clock.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub from: usize,
    pub to: usize,
    pub posted: Time<Cpu>,
    /// The stamp that a daemon would use, and the completion's.
    pub sent: Option<[Time<Cpu>; 2]>,
    pub has_arrived: bool,
    /// The receive stamp, and the latest that it can have been.
    pub received: Option<[Time<Cpu>; 2]>,
}

#[derive(Debug)]
pub struct Adapter {
    pub endpoint: Endpoint,
    clock: Option<(AdapterClock, Map)>,
    /// How long each read of its counter took.
    pub reads: Vec<i64>,
    /// By how much its counter jumped against the CPU's, if it did.
    pub jump: Option<i64>,
}

impl Adapter {
    pub fn new(endpoint: Endpoint, settings: &Settings) -> Self {
        let clock = endpoint
            .clock()
            .map(|it| AdapterClock::new(it, Skew::default()));
        Self {
            clock: clock.map(|it| {
                let map = Map::new(it.tick_ns(), settings);
                (it, map)
            }),
            endpoint,
            reads: Vec::new(),
            jump: None,
        }
    }

    /// How far its map to the CPU's counter may be off.
    pub fn uncertainty(&self) -> Option<i64> {
        Some(self.clock.as_ref()?.1.maps()?.0.bound.half_width())
    }

    fn poll(&mut self, place: usize, probes: &mut [Probe]) -> Result<(), Error> {
        self.endpoint.poll(|completion| {
            let (Completion::Sent(packet) | Completion::Received(packet)) = completion else {
                return;
            };
            let number = packet.payload.try_into().map(usize::from_le_bytes);
            let Some(probe) = number.ok().and_then(|it| probes.get_mut(it)) else {
                return;
            };
            let stamp = packet.ticks.zip(self.clock.as_mut());
            let stamp = stamp.map(|(ticks, (clock, map))| (clock.time(ticks), map));
            match completion {
                Completion::Sent(_) => {
                    probe.sent = stamp.and_then(|(completed, map)| {
                        let used = map.send_stamp((probe.posted, completed), false)?.time;
                        let (_, to_cpu) = map.maps()?;
                        Some([used, completed].map(|it| to_cpu.estimate_at(it).rounded()))
                    });
                }
                _ if probe.to == place => {
                    probe.has_arrived = true;
                    probe.received = stamp.and_then(|(time, map)| {
                        let (_, to_cpu) = map.maps()?;
                        Some([
                            to_cpu.estimate_at(time).rounded(),
                            to_cpu.bound_at(time)?.latest,
                        ])
                    });
                }
                _ => {}
            }
        })
    }
}

struct Run<'a> {
    adapters: &'a mut [Adapter],
    routes: HashMap<[usize; 2], Peer>,
    host: &'a HostClock,
    probes: Vec<Probe>,
}

impl Run<'_> {
    fn poll(&mut self) -> Result<(), Error> {
        let mut adapters = self.adapters.iter_mut().enumerate();
        adapters.try_for_each(|(place, it)| it.poll(place, &mut self.probes))
    }

    /// Sends a burst over each route.
    fn round(&mut self) -> Result<(), Error> {
        for (&[from, to], peer) in &self.routes {
            for _ in 0..BURST {
                let (number, posted) = (self.probes.len().to_le_bytes(), self.host.now());
                match self.adapters[from].endpoint.send(peer, &number) {
                    Err(Error::QueueFull) => break,
                    sent => sent?,
                }
                self.probes.push(Probe {
                    from,
                    to,
                    posted,
                    sent: None,
                    has_arrived: false,
                    received: None,
                });
            }
        }
        thread::sleep(ROUND);
        self.poll()
    }

    fn finish(&mut self) -> Result<Vec<Probe>, Error> {
        thread::sleep(SEARCH.1);
        self.poll().map(|()| std::mem::take(&mut self.probes))
    }
}

/// Every route that the driver will make. One to another network can take a second to fail.
fn routes(adapters: &[Adapter]) -> HashMap<[usize; 2], Peer> {
    let addresses = &Vec::from_iter(adapters.iter().map(|it| it.endpoint.address()));
    thread::scope(|scope| {
        let makers = adapters.iter().enumerate().map(|(from, adapter)| {
            let connector = adapter.endpoint.connector();
            let route = move |(to, address)| {
                Some((
                    [from, to],
                    connector.connect(address, &PathHints::default()).ok()?,
                ))
            };
            scope.spawn(move || Vec::from_iter(addresses.iter().enumerate().filter_map(route)))
        });
        let makers = Vec::from_iter(makers).into_iter();
        makers.filter_map(|it| it.join().ok()).flatten().collect()
    })
}

/// Probes for `duration` after the clocks' warm-up.
pub fn probe(
    adapters: &mut [Adapter],
    (host, settings): (&HostClock, &Settings),
    duration: Duration,
) -> Result<Vec<Probe>, Error> {
    let (routes, count) = (routes(adapters), adapters.len());
    let mut run = Run {
        adapters,
        routes,
        host,
        probes: Vec::new(),
    };
    (0..SEARCH.0).try_for_each(|_| run.round())?;
    let found = run.finish()?;
    let is_joined = |one, other| {
        let mut arrived = found.iter().filter(|it| it.has_arrived);
        arrived.any(|it| [[it.from, it.to], [it.to, it.from]].contains(&[one, other]))
    };
    let neighbor = |place| {
        (1..count)
            .map(|step| (place + step) % count)
            .find(|&it| is_joined(place, it))
    };
    let neighbors = Vec::from_iter((0..count).map(neighbor));
    (run.routes).retain(|&[from, to], _| {
        from == to || neighbors[from] == Some(to) || neighbors[to] == Some(from)
    });

    let (slice, began) = (settings.estimator.slice(), host.now());
    let end = began + nanos(settings.estimator.warm_up + duration) + 2 * slice;
    let mut next_fit = began + slice;
    while host.now() < end {
        let fits = host.now() >= next_fit;
        next_fit = if fits { host.now() + slice } else { next_fit };
        for adapter in run.adapters.iter_mut() {
            if let Some((clock, map)) = &mut adapter.clock {
                let (during, value) = clock.read(host, 0)?;
                map.add_read(during, value);
                adapter.reads.push(during.latest - during.earliest);
                adapter.jump = adapter
                    .jump
                    .max(fits.then(|| map.refresh(settings)).flatten());
            }
        }
        run.round()?;
    }
    run.finish()
}
