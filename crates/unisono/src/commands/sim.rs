//! `unisono sim`

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use unisono_api::config;
use unisono_api::units::{duration, span};
use unisono_core::settings::Shape;
use unisono_core::time::{MILLISECOND, nanos};
use unisono_output::text::say;
use unisono_sim::scenario::BUILT_IN;
use unisono_sim::{Outcome, Scenario, Simulation, Spread};

use crate::output::{print, print_as};

const PROGRESS_STEP: i64 = 20 * MILLISECOND;
/// Where there is no terminal to draw on, progress is a line this often.
const PROGRESS_LINE: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(help = format!("A TOML file, or one of: {}", built_in_names()))]
    scenario: String,
    #[command(flatten)]
    overrides: Overrides,
    /// Print the scenario with every key, as a file to start from, and do not run it
    #[arg(long, conflicts_with = "json")]
    print: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The flags that change a scenario.
#[derive(Debug, clap::Args)]
#[group(id = "overrides")]
pub struct Overrides {
    /// The number of simulated hosts [default: the scenario's]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// The seed of the simulation's random draws [default: the scenario's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The simulated layout: auto, star, tree or mesh [default: the scenario's]
    #[arg(long)]
    layout: Option<Shape>,
    /// The simulated time [default: the scenario's]
    #[arg(long)]
    duration: Option<humantime::Duration>,
}

fn built_in_names() -> String {
    BUILT_IN.iter().map(|(name, _)| name).join(", ")
}

/// The built-in scenario or the file called `name`.
pub fn load(name: &str, overrides: &Overrides) -> Result<Scenario> {
    let mut scenario = match Scenario::built_in(name) {
        Some(scenario) => scenario,
        None => {
            let text = config::read_text(Path::new(name));
            let text = text
                .with_context(|| format!("give a scenario file or one of: {}", built_in_names()))?;
            config::parse_toml(&text).context(name.to_owned())?
        }
    };
    scenario.nodes = overrides.nodes.unwrap_or(scenario.nodes);
    scenario.seed = overrides.seed.unwrap_or(scenario.seed);
    scenario.settings.layout.shape = overrides.layout.unwrap_or(scenario.settings.layout.shape);
    scenario.duration = overrides.duration.map_or(scenario.duration, Into::into);
    scenario.validate().context(name.to_owned())?;
    Ok(scenario)
}

fn simulate(scenario: &Scenario) -> Result<Outcome> {
    let mut simulation = Simulation::new(scenario.clone())?;
    let end = nanos(scenario.duration);
    let style = ProgressStyle::with_template("simulating {wide_bar} {percent}%, {eta} left")?;
    let bar = ProgressBar::new(end as u64).with_style(style);
    let (mut time, mut last_line) = (0, Instant::now());
    while simulation.advance(time, |_, _| {}) {
        bar.set_position(time as u64);
        if !std::io::stderr().is_terminal() && last_line.elapsed() >= PROGRESS_LINE {
            last_line = Instant::now();
            say(format_args!("simulated {}%", time * 100 / end));
        }
        time += PROGRESS_STEP;
    }
    bar.finish_and_clear();
    Ok(simulation.outcome())
}

fn json(scenario: &Scenario, outcome: &Outcome) -> serde_json::Value {
    let figure = |spread: Option<Spread>, pick: fn(Spread) -> f64| {
        spread.map(|spread| (pick(spread) * 100.0).round() / 100.0)
    };
    serde_json::json!({
        "nodes": scenario.nodes,
        "seed": scenario.seed,
        "median_error_ns": figure(outcome.error, |error| error.median),
        "p99_error_ns": figure(outcome.error, |error| error.p99),
        "max_error_ns": figure(outcome.error, |error| error.max),
        "rms_error_ns": figure(outcome.error, |error| error.rms),
        "median_cpu_error_ns": figure(outcome.cpu_error, |error| error.median),
        "p99_cpu_error_ns": figure(outcome.cpu_error, |error| error.p99),
        "max_cpu_error_ns": figure(outcome.cpu_error, |error| error.max),
        "median_bound_ns": figure(outcome.bound, |bound| bound.median),
        "max_bound_ns": figure(outcome.bound, |bound| bound.max),
        "median_utc_bound_ns": figure(outcome.utc_bound, |bound| bound.median),
        "max_system_distance_ns": outcome.max_system_distance_ns,
        "violations": outcome.violations,
        "failed_reads": outcome.failed_reads,
        "alarms": outcome.alarms,
        "timelines": outcome.timelines,
        "synced_from_ns": outcome.synced_from_ns,
        "busiest_packet_rate": outcome.busiest_packet_rate.round(),
    })
}

fn table(scenario: &Scenario, outcome: &Outcome) -> String {
    let row = |label: &str, [median, p99, max, rms]: [String; 4]| {
        format!("{label:<18}{median:>10}{p99:>10}{max:>10}{rms:>10}\n")
    };
    let cells = |spread: Option<Spread>| match spread {
        Some(it) => [it.median, it.p99, it.max, it.rms].map(duration),
        None => ["-"; 4].map(String::from),
    };
    let synced = match outcome.synced_from_ns {
        Some(time) => format!("all synced from {}", span(time)),
        None => "not all synced at the end".into(),
    };
    let mut text = format!(
        "Simulated {} hosts for {:?}, layout {}, seed {}.\n\n",
        scenario.nodes, scenario.duration, scenario.settings.layout.shape, scenario.seed
    );
    text += &row("", ["median", "p99", "max", "rms"].map(String::from));
    text += &row("stamp clock error", cells(outcome.error));
    text += &row("CPU error", cells(outcome.cpu_error));
    text += &row("bound", cells(outcome.bound));
    text.extend(
        outcome
            .utc_bound
            .map(|it| row("bound to UTC", cells(Some(it)))),
    );
    text += &format!(
        "\nviolations {}, failed reads {}, alarms {}, timelines {}\n",
        outcome.violations, outcome.failed_reads, outcome.alarms, outcome.timelines
    );
    let rate = outcome.busiest_packet_rate;
    text + &format!("{synced}; the busiest host handles {rate:.0} packets a second\n")
}

pub fn run(args: Args) -> Result<()> {
    let scenario = load(&args.scenario, &args.overrides)?;
    if args.print {
        return print(toml::to_string(&scenario)?);
    }
    let outcome = simulate(&scenario)?;
    let text = table(&scenario, &outcome);
    print_as(args.json, &json(&scenario, &outcome), text)?;
    let describe =
        |(key, value, limit)| format!("{key} is {value:.1}, over `limits.{key}` = {limit}");
    let misses = outcome.misses(&scenario.limits);
    ensure!(
        misses.is_empty(),
        misses.into_iter().map(describe).join("; ")
    );
    Ok(())
}
