//! What several commands take or set up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use unisono_output::{Inputs, Target, cannot_write};
use unisono_report::html;
use unisono_trace::convert::{Calendar, TimeZone};
use unisono_trace::history::Clock;

use crate::output::print;

/// The system clock comes first.
pub const CLOCKS: &[(&str, Clock)] = &[
    ("system", Clock::System),
    ("monotonic", Clock::Monotonic),
    ("raw", Clock::Raw),
    ("boottime", Clock::Boottime),
];

#[derive(Debug, clap::Args)]
pub struct RunDir {
    /// The directory of the page and the control socket
    /// [default: $UNISONO_RUN_DIR, else /run/unisono if it exists, else /dev/shm/unisono-UID]
    #[arg(long, value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
}

impl RunDir {
    pub fn path(&self) -> PathBuf {
        self.run_dir
            .clone()
            .unwrap_or_else(unisono_client::default_run_dir)
    }
}

/// A flag that is set when one of `signals` comes.
pub fn flag_on(signals: &[i32]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// A parser for one of `choices`, in any case.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(move |given| {
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&given));
        found.map(|&(_, value)| value).ok_or("no such value")
    })
}

#[derive(Debug, clap::Args)]
pub struct Dates {
    /// The zone of dates that state none, such as UTC or Europe/Berlin [default: UTC, if no other fits the history]
    #[arg(long, value_parser = parse_zone)]
    zone: Option<TimeZone>,
    /// The year of dates that state none [default: the only one that fits]
    #[arg(long, value_parser = clap::value_parser!(i16).range(1970..=2115))]
    year: Option<i16>,
}

impl Dates {
    pub fn calendar(self) -> Calendar {
        Calendar::new(self.zone, self.year)
    }
}

fn parse_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name.trim())
        .map_err(|_| "give a zone's IANA name, such as Europe/Berlin, and install tzdata")
}

/// Writes an HTML page where `flag` says. Returns whether that is standard output.
pub fn write_page(
    page: String,
    (path, flag): (&Path, &'static str),
    inputs: Inputs,
) -> Result<bool> {
    if path.as_os_str() == "-" {
        return print(page).map(|()| true);
    }
    let advice = cannot_write(path, flag);
    let target = Target::new(path, html::REPORT, inputs).map_err(&advice)?;
    target.write(page).map_err(&advice)?;
    Ok(target.is_standard_output())
}
