//! Holds every target in the repository to the rules in `rules.rs`.
//!
//! Cargo forbids circles between crates, but Rust allows them between modules. This test reads
//! the source, so it sees the names that a module writes. It does not see a method called on a
//! value whose type the module never names.

mod examples;
mod parse;
mod resolve;
mod rules;

use std::path::{Path, PathBuf};
use std::process::Command;

/// The directory of each Cargo workspace.
const WORKSPACES: [&str; 4] = [".", "fuzz", "python", "rigs/clockbound-clients"];

const CORE: &str = "crates/unisono-core/src/lib.rs";

/// The core's top modules. Each may use only those in earlier rows.
const CORE_LAYERS: &[&[&str]] = &[
    &["base"],
    &["estimator", "membership"],
    &["wire"],
    &["link", "clocks", "election"],
    &["context"],
    &["rails"],
    &["selection", "root", "telemetry", "joining", "utc"],
    &["node"],
];

/// The root file of each library, program, test, benchmark and example of a workspace.
fn targets(workspace: &Path) -> Vec<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(workspace)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    packages
        .flat_map(|package| package["targets"].as_array().unwrap())
        .map(|target| target["src_path"].as_str().unwrap().into())
        .collect()
}

#[test]
fn imports_run_one_way() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let repository = repository.canonicalize().unwrap();
    let roots = WORKSPACES.map(|workspace| targets(&repository.join(workspace)));
    let roots = roots.concat();
    assert!(roots.contains(&repository.join(CORE)), "{CORE} has moved");
    let mut report = String::new();
    for root in &roots {
        let name = root.strip_prefix(&repository).unwrap();
        let layers = (name == Path::new(CORE)).then_some(CORE_LAYERS);
        for fault in rules::faults(root, layers) {
            report += &format!("\n{}: {fault}\n", name.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}
