//! `unisono delays`

use std::collections::HashSet;

use anyhow::{Result, bail};
use unisono_api::units::duration;
use unisono_core::survey::{LinkRow, Standing, Survey};

use crate::messages::say;
use crate::status::tables::{self, DELAY_HEADINGS};

const CSV_HEADINGS: &str =
    "from,to,min_ns,p50_ns,p99_ns,max_ns,bound_ns,loss,count,age_ns,path_change_age_ns\n";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print comma-separated values
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(args: Args) -> Result<()> {
    let survey = unisono_api::control::request_survey(&args.run_dir.path())?;
    if args.json {
        super::print_json(&survey)?;
    } else if args.csv {
        super::print(CSV_HEADINGS.to_owned() + &String::from_iter(survey.links.iter().map(csv)))?;
    } else {
        super::print(table(&survey) + &path_changes(&survey))?;
    }
    if let Some(shortfall) = tables::shortfall(&survey) {
        bail!(shortfall);
    }
    let unheard = [Standing::Silent, Standing::Unknown].into_iter();
    for hosts in unheard.filter_map(|standing| tables::those(&survey, standing)) {
        say(format_args!(
            "links may be missing, since some hosts are {hosts}"
        ));
    }
    Ok(())
}

fn table(survey: &Survey) -> String {
    let row = |link: &LinkRow| {
        let names = [link.from.clone(), link.to.clone()];
        Vec::from_iter(names.into_iter().chain(tables::delay_cells(&link.delay)))
    };
    let headings = [&["from", "to"][..], &DELAY_HEADINGS].concat();
    tables::table(&headings, 2, survey.links.iter().map(row))
}

fn path_changes(survey: &Survey) -> String {
    let mut told = HashSet::new();
    let mut lines = String::new();
    for LinkRow {
        from, to, delay, ..
    } in &survey.links
    {
        if let Some(change) = delay.path_change
            && told.insert((from.min(to), from.max(to)))
        {
            let [before, after, age] =
                [change.from_ns, change.to_ns, change.age_ns].map(|nanos| duration(nanos as f64));
            lines += &format!(
                "the path between {from} and {to} changed {age} ago: its shortest round trip went from {before} to {after}\n"
            );
        }
    }
    lines
}

/// Names are always quoted and figures never, so a host called 007 can be told from a number.
/// No name holds a quote or begins a formula: the configuration allows neither.
fn csv(link: &LinkRow) -> String {
    fn cell(figure: Option<impl ToString>) -> String {
        figure.map(|figure| figure.to_string()).unwrap_or_default()
    }
    let delay = &link.delay;
    let cells = [
        format!("\"{}\"", link.from),
        format!("\"{}\"", link.to),
        cell(delay.min_ns),
        cell(delay.p50_ns),
        cell(delay.p99_ns),
        cell(delay.max_ns),
        cell(delay.bound_ns),
        cell(delay.loss),
        delay.count.to_string(),
        delay.age_ns.to_string(),
        cell(delay.path_change.map(|change| change.age_ns)),
    ];
    cells.join(",") + "\n"
}
