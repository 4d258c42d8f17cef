//! What may import what:
//!
//! - No files use each other in a circle. That includes a parent and its child, unless the parent
//!   only declares and re-exports.
//! - No sibling modules do, each taken together with its descendants.
//! - An inherent `impl` stands in the file of its type. Its methods need no import, so anywhere
//!   else it would hide a dependency.
//! - In a crate with layers, a top module uses only those of earlier layers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use crate::parse::{self, Id, Meaning, Module};
use crate::resolve::{Target, macro_homes, resolve};

/// For a module and one that it uses, the names that tie them.
type Graph = BTreeMap<(Id, Id), BTreeSet<String>>;

/// Describes each breach of the rules in the crate whose root is the file `root`.
pub fn faults(root: &Path, layers: Option<&[&[&str]]>) -> Vec<String> {
    let modules = &parse::modules(root);
    let uses = uses(modules);
    let files = merge(&uses, |from, to| {
        Some((modules[from].file, modules[to].file))
    });
    let siblings = merge(&uses, |from, to| {
        let pairs = std::iter::zip(&modules[from].lineage, &modules[to].lineage);
        pairs.map(|(&a, &b)| (a, b)).find(|(a, b)| a != b)
    });

    let (of_files, of_siblings) = (circles(&files), circles(&siblings));
    let mut faults = Vec::new();
    for circle in &of_files {
        faults.push(describe("a circle of files", modules, &files, circle));
    }
    for circle in of_siblings.difference(&of_files) {
        faults.push(describe("a circle of siblings", modules, &siblings, circle));
    }
    faults.extend(stray_impls(modules));
    if let Some(layers) = layers {
        faults.extend(layer_faults(modules, &siblings, layers));
    }
    faults
}

fn uses(modules: &[Module]) -> Graph {
    let mut graph = Graph::new();
    for (from, module) in modules.iter().enumerate() {
        let mut add = |to: Id, name: &str| {
            if module.tested != Some(to) {
                graph.entry((from, to)).or_default().insert(name.into());
            }
        };
        for path in BTreeSet::from_iter(&module.mentions) {
            for target in resolve(modules, from, path) {
                match target {
                    Target::Item(to, name) => add(to, name),
                    // Only an attribute, such as serde's `with`, uses a module as a whole.
                    Target::Module(to) if path.len() > 1 => add(to, "*"),
                    _ => {}
                }
            }
        }
        for name in BTreeSet::from_iter(&module.macro_calls) {
            for to in macro_homes(modules, name) {
                add(to, name);
            }
        }
        // An import counts even if its name is never mentioned, as a trait's may not be.
        for binding in &module.bindings {
            let Meaning::Import(path) = &binding.meaning else {
                continue;
            };
            for target in resolve(modules, from, path) {
                let (to, name) = match target {
                    Target::Item(to, name) => (to, name),
                    Target::Module(to) if binding.name == "*" => (to, "*"),
                    _ => continue,
                };
                let reexports_descendant = !binding.private && modules[to].lineage.contains(&from);
                if !reexports_descendant {
                    add(to, name);
                }
            }
        }
    }
    graph
}

/// `graph` with each edge moved to the pair that `ends` gives for it.
fn merge(graph: &Graph, ends: impl Fn(Id, Id) -> Option<(Id, Id)>) -> Graph {
    let mut merged = Graph::new();
    for (&(from, to), names) in graph {
        if let Some(edge) = ends(from, to).filter(|(from, to)| from != to) {
            merged.entry(edge).or_default().extend(names.clone());
        }
    }
    merged
}

/// Short circles with no edge in common, each as its edges from the lowest on. There is one at
/// least if the graph has any.
fn circles(graph: &Graph) -> BTreeSet<Vec<(Id, Id)>> {
    let shortest = |start: Id| {
        let mut seen = BTreeSet::new();
        let mut walks = VecDeque::from([(start, Vec::new())]);
        while let Some((end, walk)) = walks.pop_front() {
            for (&edge, _) in graph.range((end, 0)..(end + 1, 0)) {
                let mut walk = [&walk[..], &[edge]].concat();
                if edge.1 == start {
                    let lowest = (0..walk.len()).min_by_key(|&index| walk[index])?;
                    walk.rotate_left(lowest);
                    return Some(walk);
                } else if seen.insert(edge.1) {
                    walks.push_back((edge.1, walk));
                }
            }
        }
        None
    };
    let starts = BTreeSet::from_iter(graph.keys().map(|edge| edge.0));
    let mut circles = Vec::from_iter(starts.into_iter().filter_map(shortest));
    circles.sort_by_key(Vec::len);
    let mut shown = BTreeSet::new();
    circles.retain(|circle| circle.iter().all(|&edge| shown.insert(edge)));
    circles.into_iter().collect()
}

fn describe(title: &str, modules: &[Module], graph: &Graph, edges: &[(Id, Id)]) -> String {
    edges.iter().fold(title.into(), |text, edge| {
        let (from, to) = (&modules[edge.0].name, &modules[edge.1].name);
        let names = Vec::from_iter(graph[edge].iter().cloned()).join(", ");
        format!("{text}\n  {from} uses {to}: {names}")
    })
}

fn stray_impls(modules: &[Module]) -> Vec<String> {
    let mut faults = Vec::new();
    for (id, module) in modules.iter().enumerate() {
        for path in &module.impls {
            if let [Target::Item(home, name), ..] = resolve(modules, id, path)[..]
                && modules[home].file != module.file
            {
                let (here, home) = (&module.name, &modules[home].name);
                faults.push(format!("{here} has an impl of {home}::{name}"));
            }
        }
    }
    faults
}

fn layer_faults(modules: &[Module], siblings: &Graph, layers: &[&[&str]]) -> Vec<String> {
    let layer = |id: Id| {
        let name = modules[id].name.strip_prefix("crate::")?;
        layers.iter().position(|layer| layer.contains(&name))
    };
    let mut faults = Vec::new();
    for (id, module) in modules.iter().enumerate() {
        if module.lineage.len() == 2 && module.tested.is_none() && layer(id).is_none() {
            faults.push(format!("{} is in no layer", module.name));
        }
    }
    for &edge in siblings.keys() {
        if matches!((layer(edge.0), layer(edge.1)), (Some(from), Some(to)) if to >= from) {
            let title = "a use of a layer that is not earlier";
            faults.push(describe(title, modules, siblings, &[edge]));
        }
    }
    faults
}
