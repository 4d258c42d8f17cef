//! Notices when the CPU counter breaks, which voids every promise that was made on it.

use unisono_api::units::span;
use unisono_net::clock::HostClock;
use unisono_net::watch::{Break, Checkpoint};

/// A new checkpoint if the counter has been sound since `earlier`, or else what happened to it.
pub fn check(clock: &HostClock, earlier: &Checkpoint) -> Result<Checkpoint, String> {
    let checkpoint = Checkpoint::take(clock);
    let (what, nanos) = match checkpoint.since(earlier) {
        None => return Ok(checkpoint),
        Some(Break::Suspended(nanos)) => ("the machine was suspended for", nanos),
        Some(Break::Jumped(nanos)) => ("the CPU counter jumped by", nanos),
        Some(Break::Moved(nanos)) => (
            "the offset of the daemon's time namespace changed by",
            nanos,
        ),
    };
    Err(format!("{what} {}", span(nanos)))
}
