//! The time that a host holds. A promise stays true as it ages, so a new one may only narrow it.

use crate::base::promise::Promise;
use crate::base::settings::HoldoverSettings;
use crate::base::time::{Clock, Cpu, Time, nanos};
use crate::clocks::View;

#[derive(Debug, Default)]
pub(super) struct Held {
    /// All that is known of the present root's clock. This is what is passed on.
    pub view: Option<View>,
    /// The narrowest view of an earlier root's, while it is narrower. The two cannot be merged: the
    /// new root moves cluster time at a rate that only the old promise's allowance limits.
    earlier: Option<View>,
}

impl Held {
    pub fn take(&mut self, new: View) {
        let is_trusted = |old: &View| {
            old.origin.timeline == new.origin.timeline
                && !(old.is_in_doubt || new.is_in_doubt)
                && new.parent.is_some()
        };
        self.earlier.take_if(|old| !is_trusted(old));
        self.view = match self.view.filter(is_trusted) {
            Some(old) if old.clock == new.clock && new.clock != 0 => new.and(&old).or(Some(new)),
            old => {
                self.earlier = self.earlier.or(old);
                Some(new)
            }
        };
    }

    /// Call once a slice. The earlier view is given up with a quarter of its life left, so that
    /// readers can still hold over if this daemon dies.
    pub fn age(&mut self, holdover: &HoldoverSettings, now: Time<Cpu>) {
        let new = self.view.filter(|view| !view.is_in_doubt);
        let new = new.and_then(|view| view.cpu.bound_at(now));
        self.earlier.take_if(|old| {
            let is_narrower = (old.cpu.bound_at(now).zip(new))
                .is_some_and(|(old, new)| old.gap(new) <= 0 && old.half_width() < new.half_width());
            !is_narrower || old.cpu.expires - now < nanos(holdover.max_age) / 4
        });
    }

    pub fn forget_adapter(&mut self, port: u8) {
        let views = self.view.iter_mut().chain(&mut self.earlier);
        views.for_each(|view| _ = view.adapter.take_if(|it| it.0 == port));
    }

    /// What this host's readers get.
    pub fn served(&self) -> Option<View> {
        let new = self.view?;
        let Some(old) = self.earlier else {
            return Some(new);
        };
        let adapter = new.adapter.map(|(port, new)| match old.adapter {
            Some((same, old)) if same == port => (port, confirmed_by(old, &new)),
            _ => (port, new),
        });
        Some(View {
            cpu: confirmed_by(old.cpu, &new.cpu),
            adapter,
            clock: old.clock,
            is_in_handover: false,
            ..new
        })
    }
}

fn confirmed_by<C: Clock>(old: Promise<C>, new: &Promise<C>) -> Promise<C> {
    let confirmed = new.confirmed.max(old.confirmed);
    Promise { confirmed, ..old }
}
