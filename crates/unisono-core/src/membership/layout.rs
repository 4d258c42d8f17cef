//! Who follows whom. Every host derives the same layout from the same list of hosts.

use std::collections::HashMap;

use crate::base::host::{HostId, hash_to_u64};
use crate::base::settings::{LayoutSettings, Shape};

/// `auto` is a star up to this many hosts, and this many children a host beyond.
const TIER: usize = 32;
const TREE_DEGREE: usize = 3;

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
pub fn lay_out(members: &[Member], settings: &LayoutSettings) -> Vec<Seat> {
    let mut tree = Tree {
        members,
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
    parents: Vec<Option<usize>>,
    seats: Vec<Seat>,
}

impl Tree<'_> {
    /// Makes a tree of `hosts` under the first of them.
    fn attach(&mut self, hosts: &[usize], degree: usize) {
        for (index, &host) in hosts.iter().enumerate().skip(1) {
            let parent = hosts[(index - 1) / degree];
            self.parents[host] = Some(parent);
            self.seats[host].parent = Some(self.members[parent].id);
            self.seats[parent].children.push(self.members[host].id);
            self.seats[host].depth = self.seats[parent].depth + 1;
        }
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
