//! Where a host's cluster time comes from: its own virtual clock, or the best of its parents.

use super::links::Links;
use super::view::on_both_clocks;
use super::{Observation, View, mesh};
use crate::bridge::Bridge;
use crate::link::Host;
use crate::root::{RootClock, SystemRead};
use crate::roster::{HostId, Roster};
use crate::time::{Cpu, System, Time, nanos};

#[derive(Debug)]
enum Role {
    /// The root, measuring its system clock's rate from this read on.
    WarmingRoot(Option<SystemRead>),
    Root {
        clock: RootClock,
        timeline: u64,
        on_adapter: bool,
    },
    Follower {
        parent: HostId,
        backup: Option<HostId>,
    },
}

#[derive(Debug)]
pub(super) struct Source {
    role: Role,
    neighbors: Vec<HostId>,
    view: Option<View>,
}

impl Source {
    pub fn new(roster: &Roster, place: usize) -> Self {
        let (seat, id) = (&roster.layout().seats()[place], |place: usize| {
            roster.members()[place].id
        });
        let role = match seat.parent {
            None => Role::WarmingRoot(None),
            Some(parent) => Role::Follower {
                parent: id(parent),
                backup: seat.backup.map(id),
            },
        };
        Self {
            role,
            neighbors: seat.neighbors.iter().copied().map(id).collect(),
            view: None,
        }
    }

    /// The peers to follow, each with its probe rate. A later entry overrides an earlier one.
    pub fn followed(&self, roster: &Roster) -> Vec<(HostId, u32)> {
        let probes = &roster.settings().probes;
        let (parent, backup) = match self.role {
            Role::Follower { parent, backup } => (Some(parent), backup),
            _ => (None, None),
        };
        let at_full_rate = self
            .neighbors
            .iter()
            .copied()
            .chain(parent)
            .map(|peer| (peer, probes.rate));
        backup
            .map(|backup| (backup, probes.backup_rate))
            .into_iter()
            .chain(at_full_rate)
            .collect()
    }

    pub fn view(&self) -> Option<&View> {
        self.view.as_ref()
    }

    pub fn parent(&self) -> Option<HostId> {
        match self.role {
            Role::Follower { parent, .. } => {
                self.view.and_then(|view| view.parent).or(Some(parent))
            }
            _ => None,
        }
    }

    /// The adapter's counter is gone. A timeline that ran on it ends with it.
    pub fn forget_adapter(&mut self) {
        if let Some(view) = &mut self.view {
            view.adapter = None;
        }
        if matches!(
            self.role,
            Role::WarmingRoot(_)
                | Role::Root {
                    on_adapter: true,
                    ..
                }
        ) {
            self.role = Role::WarmingRoot(None);
        }
    }

    /// Takes up a new relay from the host being followed at once, so that hops add little age.
    pub fn relayed(&mut self, peer: HostId, links: &Links, bridge: Option<&Bridge>) {
        let Some(held) = self.view.filter(|view| view.parent == Some(peer)) else {
            return;
        };
        let through = links
            .edge(peer)
            .and_then(|edge| View::through(peer, edge, bridge));
        self.adopt(through.filter(|view| view.timeline == held.timeline));
    }

    pub fn refresh(
        &mut self,
        roster: &Roster,
        host: &mut Host,
        links: &Links,
        bridge: Option<&Bridge>,
        system: (Time<Cpu>, Time<System>),
    ) {
        let view = match self.role {
            Role::Follower { parent, backup } => {
                let through = |peer| View::through(peer, links.edge(peer)?, bridge);
                self.choose(through(parent), backup.and_then(through), roster, system.0)
            }
            _ => self.lead(roster, host, bridge, system),
        };
        self.adopt(view);
        if let Some(view) = self.view.as_mut().filter(|_| !self.neighbors.is_empty()) {
            let edges = self.neighbors.iter().filter_map(|&peer| links.edge(peer));
            view.correction = mesh::next_correction(view, edges);
            if view.parent.is_none() {
                view.root_correction = view.correction;
            }
        }
    }

    fn adopt(&mut self, view: Option<View>) {
        let Some(mut view) = view else { return };
        view.correction = self
            .view
            .map_or(view.root_correction, |held| held.correction);
        self.view = Some(view);
    }

    /// The parent, unless the backup's evidence is an epoch newer.
    fn choose(
        &self,
        parent: Option<View>,
        backup: Option<View>,
        roster: &Roster,
        now: Time<Cpu>,
    ) -> Option<View> {
        let settings = roster.settings();
        // Evidence that went round a loop comes back no newer, so this also rules out loops.
        let acceptable = |view: &View| match self.view {
            Some(held) => held.parent == view.parent || view.cpu.confirmed > held.cpu.confirmed,
            None => view.cpu.expiry(&settings.holdover) > now,
        };
        match (parent, backup) {
            (Some(parent), Some(backup))
                if backup.cpu.confirmed - parent.cpu.confirmed
                    > nanos(settings.estimator.epoch) =>
            {
                Some(backup).filter(acceptable)
            }
            _ => parent.filter(acceptable).or(backup.filter(acceptable)),
        }
    }

    /// Cluster time runs on the adapter's counter if there is one, since most edges then stamp on it.
    fn lead(
        &mut self,
        roster: &Roster,
        host: &mut Host,
        bridge: Option<&Bridge>,
        (now, system): (Time<Cpu>, Time<System>),
    ) -> Option<View> {
        let on_adapter = match self.role {
            Role::Root { on_adapter, .. } => on_adapter,
            _ => bridge.is_some(),
        };
        let local = match bridge.filter(|_| on_adapter) {
            Some(bridge) => bridge.to_adapter()?.estimate_at(now).rounded().rename(),
            None => now.rename(),
        };
        if let Role::WarmingRoot(first) = &mut self.role {
            let clock = RootClock::start(
                *first.get_or_insert((local, system)),
                (local, system),
                roster.settings(),
            )?;
            self.role = Role::Root {
                clock,
                timeline: host.rng.u64(1..1 << 53),
                on_adapter,
            };
        }
        let Role::Root {
            clock, timeline, ..
        } = &mut self.role
        else {
            return None;
        };
        clock.steer((local, system));
        let (cpu, adapter) = on_both_clocks(
            &Observation {
                map: clock.map(),
                confirmed: local,
            },
            on_adapter,
            bridge,
        )?;
        let (timeline, root) = (*timeline, host.id);
        Some(View {
            timeline,
            root,
            parent: None,
            depth: 0,
            cpu,
            adapter,
            correction: 0.0,
            root_correction: 0.0,
        })
    }
}
