//! What a node keeps across a restart, and how it takes a new roster.

use std::sync::Arc;

use super::{Node, View};
use crate::root::{Ballot, Council};
use crate::roster::{Roster, hash_to_u64};
use crate::time::{Cpu, Time};
use crate::wire::{Body, Header, Packet};

impl Node {
    /// Takes the ballot that an earlier daemon stored. Call it before the first packet.
    pub fn restore_ballot(&mut self, ballot: Ballot, now: Time<Cpu>) {
        self.last_ballot = ballot;
        self.council = Council::new(&self.roster, self.host.id, ballot, now);
    }

    /// Says that the ballot of an [`Event::StoreBallot`](super::Event::StoreBallot) is on disk.
    pub fn ballot_stored(&mut self, ballot: Ballot) {
        self.council
            .iter_mut()
            .for_each(|council| council.stored(ballot));
        self.serve_council();
    }

    /// Takes the `holdover.max_age` of a timeline that an earlier daemon had, if one did.
    pub fn recall_timeline(&mut self, max_age: Option<i64>) {
        self.source.recalled_max_age = max_age;
    }

    /// Takes the kernel's name for this machine. Call it before the first packet.
    pub fn set_machine(&mut self, name: &str) {
        self.host.hello.machine = hash_to_u64(name.to_lowercase().as_bytes());
    }

    /// Whether a peer's machine has that name too, as clones of one image do.
    pub fn has_namesake(&self) -> bool {
        self.host.has_namesake
    }

    /// This host's time, sealed, for the next daemon on the same counter and scale.
    pub fn testament(&self) -> Option<Packet> {
        let id = self.host.id;
        let header = Header {
            sender: id,
            recipient: id,
            nonce: 0,
            echo: 0,
            sequence: 0,
            wanted_interval_us: 0,
        };
        Some(
            self.roster
                .key()
                .seal(&header, &Body::Relay(self.source.view?.relay(false)?)),
        )
    }

    /// Holds over on an earlier daemon's [`testament`](Self::testament), if it is whole and still
    /// serves. Call it before the first packet.
    pub fn inherit(&mut self, testament: &[u8], now: Time<Cpu>) {
        let Ok((header, Body::Relay(relay))) = self.roster.key().open(testament) else {
            return;
        };
        let view = View::new(relay.origin, &relay.observation.rename(), false, None);
        let usable = |view: &View| {
            header.sender == self.host.id
                && view.cpu.serves_at(now, &self.roster.settings().holdover)
        };
        self.source.view = view.filter(usable).map(|view| View {
            depth: relay.depth,
            ..view
        });
        self.source.replan(&self.roster, self.host.id);
        self.follow_plan(now);
    }

    /// Takes other hosts, another layout or another key. This host must be in the roster, and the
    /// other settings must be as before.
    pub fn set_roster(&mut self, roster: Arc<Roster>, now: Time<Cpu>) {
        if roster.council_id() != self.roster.council_id() {
            self.last_ballot = self
                .council
                .as_ref()
                .map_or(self.last_ballot, Council::ballot);
            self.council = Council::new(&roster, self.host.id, self.last_ballot, now);
            self.source.abdicate();
        }
        self.host.hello.config = roster.fingerprint();
        self.roster = roster;
        self.summaries.table.forget_strangers(&self.roster);
        self.links.retain(|peer, link| {
            link.renegotiate(&mut self.host, now);
            let kept = self.roster.place(peer).is_some();
            self.host
                .events
                .extend((!kept).then_some(super::Event::LinkClosed { peer }));
            kept
        });
        self.source.replan(&self.roster, self.host.id);
        self.follow_plan(now);
    }

    /// Makes this node unsound: it confirms a new root, or takes over, while the old lease runs.
    /// The simulator uses it to show that its judge would notice.
    #[doc(hidden)]
    pub fn skip_wait_for_old_lease(&mut self) {
        self.source.skips_wait = true;
        self.council
            .iter_mut()
            .for_each(Council::skip_wait_for_old_lease);
    }
}
