//! How long a packet takes from one host's port to another's.

use fastrand::Rng;
use fastrand_contrib::RngExt;
use unisono_core::Flow;

use crate::draw::exponential;
use crate::fault::Active;
use crate::scenario::Network;

/// Other traffic comes in packets of this many bits.
const CROSS_TRAFFIC_BITS: f64 = 4096.0 * 8.0;

/// What a fixed random value belongs to.
#[derive(Clone, Copy)]
enum Part {
    HostCable,
    SpineCable,
    CableLength,
    Pair,
    Flow,
}

#[derive(Debug)]
pub(crate) struct Fabric {
    pub model: Network,
    seed: u64,
}

impl Fabric {
    pub fn new(model: Network, seed: u64) -> Self {
        Self { model, seed }
    }

    /// The same draws for the same part, without a table of all pairs.
    fn fixed(&self, part: Part, one: usize, other: usize) -> Rng {
        let mut mixer =
            Rng::with_seed(self.seed ^ ((part as u64) << 48 | (one as u64) << 24 | other as u64));
        mixer.fork()
    }

    /// Half the difference between a part's two directions.
    fn lean(&self, part: Part, one: usize, other: usize, deviation: f64) -> f64 {
        if deviation == 0.0 {
            0.0
        } else {
            self.fixed(part, one, other).f64_normal(0.0, deviation) / 2.0
        }
    }

    /// The spine that a flow crosses, unless it stays within a rack. If every spine is down, it is one of those.
    pub fn spine(&self, from: usize, to: usize, flow: Flow, faults: &Active) -> Option<usize> {
        let Network {
            rack_size, spines, ..
        } = self.model;
        let hash = || {
            let header = self.fixed(Part::Flow, from, to).u64(..) ^ u64::from(flow.number());
            let mut hash = Rng::with_seed(header ^ faults.hash_seed(from)).fork();
            let usual = hash.usize(..spines);
            if !faults.is_down(usual) {
                return usual;
            }
            let others = Vec::from_iter((0..spines).filter(|&spine| !faults.is_down(spine)));
            hash.choice(others).unwrap_or(usual)
        };
        (from / rack_size != to / rack_size).then(hash)
    }

    /// The delay that a whole burst shares: its path, and the queues that it finds.
    pub fn burst_delay(&self, from: usize, to: usize, spine: Option<usize>, rng: &mut Rng) -> f64 {
        let model = &self.model;
        let pair = self.lean(
            Part::Pair,
            from.min(to),
            from.max(to),
            model.pair_asymmetry_ns,
        );
        let host_cable = |host| self.lean(Part::HostCable, host, 0, model.link_asymmetry_ns);
        let mut path = model.delay_ns + host_cable(from) - host_cable(to)
            + if from < to { pair } else { -pair };
        let mut queues = self.queue(model.host_gbps, rng);

        if let Some(spine) = spine {
            let (up, down) = (from / model.rack_size, to / model.rack_size);
            let cable = |leaf| self.lean(Part::SpineCable, leaf, spine, model.link_asymmetry_ns);
            let length =
                |leaf| self.fixed(Part::CableLength, leaf, spine).f64() * model.cable_spread_ns;
            path += model.spine_ns + cable(up) - cable(down) + length(up) + length(down);
            queues += self.queue(model.spine_gbps, rng) + self.queue(model.spine_gbps, rng);
        }
        path.max(0.0) + queues
    }

    /// The wait at one switch port, as in an M/M/1 queue.
    fn queue(&self, gbps: f64, rng: &mut Rng) -> f64 {
        let load = self.model.load;
        if rng.f64() < load {
            exponential(rng, CROSS_TRAFFIC_BITS / gbps / (1.0 - load))
        } else {
            0.0
        }
    }
}
