//! Changes on an edge that cross no constraint, and so would pass unseen.

use super::event::LinkEvent;
use crate::estimator::Residuals;

/// A change of the shortest round trip counts if it exceeds this many nanoseconds, and a third of the old one.
const SMALLEST_PATH_CHANGE: f64 = 1000.0;
/// It must last this many fits, and the usual round trip is learned over as many.
const LASTING: u32 = 16;
/// A step of the offset counts if it is this many times as large as the estimate's usual error.
const UNUSUAL: f64 = 20.0;

#[derive(Debug, Default)]
pub(super) struct ChangeDetector {
    usual_round_trip: f64,
    fits: u32,
    unusual_fits: u32,
}

impl ChangeDetector {
    pub fn observe(&mut self, residuals: &Residuals) -> Option<LinkEvent> {
        let (usual, round_trip) = (self.usual_round_trip, 2.0 * residuals.margin);
        self.fits = self.fits.saturating_add(1);
        if self.fits <= LASTING
            || (round_trip - usual).abs() <= SMALLEST_PATH_CHANGE.max(usual / 3.0)
        {
            self.unusual_fits = 0;
            self.usual_round_trip += (round_trip - usual) / f64::from(self.fits.min(LASTING));
        } else if self.unusual_fits < LASTING {
            self.unusual_fits += 1;
        } else {
            *self = Self::default();
            return Some(LinkEvent::PathChanged {
                from_ns: usual as i64,
                to_ns: round_trip as i64,
            });
        }

        // A step smaller than the round trip: one side comes closer by as much as the other recedes.
        let (above, below) = residuals.fresh_room?;
        let (shift, widening) = ((above - below) / 2.0, (above + below - usual) / 2.0);
        let stands_out = shift.abs() > (UNUSUAL * residuals.usual_miss).max(residuals.wander_ns)
            && widening.abs() < shift.abs() / 8.0;
        (stands_out && self.fits > LASTING).then_some(LinkEvent::Shifted {
            by_ns: shift as i64,
        })
    }
}
