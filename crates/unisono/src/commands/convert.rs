//! `unisono convert`

mod line;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use unisono_api::config;
use unisono_api::control::request_status;
use unisono_api::state::{default_state_dirs, state_home};
use unisono_trace::attribution::{Catalog, Converter};
use unisono_trace::decimal;
use unisono_trace::history::{self, Clock, Converted, History};

use crate::messages;
use line::{Comma, LONGEST_LINE, Lines, Unit};

/// A daemon that has just got the time has recorded nothing yet.
const FIRST_SPAN_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The timestamp at the start of a line is a number, or a date such as 2026-03-01T12:00:00.25Z. \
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
    #[arg(long, default_value = "system", ignore_case = true)]
    clock: ClockChoice,
    /// The boot in which it gave them, by its id [default: the only one that fits]
    #[arg(long, value_name = "ID")]
    boot: Option<String>,
    /// The unit of the numbers that are read and printed
    #[arg(long, default_value = "ns", ignore_case = true)]
    unit: Unit,
    /// What the comma in a timestamp such as 1772366400,25 is
    #[arg(long, ignore_case = true)]
    comma: Option<Comma>,
    /// Print one JSON object, in nanoseconds
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum ClockChoice {
    System,
    Monotonic,
}

/// An entry of the JSON output.
#[derive(serde::Serialize)]
struct Entry {
    line: u64,
    #[serde(flatten)]
    time: Converted,
}

pub fn run(args: Args) -> Result<()> {
    let mut converter = args.converter()?;
    let (mut input, mut out) = (Lines::new(io::stdin()), BufWriter::new(io::stdout()));
    let (mut line, mut text) = (Vec::new(), Vec::new());
    let (mut converted, mut untimed, mut first_untimed) = (0, 0, None);
    let mut first_small = None;
    for number in 1.. {
        let place = || format!("line {number}");
        // Whoever feeds one line at a time waits for its answer.
        if !input.read(&mut line, || out.flush()).with_context(place)? {
            break;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let split = line::split(line, args.unit, args.comma).with_context(place)?;
        if let Some((stamp, rest)) = split.filter(|(it, _)| !converter.is_no_date(it.reading_ns)) {
            let time = (converter.convert(stamp.reading_ns, stamp.digit_ns)).with_context(place)?;
            if args.json {
                text.extend(if converted == 0 { "{\"times\":[" } else { "," }.bytes());
                serde_json::to_writer(&mut text, &Entry { line: number, time })?;
            } else {
                push_line(&mut text, &time, rest, args.unit)?;
            }
            converted += 1;
        } else {
            if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
                first_untimed.get_or_insert_with(|| (number, line::no_timestamp(line)));
                first_small = first_small.or(split.map(|(stamp, _)| (number, stamp)));
                untimed += 1;
            }
            if !args.json {
                text.extend(line.iter().chain(b"\n"));
            }
        }
        // An input in which no timestamp is found gives an error, and no copy of itself.
        if converted > 0 || untimed == 0 || text.len() > LONGEST_LINE {
            out.write_all(&text)?;
            text.clear();
        }
    }
    // If all numbers are that small, the flags are wrong.
    if let Some((number, stamp)) = first_small.filter(|_| converted == 0) {
        (converter.convert(stamp.reading_ns, stamp.digit_ns))
            .with_context(|| format!("line {number}"))?;
    }
    if let Some((number, refusal)) = first_untimed {
        ensure!(converted > 0, "line {number}: {refusal}");
        messages::say(format_args!(
            "lines without a timestamp: {untimed}, of which the first is line {number}"
        ));
    }
    if args.json {
        writeln!(
            out,
            "{}]}}",
            if converted == 0 { "{\"times\":[" } else { "" }
        )?;
    }
    Ok(out.flush()?)
}

fn push_line(text: &mut Vec<u8>, time: &Converted, rest: &[u8], unit: Unit) -> io::Result<()> {
    let separator = rest.first().copied().unwrap_or(b' ');
    for ns in [time.estimate_ns, time.earliest_ns, time.latest_ns] {
        decimal::push(text, ns, unit as u32);
        text.push(separator);
    }
    write!(text, "{}", time.timeline)?;
    text.extend(rest.iter().chain(b"\n"));
    Ok(())
}

impl Args {
    fn converter(&self) -> Result<Converter> {
        let directories = match self.history.is_empty() {
            true => (self.own_directories())
                .context("found no history of this host, so pass --history")?,
            false => self.history.clone(),
        };
        let clock = match self.clock {
            ClockChoice::System => Clock::System,
            ClockChoice::Monotonic => Clock::Monotonic,
        };
        let (host, boot) = (self.host.as_deref(), self.boot.as_deref());
        Ok(Catalog::open(&directories)?.converter(clock, host, boot)?)
    }

    fn own_directories(&self) -> Result<Vec<PathBuf>> {
        let is_empty = |it: &PathBuf| matches!(History::find(it), Err(history::Error::Absent(_)));
        let running = request_status(&unisono_client::default_run_dir()).ok();
        if let Some(directory) = running.and_then(|status| status.state_dir) {
            let began = Instant::now();
            while is_empty(&directory) && began.elapsed() < FIRST_SPAN_PATIENCE {
                sleep(FIRST_SPAN_PATIENCE / 40);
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
