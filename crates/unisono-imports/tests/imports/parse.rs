//! Reads a crate's source into its modules: what each defines, imports and mentions.

use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Lit, Meta, Type, UseTree, Visibility};

/// A module's index in the list that [`modules`] returns.
pub type Id = usize;
pub const ROOT: Id = 0;

/// A path as written, such as `["super", "a", "B"]`.
pub type Segments = Vec<String>;

/// What a name in a module's scope stands for.
pub enum Meaning {
    Item,
    Macro,
    Module(Id),
    Import(Segments),
}

/// A name in a module's scope. A glob import has the name `*`.
pub struct Binding {
    pub name: String,
    pub meaning: Meaning,
    pub private: bool,
}

#[derive(Default)]
pub struct Module {
    /// Such as `crate::a::b`.
    pub name: String,
    /// The modules from the root down to this one.
    pub lineage: Vec<Id>,
    /// This module, or for an inline one the module whose file holds it.
    pub file: Id,
    /// The parent of the `#[cfg(test)]` module that this one is, or lies in.
    pub tested: Option<Id>,
    pub bindings: Vec<Binding>,
    /// The paths in its code, apart from `use` items.
    pub mentions: Vec<Segments>,
    /// The names of the macros that it calls.
    pub macro_calls: Vec<String>,
    /// The types of its inherent `impl` blocks.
    pub impls: Vec<Segments>,
}

/// The modules of the crate whose root is the file `root`, under every `cfg` at once.
pub fn modules(root: &Path) -> Vec<Module> {
    let mut modules = vec![Module {
        name: "crate".into(),
        lineage: vec![ROOT],
        ..Module::default()
    }];
    read_file(&mut modules, ROOT, root, root.parent().unwrap());
    modules
}

fn read_file(modules: &mut Vec<Module>, id: Id, file: &Path, children: &Path) {
    let syntax = std::fs::read_to_string(file)
        .map_err(|error| error.to_string())
        .and_then(|text| syn::parse_file(&text).map_err(|error| error.to_string()))
        .unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let mut reader = Reader {
        modules,
        id,
        beside: file.parent().unwrap().into(),
        children: children.into(),
    };
    reader.visit_file(&syntax);
}

struct Reader<'a> {
    modules: &'a mut Vec<Module>,
    id: Id,
    /// The directory that `#[path]` is relative to.
    beside: PathBuf,
    /// The directory of the other child modules.
    children: PathBuf,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.id]
    }

    fn bind(&mut self, name: impl ToString, meaning: Meaning, visibility: &Visibility) {
        self.module().bindings.push(Binding {
            name: name.to_string(),
            meaning,
            private: matches!(visibility, Visibility::Inherited),
        });
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree, visibility: &Visibility) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, visibility);
            }
            UseTree::Group(group) => {
                let each = |tree| self.import(path.clone(), tree, visibility);
                return group.items.iter().for_each(each);
            }
            UseTree::Glob(_) => return self.bind("*", Meaning::Import(path), visibility),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let name = rename.or(path.last().cloned()).unwrap();
        self.bind(name, Meaning::Import(path), visibility);
    }

    /// Finds the paths in tokens that have no known syntax: those of macros and attributes.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            match token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(word) => {
                    let word = word.to_string();
                    if starts_with(after, '!') {
                        self.module().macro_calls.push(word.clone());
                    }
                    let mentions = &mut self.module().mentions;
                    match before {
                        [.., TokenTree::Ident(_), TokenTree::Punct(colon), _]
                            if colon.as_char() == ':' && colon.spacing() == Spacing::Joint =>
                        {
                            mentions.last_mut().unwrap().push(word);
                        }
                        _ if names_a_field(before, after) => mentions.push(Vec::new()),
                        _ => mentions.push(vec![word]),
                    }
                }
                _ => {}
            }
        }
    }
}

fn starts_with(tokens: &[TokenTree], sign: char) -> bool {
    matches!(tokens, [TokenTree::Punct(punct), ..] if punct.as_char() == sign)
}

