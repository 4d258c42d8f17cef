//! Calls on children that have not been heard. If their packets cannot reach this host, only that tells
//! them so: otherwise both ends would hear nothing.

use fastrand::Rng;

use crate::base::time::{Cpu, SECOND, Time};
use crate::context::Context;

/// One child is called at a time, for the first span, and the next one after the second.
const CALL: [i64; 2] = [2 * SECOND, 3 * SECOND];

#[derive(Debug, Default)]
pub(crate) struct Calls {
    last: Option<Time<Cpu>>,
    /// The place of the next child to look at.
    next: usize,
}

impl Calls {
    /// Call once a slice.
    pub fn advance(&mut self, is_root: bool, context: &mut Context, rng: &mut Rng, now: Time<Cpu>) {
        let Context {
            id, roster, links, ..
        } = context;
        if now - *self.last.get_or_insert(now) < CALL[1] || links.own.backoff > 0 {
            return;
        }
        self.last = Some(now);
        // The preferred root's children follow the present one.
        let first = roster.preferred_root();
        let seats = [
            Some(*id).filter(|&id| id != first),
            is_root.then_some(first),
        ];
        let seats = seats.into_iter().flatten().filter_map(|it| roster.seat(it));
        let children = seats.flat_map(|seat| &seat.children).enumerate();
        let mut absent = children.filter(|(_, child)| *child != id && links.get(**child).is_none());
        let later = absent.clone().find(|&(place, _)| place >= self.next);
        if let Some((place, &child)) = later.or_else(|| absent.next()) {
            self.next = place + 1;
            links.call(child, now + CALL[0], rng, now);
        }
    }
}
