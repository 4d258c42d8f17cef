//! `unisono sim`

use std::fs;

use unisono_testkit::command::unisono;

#[test]
fn a_printed_scenario_gives_the_same_run_as_the_built_in_one() {
    let directory = tempfile::tempdir().unwrap();
    let sim = |args: &[&str]| unisono(directory.path(), &[&["sim"], args].concat()).succeeded();
    let figures = sim(&["datacenter", "--nodes=4", "--seed=7", "--json"]).json();
    assert_eq!(
        (&figures["nodes"], &figures["violations"]),
        (&4.into(), &0.into())
    );
    let ascending = [
        "median_error_ns",
        "p99_error_ns",
        "max_error_ns",
        "median_bound_ns",
    ];
    assert!(
        ascending
            .map(|key| figures[key].as_f64().unwrap())
            .is_sorted()
    );

    let printed = sim(&["datacenter", "--nodes=4", "--seed=7", "--print"]).stdout;
    fs::write(
        directory.path().join("mine.toml"),
        printed.replace('\n', "\r\n"),
    )
    .unwrap();
    assert_eq!(sim(&["mine.toml", "--json"]).json(), figures);
}

#[test]
fn a_senseless_scenario_or_a_missed_limit_names_its_key() {
    let directory = tempfile::tempdir().unwrap();
    let sim = |text: &str| {
        fs::write(directory.path().join("mine.toml"), text).unwrap();
        unisono(directory.path(), &["sim", "mine.toml"])
    };
    sim("fabric.load = 90").refused(&["mine.toml", "`fabric.load`"]);
    let missed = sim("nodes = 2\nlimits.median_bound_ns = 100");
    assert!(missed.code == Some(1) && missed.stderr.contains("`limits.median_bound_ns`"));
    unisono(directory.path(), &["sim", "datacentre"]).refused(&["datacentre", "datacenter"]);
}
