//! unisono beside chrony and ptp4l on rigs/closnet and rigs/testnet. Needs root, a quiet machine and the programs
//! that scripts/install-test-packages unpacks.

mod figures;
mod hosts;
mod load;
mod peer;
mod plot;
mod table;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use figures::{Case, Program, Results};
use trial::Schedule;

#[derive(Debug, Parser)]
struct Args {
    /// How often each case is run [default: 5 on rigs/closnet, each on other spines, and else 3]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    runs: Option<u8>,
    /// The time from the start until figures count [default: 15s on rigs/closnet, and else 10s]
    #[arg(long, value_parser = humantime::parse_duration)]
    settling: Option<Duration>,
    /// The time for which they count
    #[arg(long, default_value = "25s", value_parser = humantime::parse_duration)]
    measuring: Duration,
    /// Only these cases
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Case>,
    /// Only these programs
    #[arg(long, value_delimiter = ',')]
    programs: Vec<Program>,
    /// TOML for unisono's configuration, to try other settings than the defaults
    #[arg(long, default_value = "")]
    settings: String,
    /// Where the plot goes
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers.svg"))]
    plot: PathBuf,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if !args.bench {
        return ExitCode::SUCCESS;
    }
    let (cases, programs) = (or_all(&args.cases), or_all(&args.programs));
    let mut results = Results::default();
    for &case in cases {
        let (runs, settling) = if case == Case::Closnet {
            (5, 15)
        } else {
            (3, 10)
        };
        let schedule = Schedule {
            settling: args.settling.unwrap_or(Duration::from_secs(settling)),
            measuring: args.measuring,
        };
        let programs = Vec::from_iter(programs.iter().copied().filter(|it| it.runs_in(case)));
        let at_once = if case == Case::Alone { 1 } else { usize::MAX };
        for run in 0..args.runs.unwrap_or(runs).into() {
            for group in programs.chunks(at_once) {
                eprintln!("{case}, run {}: {group:?}", run + 1);
                results.add(
                    case,
                    trial::run((case, run), group, schedule, &args.settings),
                );
            }
        }
    }
    table::print_figures(&results);
    let misses = table::print_targets(&results);
    plot::draw(&results, &args.plot).unwrap();
    println!("Plot: {}\nTargets missed: {misses}", args.plot.display());
    ExitCode::from(u8::from(misses > 0))
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    match chosen {
        [] => T::value_variants(),
        some => some,
    }
}
