//! A report's figures, from a run of the simulator.

use anyhow::Result;
use indicatif::ProgressIterator;
use unisono_core::time::{MILLISECOND, nanos};
use unisono_output::text::line;
use unisono_sim::{Scenario, Simulation};

use super::page::Subject;
use super::series::{RootTerm, TimeBase, TimeSeries};
use crate::digest;

/// How often every host's bound is read.
const STEP: i64 = 25 * MILLISECOND;

/// Runs `scenario`. `name` is its built-in name or its file.
pub fn from_simulation(name: &str, scenario: Scenario) -> Result<Subject> {
    let mut simulation = Simulation::new(scenario.clone())?;
    let mut series = TimeSeries::new(TimeBase::Start);
    for step in (0..(nanos(scenario.duration) / STEP) as usize).progress() {
        let now = step as i64 * STEP;
        simulation.advance(now, |_, _| {});
        for host in simulation.host_rows() {
            let Some(bound_ns) = digest::bound(&host) else {
                continue;
            };
            if let (Some(timeline), Some(term), Some(root)) = (host.timeline, host.term, host.root)
            {
                let root_term = RootTerm {
                    timeline,
                    term,
                    root,
                };
                series.see(root_term, now);
            }
            let track = series.tracks.entry(host.name).or_default();
            track.push(now..=now + STEP - 1, bound_ns);
        }
    }
    let violations = simulation.run().violations;
    // Only the delays need a root that has gathered them. Each host can be asked for itself.
    let mut telemetry = simulation.telemetry().unwrap_or_default();
    (telemetry.hosts, telemetry.complete) = (simulation.host_rows(), true);
    let files = Vec::from_iter(Scenario::built_in(name).is_none().then(|| name.into()));
    let (name, shape) = (line(name), scenario.settings.layout.shape);
    let Scenario { duration, seed, .. } = scenario;
    Ok(Subject {
        title: "Simulation",
        origin: format!("Simulated: {name} for {duration:?}, layout {shape}, seed {seed}."),
        telemetry,
        series,
        slow_links: None,
        notes: vec![format!("Violations of the bound: {violations}.")],
        files,
    })
}
