//! Scenario files, the built-in ones, and what the layouts give.

use unisono_core::time::SECOND;
use unisono_sim::scenario::BUILT_IN;
use unisono_sim::{Outcome, Scenario, Simulation};

fn run(text: &str) -> Outcome {
    let outcome = Simulation::new(Scenario::parse(text).unwrap())
        .unwrap()
        .run();
    assert_eq!(outcome.violations, 0);
    outcome
}

#[test]
fn built_in_scenarios_keep_their_limits_on_a_few_hosts() {
    for (name, _) in BUILT_IN {
        let mut scenario = Scenario::built_in(name).unwrap();
        scenario.nodes = 4;
        let outcome = Simulation::new(scenario.clone()).unwrap().run();
        assert_eq!(
            (
                outcome.misses(&scenario.limits),
                outcome.failed_reads,
                outcome.alarms
            ),
            (vec![], 0, 0),
            "{name}"
        );
    }
}

#[test]
fn a_scenario_that_makes_no_sense_names_the_key() {
    for (text, key) in [
        ("nodes = 1", "`nodes`"),
        ("nodes = -3", "nodes"),
        ("version = 2", "`version`"),
        ("warm_up = '13s'", "`warm_up`"),
        ("duration = 'soon'", "duration"),
        ("fabric.lod = 0.5", "`lod`"),
        ("fabric.load = 90", "`fabric.load`"),
        ("fabric.delay_ns = nan", "`fabric.delay_ns`"),
        ("stamps.counter_bits = 16", "`stamps.counter_bits`"),
        ("stamps.kind = 'magic'", "kind"),
        ("settings.probes.rate = 0", "`settings.probes.rate`"),
        (
            "faults = [{ kind = 'crash', hosts = [100], at = '1s' }]",
            "`faults[0].hosts`",
        ),
        (
            "faults = [{ kind = 'loss', hosts = [1], at = '1s' }]",
            "`faults[0].amount`",
        ),
        (
            "faults = [{ kind = 'spine_down', at = '1s' }]",
            "`faults[0].spine` is missing",
        ),
        (
            "faults = [{ kind = 'spine_down', spine = 8, at = '1s' }]",
            "from 0 to 7",
        ),
        (
            "faults = [{ kind = 'rehash', spine = 1, at = '1s' }]",
            "left out of a rehash",
        ),
        (
            "nodes = 8\nfaults = [{ kind = 'rehash', at = '1s' }]",
            "`fabric.rack_size`",
        ),
    ] {
        let error = Scenario::parse(text)
            .map_err(|error| error.to_string())
            .and_then(|scenario| scenario.validate().map_err(|error| error.to_string()))
            .unwrap_err();
        assert!(error.contains(key), "{text}: {error}");
    }
}

#[test]
fn bounds_add_up_along_a_chain() {
    let widest = |nodes: usize| {
        let text = format!(
            "nodes = {nodes}\nduration = '6s'\nstamps.kind = 'kernel'\nsettings.layout = {{ shape = 'tree', degree = 1 }}\n\
             settings.probes = {{ kernel_rate = 480, kernel_burst = 8 }}"
        );
        run(&text).bound.unwrap().max
    };
    // No hop can be known to better than its 2 µs of delay.
    assert!((2000.0..3000.0).contains(&widest(2)));
    assert!((10_000.0..15_000.0).contains(&widest(6)));
}

#[test]
fn nobody_serves_time_before_the_root_does() {
    let outcome = run("nodes = 2\nfaults = [{ kind = 'crash', hosts = [0], at = '0s' }]");
    assert_eq!((outcome.timelines, outcome.bound), (0, None));
}

#[test]
fn a_mesh_cuts_independent_asymmetry_and_leaves_the_bound_alone() {
    let with_shape = |shape: &str| {
        run(&format!(
            "nodes = 40\nduration = '8s'\nwarm_up = '7s'\nstamps.kind = 'kernel'\nfabric.pair_asymmetry_ns = 400\n\
             settings = {{ layout.shape = '{shape}', probes.rate = 200 }}"
        ))
    };
    let (tree, mesh) = (with_shape("tree"), with_shape("mesh"));
    assert!(
        mesh.error.unwrap().rms < 0.6 * tree.error.unwrap().rms,
        "{mesh:?} {tree:?}"
    );
    assert!((mesh.bound.unwrap().median / tree.bound.unwrap().median - 1.0).abs() < 0.05);
}

#[test]
fn the_default_kernel_pace_yields_to_a_short_epoch() {
    for (settings, rate) in [("", 500.0), (", kernel_rate = 200", 200.0)] {
        let outcome = run(&format!(
            "nodes = 2\nstamps.kind = 'kernel'\nsettings.probes = {{ backup_rate = 400{settings} }}\n\
             settings.estimator = {{ epoch = '20ms', longest_window = '2s' }}"
        ));
        let each_way = outcome.busiest_packet_rate / 2.0;
        assert!(
            (each_way / rate - 1.0).abs() < 0.1,
            "{settings}: {each_way}"
        );
    }
}

#[test]
fn kernel_stamps_have_their_own_pace() {
    for (stamps, settings, rate) in [
        ("hardware", "", 1000.0),
        ("kernel", "", 260.0),
        ("kernel", "rate = 700", 260.0),
        ("hardware", "kernel_rate = 900", 1000.0),
        ("kernel", "kernel_rate = 900, kernel_burst = 3", 900.0),
    ] {
        let outcome = run(&format!(
            "nodes = 2\nstamps.kind = '{stamps}'\nsettings.probes = {{ {settings} }}"
        ));
        let each_way = outcome.busiest_packet_rate / 2.0;
        assert!(
            (each_way / rate - 1.0).abs() < 0.1,
            "{settings}: {each_way}"
        );
    }
}

#[test]
fn rack_labels_narrow_the_bound() {
    let widest = |labels: bool| {
        let text = format!(
            "nodes = 40\nduration = '5s'\nsettings = {{ layout.shape = 'tree', probes.rate = 100 }}\n\
             fabric = {{ rack_size = 10, spine_ns = 10000, label_racks = {labels} }}"
        );
        run(&text).bound.unwrap().max
    };
    assert!(widest(true) < 0.8 * widest(false));
}

#[test]
fn a_steady_link_lowers_its_default_kernel_rate_until_something_goes_wrong() {
    let trouble = "[{ kind = 'delay', hosts = [1], at = '20s', lasts = '3s', amount = 1e6 }]";
    for (settings, rates) in [("", [260, 150, 260, 150]), ("kernel_rate = 300", [300; 4])] {
        let text = format!(
            "nodes = 2\nduration = '50s'\nstamps.kind = 'kernel'\nfaults = {trouble}\nsettings.probes = {{ {settings} }}"
        );
        let mut simulation = Simulation::new(Scenario::parse(&text).unwrap()).unwrap();
        for (from, rate) in [2, 12, 21, 45].into_iter().zip(rates) {
            simulation.advance(from * SECOND, |_, _| {});
            simulation.take_passages();
            simulation.advance((from + 4) * SECOND, |_, _| {});
            let each_way = simulation.take_passages().len() / 8;
            assert!(each_way.abs_diff(rate) < rate / 10, "{from} s: {each_way}");
        }
    }
}
