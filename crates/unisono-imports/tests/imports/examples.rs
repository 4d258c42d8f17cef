//! Small crates that show what the rules catch, and what they let pass.

use crate::rules;

/// The faults of a crate whose files are given by name, without `.rs`.
fn faults(files: &[(&str, &str)], layers: Option<&[&[&str]]>) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name).with_extension("rs");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    rules::faults(&directory.path().join("lib.rs"), layers)
}

/// The faults of a crate in which `a` uses `b`, and `b` holds `text`.
fn with_b(text: &str) -> Vec<String> {
    let lib = "#[macro_use] mod a; mod b; pub use a::A as Renamed; pub use a::*;";
    let a = "pub struct A(crate::b::B); macro_rules! shout { () => {} } make! { pub enum Made {} }";
    let b = format!("pub struct B; {text}");
    faults(&[("lib", lib), ("a", a), ("b", &b)], None)
}

#[test]
fn every_way_to_name_an_item_closes_a_circle() {
    for (text, name) in [
        ("use crate::a::A;", "A"),
        ("use crate::{a::{self as other}}; fn f(_: other::A) {}", "A"),
        ("use crate::Renamed;", "A"),
        ("use crate::A;", "A"),
        ("use crate::Made;", "Made"),
        ("use crate::a::*;", "*"),
        ("use super::*; fn f(_: Renamed) {}", "A"),
        ("pub use crate::a::A;", "A"),
        ("fn f() { use crate::a::A; }", "A"),
        ("fn f() { super::a::A::new(); }", "A"),
        ("fn f(_: Vec<self::super::a::A>) {}", "A"),
        ("fn f() { assert!(matches!(0, crate::a::A(_))); }", "A"),
        ("macro_rules! m { () => { $crate::a::A } }", "A"),
        ("fn f() { shout!(); }", "shout"),
        ("struct S(#[serde(with = \"crate::a\")] u8);", "*"),
        ("mod inline { use crate::a::A; }", "A"),
        ("#[cfg(test)] mod tests { use crate::a::A; }", "A"),
    ] {
        let circle = "a circle of files\n  crate::a uses crate::b: B\n  crate::b uses crate::a";
        assert_eq!(with_b(text), [format!("{circle}: {name}")], "{text}");
    }
}

#[test]
fn what_only_looks_like_a_use_passes() {
    for text in [
        "/// See [`crate::a::A`].\nfn f() {}",
        "use super::*; struct A; fn f(_: A) {}",
        "use super::*; use std::fmt::Error as A; fn f(_: A) {}",
        "use super::*; fn f() { dbg!(S { A: s.A }); }",
        "fn f() { let a = \"crate::a::A\"; dbg!(a); }",
    ] {
        assert_eq!(with_b(text), [""; 0], "{text}");
    }
}

#[test]
fn a_long_circle_is_shown_whole() {
    let files = [
        ("lib", "mod a; mod b; #[path = \"far/away.rs\"] mod c;"),
        ("a", "pub fn a() { crate::b::b() }"),
        ("b/mod", "pub fn b() { crate::c::c() }"),
        ("far/away", "pub fn c() { crate::a::a() }"),
    ];
    let circle = "a circle of files
  crate::a uses crate::b: b
  crate::b uses crate::c: c
  crate::c uses crate::a: a";
    assert_eq!(faults(&files, None), [circle]);
}

#[test]
fn a_parent_may_reexport_a_child_that_uses_it_but_not_use_that_child() {
    let with_parent = |text: &str| {
        let lib = format!("mod child; pub use child::Child; pub struct Parent; {text}");
        let child = "pub struct Child(super::Parent);";
        faults(&[("lib", &lib), ("child", child)], None)
    };
    assert_eq!(with_parent(""), [""; 0]);
    let circle = "a circle of files
  crate uses crate::child: Child
  crate::child uses crate: Parent";
    assert_eq!(with_parent("fn f(_: Child) {}"), [circle]);
}

#[test]
fn only_a_test_module_may_use_the_parent_that_uses_it() {
    let with_attribute = |attribute: &str| {
        let lib = format!("{attribute} mod fake; struct Real(fake::Fake);");
        let fake = "use super::*; pub struct Fake(Box<Real>);";
        faults(&[("lib", &lib), ("fake", fake)], None).len()
    };
    assert_eq!(with_attribute("#[cfg(test)]"), 0);
    assert_eq!(with_attribute("#[cfg(all(test, loom))]"), 0);
    assert_eq!(with_attribute("#[cfg(not(test))]"), 1);
}

#[test]
fn siblings_count_with_their_descendants() {
    let files = [
        ("lib", "mod top { mod a; mod b; }"),
        ("top/a", "pub mod w; mod x;"),
        ("top/a/w", "pub struct W;"),
        ("top/a/x", "use crate::top::b::y::Y;"),
        ("top/b", "pub mod y; mod z;"),
        ("top/b/y", "pub struct Y;"),
        ("top/b/z", "use crate::top::a::w::W;"),
    ];
    let circle = "a circle of siblings
  crate::top::a uses crate::top::b: Y
  crate::top::b uses crate::top::a: W";
    assert_eq!(faults(&files, None), [circle]);
}

#[test]
fn only_a_trait_may_be_implemented_away_from_the_type() {
    let with_child = |text| faults(&[("lib", "mod a; struct S;"), ("a", text)], None);
    assert_eq!(with_child("impl Copy for super::S {}"), [""; 0]);
    let fault = "crate::a has an impl of crate::S";
    assert_eq!(with_child("use super::S; impl S {}"), [fault]);
}

#[test]
fn a_layer_uses_only_earlier_ones() {
    let lib = "mod a { pub struct A; } mod b { mod deep { use crate::a::A; } }";
    let with_layers = |layers| faults(&[("lib", lib)], Some(layers));
    assert_eq!(with_layers(&[&["a"], &["b"]]), [""; 0]);
    let fault = "a use of a layer that is not earlier\n  crate::b uses crate::a: A";
    assert_eq!(with_layers(&[&["b"], &["a"]]), [fault]);
    assert_eq!(with_layers(&[&["a", "b"]]), [fault]);
    assert_eq!(with_layers(&[&["a"]]), ["crate::b is in no layer"]);
}
