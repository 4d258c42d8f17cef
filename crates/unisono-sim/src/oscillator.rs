//! A clock as a function of true time.

use std::collections::VecDeque;

use fastrand::Rng;
use fastrand_contrib::RngExt;
use unisono_core::time::{Clock, FineTime, SECOND, Time};

use crate::scenario::Oscillators;

/// The rate is constant for this many nanoseconds at a time.
const PIECE: f64 = 20e6;
const PIECE_SECONDS: f64 = PIECE / 1e9;

#[derive(Debug)]
pub(crate) struct Oscillator {
    rng: Rng,
    origin: i64,
    /// The number of the first piece kept.
    first: usize,
    /// Each piece's gain on true time at its start, and its rate.
    pieces: VecDeque<(f64, f64)>,
    /// The drift, with the walk and the ramp so far.
    base_rate: f64,
    walk: f64,
    ramp: f64,
    ramp_pieces: usize,
    ramp_phase: usize,
    jump: f64,
    jump_chance: f64,
}

impl Oscillator {
    pub fn new(model: &Oscillators, mut rng: Rng) -> Self {
        let ramp_pieces = (model.ramp_time.as_secs_f64() / PIECE_SECONDS) as usize;
        let base_rate = (2.0 * rng.f64() - 1.0) * model.drift_ppm * 1e-6;
        let jump = model.jump_ppm * 1e-6 * if rng.bool() { 0.5 } else { -0.5 };
        Self {
            origin: rng.i64(0..1000 * SECOND),
            first: 0,
            pieces: [(0.0, base_rate + jump)].into(),
            base_rate,
            walk: model.walk_ppb * 1e-9 * PIECE_SECONDS.sqrt(),
            ramp: model.ramp_ppb_per_s * 1e-9 * PIECE_SECONDS,
            ramp_pieces,
            ramp_phase: rng.usize(..2 * ramp_pieces),
            jump,
            jump_chance: PIECE_SECONDS / model.jump_time.as_secs_f64(),
            rng,
        }
    }

    /// The reading at true time `time`, which must not be before the last `forget_before`.
    pub fn read<C: Clock>(&mut self, time: f64) -> FineTime<C> {
        let index = ((time / PIECE) as usize).max(self.first);
        while self.first + self.pieces.len() <= index {
            self.extend();
        }
        let (gain, rate) = self.pieces[index - self.first];
        FineTime::from(Time::new(self.origin))
            .plus(time + gain + rate * (time - index as f64 * PIECE))
    }

    pub fn step(&mut self, nanos: i64) {
        self.origin += nanos;
    }

    pub fn forget_before(&mut self, time: f64) {
        while self.pieces.len() > 1 && (self.first + 1) as f64 * PIECE < time {
            self.pieces.pop_front();
            self.first += 1;
        }
    }

    fn extend(&mut self) {
        let (gain, rate) = self.pieces[self.pieces.len() - 1];
        let rising = ((self.first + self.pieces.len() + self.ramp_phase) / self.ramp_pieces)
            .is_multiple_of(2);
        self.base_rate +=
            self.rng.f64_normal(0.0, self.walk) + if rising { self.ramp } else { -self.ramp };
        if self.rng.f64() < self.jump_chance {
            self.jump = -self.jump;
        }
        self.pieces
            .push_back((gain + rate * PIECE, self.base_rate + self.jump));
    }
}

#[cfg(test)]
mod tests {
    use unisono_core::time::Cpu;

    use super::*;

    #[test]
    fn the_walk_spreads_as_the_square_root_of_time() {
        let model = Oscillators {
            drift_ppm: 0.0,
            walk_ppb: 10.0,
            ..Oscillators::default()
        };
        let rate_after_four_seconds = |seed| {
            let mut clock = Oscillator::new(&model, Rng::with_seed(seed));
            clock.read::<Cpu>(4.02e9).since(clock.read(4e9)) / 0.02 - 1e9
        };
        let spread = ((0..2000)
            .map(|seed| rate_after_four_seconds(seed).powi(2))
            .sum::<f64>()
            / 2000.0)
            .sqrt();
        assert!((19.0..21.0).contains(&spread), "{spread} ppb");
    }
}