/// Whether the word between `before` and `after` is the `b` of `a.b` or of `b: a`.
fn names_a_field(before: &[TokenTree], after: &[TokenTree]) -> bool {
    let dots = before.windows(1).rev();
    dots.take_while(|token| starts_with(token, '.')).count() == 1
        || starts_with(after, ':') && !starts_with(&after[1..], ':')
}

fn segments(path: &syn::Path) -> Segments {
    Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()))
}

/// Whether this is `#[cfg(test)]` or `#[cfg(all(test, ...))]`.
fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.meta.require_list().is_ok_and(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}

fn path_attribute(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok()?;
    match &pair.value {
        Expr::Lit(value) if pair.path.is_ident("path") => match &value.lit {
            Lit::Str(text) => Some(text.value()),
            _ => None,
        },
        _ => None,
    }
}

impl<'ast> Visit<'ast> for Reader<'_> {
    fn visit_item(&mut self, item: &'ast Item) {
        match item {
            Item::Const(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Enum(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Fn(it) => self.bind(&it.sig.ident, Meaning::Item, &it.vis),
            Item::Static(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Struct(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Trait(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Type(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Union(it) => self.bind(&it.ident, Meaning::Item, &it.vis),
            Item::Use(it) => self.import(Vec::new(), &it.tree, &it.vis),
            Item::Impl(it) => {
                if let (None, Type::Path(own)) = (&it.trait_, &*it.self_ty) {
                    self.module().impls.push(segments(&own.path));
                }
            }
            Item::Macro(it) => {
                let public = Visibility::Public(Default::default());
                if let Some(name) = &it.ident {
                    self.bind(name, Meaning::Macro, &public);
                }
                // A type that is declared in a macro's argument is defined where the call stands.
                for pair in Vec::from_iter(it.mac.tokens.clone()).windows(2) {
                    if ["struct", "enum"].contains(&&*pair[0].to_string()) {
                        self.bind(&pair[1], Meaning::Item, &public);
                    }
                }
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        let (id, parent) = (self.modules.len(), &self.modules[self.id]);
        let is_test = item.attrs.iter().any(is_cfg_test);
        self.modules.push(Module {
            name: format!("{}::{}", parent.name, item.ident),
            lineage: [&parent.lineage[..], &[id]].concat(),
            file: item.content.as_ref().map_or(id, |_| parent.file),
            tested: parent.tested.or(is_test.then_some(self.id)),
            ..Module::default()
        });
        self.bind(&item.ident, Meaning::Module(id), &item.vis);
        let children = self.children.join(item.ident.to_string());
        if let Some((_, items)) = &item.content {
            let mut reader = Reader {
                modules: self.modules,
                id,
                beside: children.clone(),
                children,
            };
            items.iter().for_each(|item| reader.visit_item(item));
        } else if let Some(path) = item.attrs.iter().find_map(path_attribute) {
            let file = self.beside.join(path);
            read_file(self.modules, id, &file, file.parent().unwrap());
        } else {
            let file = Some(children.with_extension("rs")).filter(|file| file.exists());
            let file = file.unwrap_or(children.join("mod.rs"));
            read_file(self.modules, id, &file, &children);
        }
    }

    /// `pub(in crate::a)` uses nothing.
    fn visit_visibility(&mut self, _: &'ast Visibility) {}

    fn visit_attribute(&mut self, attribute: &'ast Attribute) {
        // Doc comments are no lists, so their links are left out.
        let Meta::List(list) = &attribute.meta else {
            return;
        };
        if list.path.is_ident("serde") {
            // It takes paths in quotes, as in `with = "crate::a"`.
            let unquoted = list.tokens.to_string().replace('"', " ");
            self.scan(unquoted.parse().unwrap_or_default());
        } else {
            self.scan(list.tokens.clone());
        }
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        let path = segments(&call.path);
        self.module().macro_calls.extend(path.last().cloned());
        self.scan(call.tokens.clone());
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.leading_colon.is_none() {
            self.module().mentions.push(segments(path));
        }
        visit::visit_path(self, path);
    }
}
