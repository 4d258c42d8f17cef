//! A report's figures, from a run of the simulator.

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use unisono_core::layout::Shape;
use unisono_core::time::{MILLISECOND, nanos};
use unisono_sim::scenario::BUILT_IN;
use unisono_sim::{Scenario, Simulation};

use super::course::{Course, Reign, TimeBase};
use super::{Subject, digest};

/// How often every host's bound is read.
const STEP: i64 = 25 * MILLISECOND;

#[derive(Debug, clap::Args)]
#[group(id = "simulation", requires = "sim", conflicts_with_all = ["run_dir", "history", "since", "until"])]
pub struct Flags {
    /// Report on a run of this scenario, as `unisono sim` takes it
    #[arg(long, value_name = "SCENARIO")]
    pub sim: Option<String>,
    /// The number of simulated hosts [default: the scenario's]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// The seed of the simulation [default: the scenario's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The simulated layout: auto, star, tree or mesh [default: the scenario's]
    #[arg(long)]
    layout: Option<Shape>,
    /// The simulated time [default: the scenario's]
    #[arg(long)]
    duration: Option<humantime::Duration>,
}

fn load(name: &str, flags: &Flags) -> Result<Scenario> {
    let mut scenario = match Scenario::built_in(name) {
        Some(scenario) => scenario,
        None => {
            let names = Vec::from_iter(BUILT_IN.iter().map(|(name, _)| *name)).join(", ");
            let text = crate::config::read_text(Path::new(name))
                .with_context(|| format!("give a scenario file or one of: {names}"))?;
            Scenario::parse(&text).context(name.to_owned())?
        }
    };
    scenario.nodes = flags.nodes.unwrap_or(scenario.nodes);
    scenario.seed = flags.seed.unwrap_or(scenario.seed);
    scenario.settings.layout.shape = flags.layout.unwrap_or(scenario.settings.layout.shape);
    scenario.duration = flags.duration.map_or(scenario.duration, Into::into);
    Ok(scenario)
}

pub fn run(name: &str, flags: &Flags) -> Result<Subject> {
    let scenario = load(name, flags)?;
    let mut simulation = Simulation::new(scenario.clone()).context(name.to_owned())?;
    let mut course = Course::new(TimeBase::Start);
    for step in (0..(nanos(scenario.duration) / STEP) as usize).progress() {
        let now = step as i64 * STEP;
        simulation.advance(now, |_, _| {});
        for host in simulation.host_rows() {
            let Some(bound_ns) = digest::bound(&host) else {
                continue;
            };
            if let (Some(timeline), Some(term), Some(root)) = (host.timeline, host.term, host.root)
            {
                course.see(
                    Reign {
                        timeline,
                        term,
                        root,
                    },
                    now,
                );
            }
            let track = course.tracks.entry(host.name).or_default();
            track.push(now..=now + STEP - 1, bound_ns);
        }
    }
    let violations = simulation.run().violations;
    // Only the delays need a root that has gathered them. Each host can be asked for itself.
    let mut survey = simulation.survey().unwrap_or_default();
    (survey.hosts, survey.complete) = (simulation.host_rows(), true);
    let (name, shape) = (digest::printable(name), scenario.settings.layout.shape);
    let Scenario { duration, seed, .. } = scenario;
    Ok(Subject {
        title: "Simulation",
        origin: format!("Simulated: {name} for {duration:?}, layout {shape}, seed {seed}."),
        survey,
        course,
        notes: vec![format!("Violations of the bound: {violations}.")],
    })
}
