//! `unisono report`

mod chart;
mod course;
mod heat;
mod history;
mod page;
mod simulated;
#[cfg(test)]
mod tests;
mod tree;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use unisono_api::control::{request_status, request_survey};
use unisono_core::survey::Survey;
use unisono_output::text::line;
use unisono_output::{Inputs, Target};

use crate::messages::say;
use course::{Course, TimeBase};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    run_dir: super::RunDir,
    /// A host's state directory, or a directory of them. No daemon is asked, unless --run-dir is given too
    #[arg(long, value_name = "DIR", num_args = 1..)]
    history: Vec<PathBuf>,
    #[command(flatten)]
    period: history::Period,
    #[command(flatten)]
    simulation: simulated::Flags,
}

/// All that a report shows.
#[derive(Debug)]
struct Subject {
    title: &'static str,
    /// Where the figures come from.
    origin: String,
    /// The cluster at the end.
    survey: Survey,
    course: Course,
    /// What is missing, and why.
    notes: Vec<String>,
    /// Those that it was made from.
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let subject = match &args.simulation.sim {
        Some(scenario) => simulated::run(scenario, &args.simulation)?,
        None if args.history.is_empty() || args.run_dir.run_dir.is_some() => live(&args)?,
        None => history::read(&args.history, &args.period)?,
    };
    let page = page::render(&subject)?.into_string();
    if args.out.as_os_str() == "-" {
        return super::print(page);
    }
    let advice = super::cannot_write(&args.out, "--out");
    let target =
        Target::new(&args.out, page::REPORT, Inputs::of(&subject.files)).map_err(&advice)?;
    target.write(page).map_err(&advice)?;
    if target.is_standard_output() {
        return Ok(());
    }
    super::print(format_args!("Wrote {}.\n", line(args.out.display())))
}

fn live(args: &Args) -> Result<Subject> {
    let run_dir = args.run_dir.path();
    let (status, survey) = (request_status(&run_dir)?, request_survey(&run_dir)?);
    let (name, now) = (line(&status.name), SystemTime::now());
    let now = humantime::format_rfc3339_seconds(now);
    let (course, files, note) = if args.history.is_empty() {
        // The daemon's user may not share its history, and the rest is worth having without it.
        let own = status.state_dir.context("the daemon keeps no history");
        match own.and_then(|own| history::read(&[own], &args.period)) {
            Ok(own) => (
                own.course,
                own.files,
                Some(format!(
                    "The bound over time is that of {name} alone; --history adds other hosts."
                )),
            ),
            Err(error) => {
                let note = format!("The bound over time is left out: {error:#}.");
                say(&note);
                (Course::new(TimeBase::Utc), Vec::new(), Some(note))
            }
        }
    } else {
        let given = history::read(&args.history, &args.period)?;
        (given.course, given.files, None)
    };
    Ok(Subject {
        title: "Live cluster",
        origin: format!("Measured, and asked on {name} at {now}."),
        survey,
        course,
        notes: Vec::from_iter(note),
        files,
    })
}
