//! Tells whether hardware stamps keep coming, for every peer and in both directions.
//!
//! Losing most transmit stamps is normal, since many adapters hold one at a time. Losing all of one
//! peer's is not: its probes may take another interface, and its link would get no measurements.

use std::collections::HashMap;

use unisono_core::HostId;
use unisono_core::time::{Cpu, SECOND, Time};

/// Stamps have stopped once this many probes in a row, over this long, have brought none.
const PROBES: u32 = 64;
const TIMEOUT: i64 = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Transmit,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Every live peer has had stamps both ways of late.
    Flowing,
    Unknown,
    Stopped(Direction),
}

#[derive(Clone, Copy, Debug, Default)]
struct Stream {
    stamped: Option<Time<Cpu>>,
    /// Probes since the last stamp, and when the first and the last of them were.
    unstamped: u32,
    first: Time<Cpu>,
    last: Time<Cpu>,
}

#[derive(Debug, Default)]
pub struct Monitor(HashMap<HostId, [Stream; 2]>);

impl Monitor {
    /// Notes a probe. Only peers that this host probes are watched, since anyone can send a packet.
    pub fn probe(&mut self, peer: HostId, direction: Direction, now: Time<Cpu>) {
        let streams = match direction {
            Direction::Transmit => Some(self.0.entry(peer).or_default()),
            Direction::Receive => self.0.get_mut(&peer),
        };
        if let Some(stream) = streams.map(|streams| &mut streams[direction as usize]) {
            if stream.unstamped == 0 {
                stream.first = now;
            }
            (stream.unstamped, stream.last) = (stream.unstamped.saturating_add(1), now);
        }
    }

    pub fn stamp(&mut self, peer: HostId, direction: Direction, now: Time<Cpu>) {
        if let Some(streams) = self.0.get_mut(&peer) {
            let stream = &mut streams[direction as usize];
            (stream.unstamped, stream.stamped) = (0, Some(now));
        }
    }

    pub fn health(&mut self, now: Time<Cpu>) -> Health {
        let recent = |time| now - time < TIMEOUT;
        self.0.retain(|_, [sent, _]| recent(sent.last));
        // Probes to a silent peer may never have left.
        let live = || {
            (self.0.values()).filter(|[_, heard]| {
                (heard.unstamped > 0 || heard.stamped.is_some()) && recent(heard.last)
            })
        };
        for direction in [Direction::Transmit, Direction::Receive] {
            let mut streams = live().map(|streams| &streams[direction as usize]);
            if streams
                .any(|stream| stream.unstamped >= PROBES && stream.last - stream.first > TIMEOUT)
            {
                return Health::Stopped(direction);
            }
        }
        let flowing = |stream: &Stream| stream.stamped.is_some_and(recent);
        match live().next().is_some() && live().flatten().all(flowing) {
            true => Health::Flowing,
            false => Health::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use unisono_core::time::MILLISECOND;

    use super::Direction::{Receive, Transmit};
    use super::*;

    /// The health after 3 s with two peers. `fate` says if a probe happens, and if it is stamped.
    fn health(fate: impl Fn(u8, Direction, i64) -> Option<bool>) -> Health {
        let mut monitor = Monitor::default();
        for (tick, peer) in (0..3000).flat_map(|tick| [(tick, 1), (tick, 2)]) {
            for direction in [Transmit, Receive] {
                let (id, now) = (HostId(peer.into()), Time::new(tick * MILLISECOND));
                if let Some(stamped) = fate(peer, direction, tick) {
                    monitor.probe(id, direction, now);
                    if stamped {
                        monitor.stamp(id, direction, now);
                    }
                }
            }
        }
        monitor.health(Time::new(3 * SECOND))
    }

    #[test]
    fn heavy_loss_and_a_dead_peer_are_no_fault() {
        let sparse = health(|_, _, tick| Some(tick % 200 == 0));
        assert_eq!(sparse, Health::Flowing);
        let dead = health(|peer, way, _| (peer == 1 || way == Transmit).then_some(peer == 1));
        assert_eq!(dead, Health::Flowing);
        assert_eq!(health(|_, _, _| None), Health::Unknown);
    }

    #[test]
    fn one_starved_direction_of_one_peer_is() {
        for starved in [Transmit, Receive] {
            let found = health(|peer, way, tick| Some(peer == 1 || way != starved || tick < 500));
            assert_eq!(found, Health::Stopped(starved));
        }
    }
}
