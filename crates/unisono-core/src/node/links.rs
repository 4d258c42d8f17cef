//! A host's links, and the order in which they are due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Event;
use crate::link::{Edge, Host, Link};
use crate::roster::HostId;
use crate::time::{Cpu, Time};

#[derive(Debug, Default)]
pub(super) struct Links {
    by_peer: BTreeMap<HostId, Box<Link>>,
    /// Entries that no longer match their link's `filed` are skipped.
    wake_ups: BinaryHeap<Reverse<(Time<Cpu>, HostId)>>,
}

impl Links {
    pub fn get(&self, peer: HostId) -> Option<&Link> {
        self.by_peer.get(&peer).map(|link| &**link)
    }

    pub fn edge(&self, peer: HostId) -> Option<&Edge> {
        self.get(peer)?.edge.as_ref()
    }

    pub fn peers(&self) -> impl Iterator<Item = HostId> {
        self.by_peer.keys().copied()
    }

    pub fn peers_with_time(&self) -> impl Iterator<Item = HostId> {
        self.by_peer
            .iter()
            .filter(|(_, link)| link.peer_has_time())
            .map(|(&peer, _)| peer)
    }

    /// How far this host's clock has fallen behind, if most of the followers that were heard after
    /// `since` have said so.
    pub fn told_behind(&self, since: Time<Cpu>) -> Option<i64> {
        let followers = || self.by_peer.values().filter(|link| link.is_follower(since));
        let told = || followers().filter_map(|link| link.told_behind(since));
        told()
            .min()
            .filter(|_| 2 * told().count() > followers().count())
    }

    pub fn open(&mut self, peer: HostId, host: &mut Host, now: Time<Cpu>) {
        self.by_peer.entry(peer).or_insert_with(|| {
            host.events.push_back(Event::LinkOpened { peer });
            Box::new(Link::new(peer, host, now))
        });
    }

    /// Opens a link so that the driver knows the peer's address, or keeps it open a while longer.
    pub fn open_for_survey(&mut self, peer: HostId, host: &mut Host, now: Time<Cpu>) {
        let is_new = self.get(peer).is_none();
        self.open(peer, host, now);
        self.update(peer, |link| {
            link.only_surveys |= is_new;
            link.last_needed = now;
        });
    }

    pub fn open_for_visit(&mut self, peer: HostId, host: &mut Host, now: Time<Cpu>) {
        let is_new = self.get(peer).is_none_or(|link| link.only_surveys);
        self.open(peer, host, now);
        self.update(peer, |link| link.began_as_visit |= is_new);
    }

    /// The links that have an edge, for changes that leave their timers alone.
    pub fn followed(&mut self) -> impl Iterator<Item = (HostId, &mut Link)> {
        let links = self.by_peer.iter_mut();
        links.filter_map(|(&peer, link)| link.edge.is_some().then_some((peer, &mut **link)))
    }

    /// Changes one link, and files it again if it is now due sooner.
    pub fn update<R>(&mut self, peer: HostId, change: impl FnOnce(&mut Link) -> R) -> Option<R> {
        let link = self.by_peer.get_mut(&peer)?;
        let result = change(link);
        file(&mut self.wake_ups, peer, link);
        Some(result)
    }

    /// Changes every link, and drops those for which `keep` returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(HostId, &mut Link) -> bool) {
        self.by_peer.retain(|&peer, link| {
            let kept = keep(peer, link);
            file(&mut self.wake_ups, peer, link);
            kept
        });
    }

    pub fn next_due(&self) -> Time<Cpu> {
        self.wake_ups
            .peek()
            .map_or(Time::MAX, |&Reverse((due, _))| due)
    }

    /// A link that may be due. It must be passed to [`update`](Self::update), to be filed again.
    pub fn pop_due(&mut self, now: Time<Cpu>) -> Option<HostId> {
        while self.next_due() <= now {
            let Reverse((due, peer)) = self.wake_ups.pop()?;
            if let Some(link) = self.by_peer.get_mut(&peer).filter(|link| link.filed == due) {
                link.filed = Time::MAX;
                return Some(peer);
            }
        }
        None
    }
}

fn file(wake_ups: &mut BinaryHeap<Reverse<(Time<Cpu>, HostId)>>, peer: HostId, link: &mut Link) {
    let due = link.due();
    if due < link.filed {
        link.filed = due;
        wake_ups.push(Reverse((due, peer)));
    }
}
