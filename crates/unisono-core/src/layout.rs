//! Who follows whom. Every host derives the same layout from the same list of hosts.

use std::collections::HashMap;

use crate::named_enum;
use crate::roster::{Member, hash_to_u64};
use crate::settings::LayoutSettings;

/// `auto` is a star up to this many hosts, and this many children a host beyond.
const TIER: usize = 32;
const TREE_DEGREE: usize = 3;

named_enum! {
    /// The shape of the overlay.
    pub enum Shape {
        /// A star for a small cluster, and wide tiers for a large one.
        Auto = "auto",
        /// Every host follows the root.
        Star = "star",
        /// A tree of a given degree.
        Tree = "tree",
        /// A tree with extra edges, whose loops correct the estimates.
        Mesh = "mesh",
    }
}

/// One host's place in the layout. Hosts are given by their place in the roster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// The host that it follows. The root has none.
    pub parent: Option<usize>,
    /// The host that it follows when the parent fails.
    pub backup: Option<usize>,
    /// In a mesh, every host that it compares estimates with, tree edges included.
    pub neighbors: Vec<usize>,
    /// Hops from the root.
    pub depth: usize,
}

/// The seats of all hosts. The first is the root's.
#[derive(Debug)]
pub struct Layout(Vec<Seat>);

impl Layout {
    /// Lays out `members`, of which there must be at least one.
    pub fn new(members: &[Member], settings: &LayoutSettings) -> Self {
        let mut layout = Self(vec![Seat::default(); members.len()]);
        let degree = |default| settings.degree.map_or(default, |degree| degree as usize);
        match settings.shape {
            Shape::Auto if members.len() > TIER => layout.hang_racks(members, degree(TIER)),
            Shape::Auto | Shape::Star => layout.hang(&Vec::from_iter(0..members.len()), usize::MAX),
            Shape::Tree | Shape::Mesh => layout.hang_racks(members, degree(TREE_DEGREE)),
        }
        layout.choose_backups();
        if settings.shape == Shape::Mesh {
            layout.weave(members, settings.mesh_edges.div_ceil(2));
        }
        layout
    }

    /// The seats, in the roster's order.
    pub fn seats(&self) -> &[Seat] {
        &self.0
    }

    /// Makes a tree of `hosts` under the first of them.
    fn hang(&mut self, hosts: &[usize], degree: usize) {
        for (index, &host) in hosts.iter().enumerate().skip(1) {
            let parent = hosts[(index - 1) / degree];
            self.0[host].parent = Some(parent);
            self.0[host].depth = self.0[parent].depth + 1;
        }
    }

    /// Makes a tree of each rack's first host, then a tree of each rack under it. Only one edge
    /// then leaves each rack. Hosts without a label count as one rack.
    fn hang_racks(&mut self, members: &[Member], degree: usize) {
        let mut racks: Vec<Vec<usize>> = Vec::new();
        let mut numbers = HashMap::new();
        for (host, member) in members.iter().enumerate() {
            let label = member.rack.as_deref().map(str::to_lowercase);
            let number = *numbers.entry(label).or_insert(racks.len());
            racks.resize_with(racks.len().max(number + 1), Vec::new);
            racks[number].push(host);
        }
        self.hang(&Vec::from_iter(racks.iter().map(|rack| rack[0])), degree);
        racks.iter().for_each(|rack| self.hang(rack, degree));
    }

    /// A backup is the parent's next sibling, which spreads the load, or else the grandparent.
    /// The root's children fall back on the first of themselves, and that one on the second.
    fn choose_backups(&mut self) {
        let mut children = vec![Vec::new(); self.0.len()];
        for (host, seat) in self.0.iter().enumerate() {
            seat.parent
                .into_iter()
                .for_each(|parent| children[parent].push(host));
        }
        for host in 0..self.0.len() {
            let Some(parent) = self.0[host].parent else {
                continue;
            };
            self.0[host].backup = match self.0[parent].parent {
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
        }
    }

    /// Adds rings through all hosts in hashed order: random enough to mix well, and the same
    /// on every host.
    fn weave(&mut self, members: &[Member], rings: u32) {
        let tree = self
            .0
            .iter()
            .enumerate()
            .filter_map(|(host, seat)| Some((host, seat.parent?)));
        let mut edges = Vec::from_iter(tree);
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
            if one != other && !self.0[one].neighbors.contains(&other) {
                self.0[one].neighbors.push(other);
                self.0[other].neighbors.push(one);
            }
        }
    }
}
