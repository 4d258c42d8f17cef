//! `unisono convert`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use unisono_api::config;
use unisono_api::control::request_status;
use unisono_api::state::{default_state_dirs, state_home};
use unisono_output::text::say;
use unisono_trace::attribution::Converter;
use unisono_trace::convert::{Comma, Format, Unit, convert};
use unisono_trace::history::{Clock, History};

use super::shared::{CLOCKS, Dates, one_of};
use crate::output::progress_bar;

/// A daemon that has just got the time has recorded nothing yet.
const FIRST_SPAN_TIMEOUT: Duration = Duration::from_secs(2);
const UNITS: &[(&str, Unit)] = &[
    ("ns", Unit::Ns),
    ("us", Unit::Us),
    ("ms", Unit::Ms),
    ("s", Unit::S),
];
const COMMAS: &[(&str, Comma)] = &[("decimal", Comma::Decimal), ("column", Comma::Column)];

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The timestamp at the start of a line is a number, or a date as RFC 3339, Python, glog, PyTorch or syslog write it. \
    It is replaced by the estimate, the earliest and the latest cluster time, and the timeline. \
    Lines without one are kept as they are."
)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    /// [default: that of this host's running daemon, else $XDG_STATE_HOME/unisono/NAME]
    #[arg(long, value_name = "DIR")]
    history: Vec<PathBuf>,
    /// The host whose clock gave the timestamps [default: the only one with a history]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The clock that gave the timestamps
    #[arg(long, default_value = "system", ignore_case = true, value_parser = one_of(CLOCKS))]
    clock: Clock,
    /// The boot in which it gave them, by its id [default: the only one that fits]
    #[arg(long, value_name = "ID")]
    boot: Option<String>,
    /// The unit of the numbers that are read and printed
    #[arg(long, default_value = "ns", ignore_case = true, value_parser = one_of(UNITS))]
    unit: Unit,
    /// What the comma in a timestamp such as 1772366400,25 is
    #[arg(long, ignore_case = true, value_parser = one_of(COMMAS))]
    comma: Option<Comma>,
    #[command(flatten)]
    dates: Dates,
    /// Convert this column of a table with a header, such as CSV
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// Print one JSON object, in nanoseconds
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut converter = args.converter()?;
    let format = Format {
        unit: args.unit,
        comma: args.comma,
        calendar: args.dates.calendar(),
        column: args.column.map(|name| name.trim().into()),
        json: args.json,
    };
    // On the terminal that shows the lines, those are the progress.
    let length = rustix::fs::fstat(io::stdin()).map_or(0, |it| it.st_size as u64);
    let bar = match length > 0 && !io::stdout().is_terminal() {
        true => progress_bar("converting")?,
        false => ProgressBar::hidden(),
    };
    bar.set_length(length);
    let untimed = convert(
        &mut converter,
        format,
        bar.wrap_read(io::stdin()),
        io::stdout(),
    );
    bar.finish_and_clear();
    if let Some((count, first)) = untimed? {
        say(format_args!(
            "lines without a timestamp: {count}, of which the first is line {first}"
        ));
    }
    Ok(())
}

impl Args {
    fn converter(&self) -> Result<Converter> {
        let directories = match self.history.is_empty() {
            true => (self.own_directories())
                .context("found no history of this host, so pass --history")?,
            false => self.history.clone(),
        };
        let (host, boot) = (self.host.as_deref(), self.boot.as_deref());
        Converter::open(&directories, self.clock, host, boot)
    }

    fn own_directories(&self) -> Result<Vec<PathBuf>> {
        let is_empty = |it: &PathBuf| History::find_any(it).is_ok_and(|all| all.is_empty());
        let running = request_status(&unisono_client::default_run_dir()).ok();
        if let Some(directory) = running.and_then(|status| status.state_dir) {
            let began = Instant::now();
            while is_empty(&directory) && began.elapsed() < FIRST_SPAN_TIMEOUT {
                sleep(FIRST_SPAN_TIMEOUT / 40);
            }
            History::find(&directory)?;
            return Ok(vec![directory]);
        }
        let name = self.host.clone().unwrap_or_else(config::host_name);
        let home = state_home().context("this user has no home")?;
        // A configuration may name a host without its domain.
        let short = name.split_once('.').filter(|_| !home.join(&name).exists());
        let all = default_state_dirs(&home, short.map_or(&*name, |(short, _)| short));
        let found = Vec::from_iter(all.into_iter().filter(|it| !is_empty(it)));
        ensure!(
            !found.is_empty(),
            "{} holds none",
            home.join(name).display()
        );
        Ok(found)
    }
}
