//! A report's figures, from a run of the simulator.

use anyhow::Result;
use indicatif::ProgressIterator;
use unisono_core::time::{MILLISECOND, nanos};
use unisono_output::text::line;
use unisono_sim::{Scenario, Simulation};

use super::Subject;
use super::course::{Course, Reign, TimeBase};
use crate::commands::sim::{Overrides, load};
use crate::status::digest;

/// How often every host's bound is read.
const STEP: i64 = 25 * MILLISECOND;
/// The flags of reports on real clusters.
const MEASURED: [&str; 4] = ["run_dir", "history", "since", "until"];

#[derive(Debug, clap::Args)]
#[command(mut_group("overrides", |group| group.requires("sim").conflicts_with_all(MEASURED)))]
pub struct Flags {
    /// Report on a run of this scenario, as `unisono sim` takes it
    #[arg(long, value_name = "SCENARIO", conflicts_with_all = MEASURED)]
    pub sim: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn run(name: &str, flags: &Flags) -> Result<Subject> {
    let scenario = load(name, &flags.overrides)?;
    let mut simulation = Simulation::new(scenario.clone())?;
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
    let files = Vec::from_iter(Scenario::built_in(name).is_none().then(|| name.into()));
    let (name, shape) = (line(name), scenario.settings.layout.shape);
    let Scenario { duration, seed, .. } = scenario;
    Ok(Subject {
        title: "Simulation",
        origin: format!("Simulated: {name} for {duration:?}, layout {shape}, seed {seed}."),
        survey,
        course,
        notes: vec![format!("Violations of the bound: {violations}.")],
        files,
    })
}
