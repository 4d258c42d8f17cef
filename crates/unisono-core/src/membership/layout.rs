//! Who follows whom. Every host derives the same layout from the same list of hosts.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

use crate::base::host::{HostId, hash_to_u64};
use crate::base::settings::{LayoutSettings, Shape};

/// `auto` is a star up to this many hosts, and this many children a host beyond.
const TIER: usize = 32;
const TREE_DEGREE: usize = 3;
/// How many parents a host draws, before it takes the next one that has room.
const DRAWS: usize = 8;

/// One host of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its identity.
    pub id: HostId,
    /// Hosts with one label are close to each other.
    pub rack: Option<String>,
}

impl Member {
    /// The host called `name`.
    pub fn new(name: impl Into<String>, rack: Option<String>) -> Self {
        let name = name.into();
        Self {
            id: HostId::of(&name),
            name,
            rack,
        }
    }
}

/// One host's place in the layout.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// The host that it follows. The root has none.
    pub parent: Option<HostId>,
    /// The host that it follows when the parent fails.
    pub backup: Option<HostId>,
    /// The hosts whose parent it is.
    pub children: Vec<HostId>,
    /// In a mesh, every host that it compares estimates with, tree edges included.
    pub neighbors: Vec<HostId>,
    /// Hops from the root.
    pub depth: usize,
}

/// The seats of `members`, in their order. There must be at least one, and the first is the root.
/// Those after the first `listed` have joined.
pub fn lay_out(members: &[Member], listed: usize, settings: &LayoutSettings) -> Vec<Seat> {
    let mut tree = Tree {
        members,
        listed,
        parents: vec![None; members.len()],
        seats: vec![Seat::default(); members.len()],
    };
    let degree = |default| settings.degree.map_or(default, |degree| degree as usize);
    match settings.shape {
        Shape::Auto if members.len() > TIER => tree.attach_racks(degree(TIER)),
        Shape::Auto | Shape::Star => tree.attach(&Vec::from_iter(0..members.len()), usize::MAX),
        Shape::Tree | Shape::Mesh => tree.attach_racks(degree(TREE_DEGREE)),
    }
    tree.choose_backups();
    if settings.shape == Shape::Mesh {
        tree.add_rings(settings.mesh_edges.div_ceil(2));
    }
    tree.seats
}

/// A layout in the making. Hosts are indices into `members`.
struct Tree<'a> {
    members: &'a [Member],
    listed: usize,
    parents: Vec<Option<usize>>,
    seats: Vec<Seat>,
}

impl Tree<'_> {
    /// Makes a tree of `hosts` under the first of them. Earlier ones are nearer to it.
    fn attach(&mut self, hosts: &[usize], degree: usize) {
        let (mut parents, mut rest) = hosts.split_at(1);
        while !rest.is_empty() {
            let tier;
            (tier, rest) = rest.split_at(rest.len().min(parents.len().saturating_mul(degree)));
            self.attach_tier(parents, tier, degree);
            parents = tier;
        }
    }

    /// Shares `tier` among `parents` by consistent hashing with bounded loads, so that one host more or
    /// less moves few others. The first parent is filled first, so that a small cluster has one relay.
    fn attach_tier(&mut self, parents: &[usize], tier: &[usize], degree: usize) {
        let (first, others) = tier.split_at(tier.len().min(degree));
        first.iter().for_each(|&host| self.link(host, parents[0]));
        let point = |&parent: &usize| ((self.draws(parent).u64(..), parent), degree);
        let mut room = BTreeMap::from_iter(parents[1..].iter().map(point));
        let ring = Vec::from_iter(room.keys().copied());
        for &host in others {
            let mut draws = self.draws(host);
            let draw = |_| (draws.u64(..), 0);
            let points: [_; DRAWS] = std::array::from_fn(draw);
            let after = |point| ring[ring.partition_point(|it| it < point) % ring.len()];
            let drawn = points.iter().map(after).find(|it| room.contains_key(it));
            let next = || room.range(points[0]..).chain(&room).next().map(|it| *it.0);
            let Some(key) = drawn.or_else(next) else {
                return;
            };
            match room.get_mut(&key) {
                Some(left @ 2..) => *left -= 1,
                _ => _ = room.remove(&key),
            }
            self.link(host, key.1);
        }
    }

    /// A host that has joined is known by its place, so that the one that fills a gap takes the same seat.
    fn draws(&self, host: usize) -> Rng {
        let place = host.checked_sub(self.listed);
        Rng::with_seed(place.map_or(self.members[host].id.0, |it| it as u64))
    }

    fn link(&mut self, host: usize, parent: usize) {
        self.parents[host] = Some(parent);
        self.seats[host].parent = Some(self.members[parent].id);
        self.seats[parent].children.push(self.members[host].id);
        self.seats[host].depth = self.seats[parent].depth + 1;
    }

    /// Makes a tree of each rack's first host, then a tree of each rack under it. Only one edge
    /// then leaves each rack. Hosts without a label count as one rack.
    fn attach_racks(&mut self, degree: usize) {
        let mut racks: Vec<Vec<usize>> = Vec::new();
        let mut numbers = HashMap::new();
        for (host, member) in self.members.iter().enumerate() {
            let label = member.rack.as_deref().map(str::to_lowercase);
            let number = *numbers.entry(label).or_insert(racks.len());
            racks.resize_with(racks.len().max(number + 1), Vec::new);
            racks[number].push(host);
        }
        self.attach(&Vec::from_iter(racks.iter().map(|rack| rack[0])), degree);
        racks.iter().for_each(|rack| self.attach(rack, degree));
    }

    /// A backup is the parent's next sibling, which spreads the load, or else the grandparent.
    /// The root's children fall back on the first of themselves, and that one on the second.
    fn choose_backups(&mut self) {
        let mut children = vec![Vec::new(); self.seats.len()];
        for (host, parent) in self.edges() {
            children[parent].push(host);
        }
        for (host, parent) in self.edges() {
            let backup = match self.parents[parent] {
                None => children[parent]
                    .iter()
                    .copied()
                    .find(|&sibling| sibling != host),
                Some(grandparent) => {
                    let siblings = &children[grandparent];
                    let next =
                        siblings[siblings.partition_point(|&each| each <= parent) % siblings.len()];
                    Some(if next == parent { grandparent } else { next })
                }
            };
            self.seats[host].backup = backup.map(|backup| self.members[backup].id);
        }
    }

    /// Each host but the root, with its parent.
    fn edges(&self) -> Vec<(usize, usize)> {
        let parents = self.parents.iter().enumerate();
        Vec::from_iter(parents.filter_map(|(host, &parent)| Some((host, parent?))))
    }

    /// Adds rings through all hosts in hashed order: random enough to mix well, and the same
    /// on every host.
    fn add_rings(&mut self, rings: u32) {
        let (members, mut edges) = (self.members, self.edges());
        for ring in 0..u64::from(rings) {
            let mut order = Vec::from_iter(0..members.len());
            order.sort_by_cached_key(|&host| {
                hash_to_u64(&(members[host].id.0 ^ ring).to_le_bytes())
            });
            edges.extend(
                order
                    .iter()
                    .copied()
                    .zip(order.iter().copied().cycle().skip(1)),
            );
        }
        for (one, other) in edges {
            if one != other && !self.seats[one].neighbors.contains(&members[other].id) {
                self.seats[one].neighbors.push(members[other].id);
                self.seats[other].neighbors.push(members[one].id);
            }
        }
    }
}
