//! The allowance that a root uses for its handover, and the one that its own promises leave.
//!
//! Each handover adds to the width that the next must work off. If roots died faster than the set
//! allowance lets them do that, the bound would grow without end. So for as long as one unfinished
//! handover follows another, the allowance rises. docs/internals/election.md has the argument.

use crate::base::settings::Allowance;
use crate::base::time::{Cpu, Rate, Time};
use crate::clocks::View;
use crate::election::{Lease, hold};
use crate::membership::rules::Rules;

/// The highest rate of any allowance.
const MOST_PPM: f64 = 2000.0;

#[derive(Debug)]
pub(super) struct RisingAllowance {
    /// What this root may use.
    pub own: Allowance,
    began: Time<Cpu>,
    /// Promises whose leases end before this leave the raised allowance.
    raised_until: Time<Cpu>,
}

impl RisingAllowance {
    /// `direct` is the inherited view, if no root came between.
    pub fn new(direct: Option<&View>, lease: &Lease, rules: Rules, now: Time<Cpu>) -> Self {
        let raised = direct.filter(|view| view.is_in_handover);
        let mut last = rules.allowance();
        last.rate = raised.map_or(last.rate, |view| view.cpu.allowance.rate);
        // Every earlier lease was over by then.
        let free_from = lease.unrivaled_since + hold(rules.lease);
        Self {
            own: risen(last, now - free_from),
            began: now,
            raised_until: Time::MIN,
        }
    }

    /// For a promise with this lease, if it is raised. A successor may have missed the last lease's promises, so the
    /// allowance falls only two leases after the handover.
    pub fn left(
        &mut self,
        lease_end: Time<Cpu>,
        is_in_handover: bool,
        rules: Rules,
    ) -> Option<Allowance> {
        if is_in_handover {
            self.raised_until = lease_end + 2 * rules.lease;
        }
        (lease_end < self.raised_until).then(|| risen(self.own, lease_end - self.began))
    }
}

/// Its rate rises at half its ramp, and an eighth less since hosts time that on their own clocks.
fn risen(allowance: Allowance, span: i64) -> Allowance {
    let rate = allowance.rate + allowance.ramp.after(span.max(0) / 16 * 7);
    Allowance {
        rate: rate.min(Rate::from_ppm(MOST_PPM)),
        ..allowance
    }
}
