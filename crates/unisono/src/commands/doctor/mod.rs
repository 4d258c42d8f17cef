//! `unisono doctor`

mod cluster;
mod devices;
mod machine;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use unisono_api::config::{self, Config};
use unisono_core::named_enum;
use unisono_output::text::line;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The daemon's configuration, for its devices and peers
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This host's name in the configuration [default: the machine's name]
    #[arg(long, requires = "config")]
    name: Option<String>,
    #[command(flatten)]
    run_dir: super::RunDir,
    /// How long to watch the daemon's loops
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(0..=3600))]
    seconds: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

named_enum! {
    enum Level {
        Ok = "ok",
        /// It works, and could work better.
        Note = "note",
        Problem = "problem",
    }
}

#[derive(Debug, Serialize)]
struct Finding {
    topic: &'static str,
    level: Level,
    text: String,
}

/// The text of a note or a problem ends with its mend.
#[derive(Debug, Default, Serialize)]
struct Report {
    version: &'static str,
    kernel: String,
    findings: Vec<Finding>,
    loops: Vec<cluster::Loop>,
    crossed_bounds: Option<u64>,
}

impl Report {
    fn add(&mut self, topic: &'static str, level: Level, text: impl ToString) {
        self.findings.push(Finding {
            topic,
            level,
            text: line(text.to_string()),
        });
    }
}

/// A configuration, and this host's place in it.
struct Seat {
    config: Config,
    place: usize,
}

pub fn run(args: Args) -> Result<()> {
    let kernel = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION"),
        kernel,
        ..Report::default()
    };
    let seat = args.config.map(|path| {
        let config = Config::load(&path)?;
        anyhow::Ok(Seat {
            place: config.place_of(&args.name.unwrap_or_else(config::host_name))?,
            config,
        })
    });
    let seat = seat.and_then(|seat| {
        seat.inspect_err(|error| report.add("config", Level::Problem, format!("{error:#}")))
            .ok()
    });

    machine::examine_counter(&mut report);
    let has_rdma = devices::examine_rdma(seat.as_ref(), &mut report);
    machine::examine_locked_memory(has_rdma, &mut report);
    devices::examine_interfaces(seat.as_ref(), &mut report);
    seat.iter()
        .for_each(|seat| cluster::examine_addresses(seat, &mut report));
    cluster::examine_daemon(
        &args.run_dir.path(),
        seat.as_ref()
            .map(|seat| seat.config.hosts[seat.place].name.as_str()),
        Duration::from_secs(args.seconds.into()),
        &mut report,
    );

    if args.json {
        super::print_json(&report)?;
    } else {
        super::print(format_args!(
            "unisono {} on Linux {}\n",
            report.version, report.kernel
        ))?;
        for Finding { topic, level, text } in &report.findings {
            super::print(format_args!("{level:<8}{topic:<9}{text}\n"))?;
        }
    }
    let problems = report
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Problem)
        .count();
    ensure!(problems == 0, "problems found: {problems}");
    Ok(())
}
