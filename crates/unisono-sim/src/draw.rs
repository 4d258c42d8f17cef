//! Random delays.

use fastrand::Rng;

/// An exponential draw.
pub(crate) fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    if mean == 0.0 {
        0.0
    } else {
        -mean * (1.0 - rng.f64()).ln()
    }
}
