//! Follows a path through imports, re-exports and globs to the module that defines its item.

use crate::parse::{Id, Meaning, Module, ROOT};

/// What a path leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum Target<'a> {
    Module(Id),
    /// An item, and the module that defines it.
    Item(Id, &'a str),
    /// Something of another crate.
    Foreign,
}

/// Where `path` leads when it is written in module `from`. There may be several targets, since
/// a module and a function can share a name, and so can items under different `cfg`s.
pub fn resolve<'a>(modules: &'a [Module], from: Id, path: &'a [String]) -> Vec<Target<'a>> {
    let open = Vec::new();
    Resolver { modules, open }.path(from, path)
}

/// The modules that define a macro of this name. Macros are in scope without any import.
pub fn macro_homes(modules: &[Module], name: &str) -> Vec<Id> {
    let defines = |id: &Id| {
        let mut bindings = modules[*id].bindings.iter();
        bindings.any(|binding| matches!(binding.meaning, Meaning::Macro) && binding.name == name)
    };
    (0..modules.len()).filter(defines).collect()
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The imports being followed, by module and index, which must not be entered again.
    open: Vec<(Id, usize)>,
}

impl<'a> Resolver<'a> {
    fn path(&mut self, from: Id, path: &'a [String]) -> Vec<Target<'a>> {
        let mut targets = vec![Target::Module(from)];
        for (index, name) in path.iter().enumerate() {
            let module = targets.iter().find_map(|target| match target {
                Target::Module(id) => Some(*id),
                _ => None,
            });
            // What follows an item is its variant or its function.
            let Some(module) = module else { break };
            targets = match (name.as_str(), &self.modules[module].lineage[..]) {
                ("crate", _) => vec![Target::Module(ROOT)],
                ("self", _) => vec![Target::Module(module)],
                ("super", [.., parent, _]) => vec![Target::Module(*parent)],
                _ => self.name(module, name, from),
            };
            if targets.is_empty() && index == 0 {
                return vec![Target::Foreign];
            } else if targets.is_empty() {
                // The crate compiles, so this is an exported macro, or an item that a macro made.
                let home = macro_homes(self.modules, name).pop().unwrap_or(module);
                return vec![Target::Item(home, name)];
            }
        }
        targets
    }

    /// What `name` means in the scope of `module`, as far as `viewer` may see it.
    fn name(&mut self, module: Id, name: &'a str, viewer: Id) -> Vec<Target<'a>> {
        let modules = self.modules;
        let inside = modules[viewer].lineage.contains(&module);
        let mut targets = Vec::new();
        // A name that is spelled out hides one that a glob brings.
        for wanted in [name, "*"] {
            for (index, binding) in modules[module].bindings.iter().enumerate() {
                let hidden = binding.private && !inside;
                if binding.name != wanted || hidden || self.open.contains(&(module, index)) {
                    continue;
                }
                self.open.push((module, index));
                match &binding.meaning {
                    Meaning::Item | Meaning::Macro => targets.push(Target::Item(module, name)),
                    Meaning::Module(id) => targets.push(Target::Module(*id)),
                    Meaning::Import(path) if wanted == "*" => {
                        for source in self.path(module, path) {
                            if let Target::Module(source) = source {
                                targets.extend(self.name(source, name, module));
                            }
                        }
                    }
                    Meaning::Import(path) => targets.extend(self.path(module, path)),
                }
                self.open.pop();
            }
            if !targets.is_empty() {
                break;
            }
        }
        targets
    }
}
