//! `unisono convert`

mod boots;
mod line;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use unisono_trace::decimal;
use unisono_trace::history::{self, Clock, Converted, History, Map};

use crate::control::request_status;
use crate::daemon::state_dir::default_state_dirs;
use crate::{config, messages};
use boots::Boot;
use line::{Comma, LONGEST_LINE, Lines, Stamp, Unit};

/// A daemon that has just got the time has recorded nothing yet.
const FIRST_SPAN_PATIENCE: Duration = Duration::from_secs(2);
/// A running daemon may record a step back, after which readings that were covered are in doubt.
const REREAD_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The timestamp at the start of a line is a number, or a date such as 2026-03-01T12:00:00.25Z. \
    It is replaced by the estimate, the earliest and the latest cluster time, and the timeline. \
    Lines without one are kept as they are."
)]
pub struct Args {
    /// A host's state directory, or a directory of them; may be repeated
    /// [default: that of this host's running daemon, else $XDG_STATE_HOME/unisono/NAME]
    #[arg(long, alias = "state-dir", value_name = "DIR")]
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
    #[value(alias = "realtime")]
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

/// One host's histories: one for each boot in each state directory that was given.
struct Converter {
    clock: Clock,
    maps: Vec<(History, Map)>,
    boots: Vec<Boot>,
    fresh_until: Instant,
}

pub fn run(args: Args) -> Result<()> {
    let mut converter = Converter::open(&args)?;
    let (mut input, mut out) = (Lines::new(io::stdin()), BufWriter::new(io::stdout()));
    let (mut line, mut text) = (Vec::new(), Vec::new());
    let (mut converted, mut untimed, mut first_untimed) = (0, 0, None);
    for number in 1.. {
        let place = || format!("line {number}");
        // Whoever feeds one line at a time waits for its answer.
        if !input.read(&mut line, || out.flush()).with_context(place)? {
            break;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if let Some((stamp, rest)) = line::split(line, args.unit, args.comma).with_context(place)? {
            let time = converter.convert(stamp).with_context(place)?;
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
    fn histories(&self) -> Result<Vec<History>> {
        if self.history.is_empty() {
            return self
                .own_histories()
                .context("found no history of this host, so pass --history");
        }
        let found = self.history.iter().map(|path| History::find(path));
        Ok(found.flatten_ok().try_collect()?)
    }

    fn own_histories(&self) -> Result<Vec<History>> {
        let running = request_status(&unisono_client::default_run_dir()).ok();
        if let Some(directory) = running.and_then(|status| status.state_dir) {
            let began = Instant::now();
            loop {
                match History::find(&directory) {
                    Err(history::Error::Absent(_)) if began.elapsed() < FIRST_SPAN_PATIENCE => {
                        sleep(FIRST_SPAN_PATIENCE / 40);
                    }
                    found => return Ok(found?),
                }
            }
        }
        let name = self.host.clone().unwrap_or_else(config::host_name);
        let home = config::state_home().context("this user has no home")?;
        // A configuration may name a host without its domain.
        let short = name.split_once('.').filter(|_| !home.join(&name).exists());
        let mut histories = Vec::new();
        for directory in default_state_dirs(&home, short.map_or(&*name, |(short, _)| short)) {
            match History::find(&directory) {
                Err(history::Error::Absent(_)) => {}
                found => histories.extend(found?),
            }
        }
        ensure!(
            !histories.is_empty(),
            "{} holds none",
            home.join(name).display()
        );
        Ok(histories)
    }
}

impl Converter {
    fn open(args: &Args) -> Result<Self> {
        let mut histories = args.histories()?;
        let hosts = Vec::from_iter(histories.iter().map(History::host).unique());
        let more = if hosts.len() > 8 { ", ..." } else { "" };
        let listed = hosts.iter().take(8).join(", ") + more;
        if let Some(host) = &args.host {
            histories.retain(|history| history.is_called(host));
            ensure!(
                !histories.is_empty(),
                "there is no history of {host:?}; pass --host with one of: {listed}"
            );
        }
        ensure!(
            histories.iter().map(History::host).all_equal(),
            "there are histories of several hosts; pass --host with one of: {listed}"
        );
        let clock = match args.clock {
            ClockChoice::System => Clock::System,
            ClockChoice::Monotonic => Clock::Monotonic,
        };
        let mut maps = Vec::new();
        for history in histories.into_iter().flat_map(History::by_boot) {
            let map = history.map(clock, i64::MIN..=i64::MAX)?;
            maps.push((history, map));
        }
        if let Some(given) = &args.boot {
            let listed = boots::list(&boots::of(&maps));
            maps.retain(|(history, _)| boots::is_id(history.boot(), given));
            ensure!(
                !maps.is_empty(),
                "there is no history of boot {given:?}; pass --boot with one of: {listed}"
            );
        }
        Ok(Self {
            clock,
            boots: boots::of(&maps),
            maps,
            fresh_until: Instant::now() + REREAD_AFTER,
        })
    }

    fn convert(&mut self, stamp: Stamp) -> Result<Converted> {
        if Instant::now() < self.fresh_until
            && let Ok(time) = self.look_up(stamp)
        {
            return Ok(time);
        }
        let mut reading_took = Duration::ZERO;
        for (history, map) in &mut self.maps {
            history.catch_up(self.clock, stamp.reading_ns.saturating_add(stamp.digit_ns))?;
            let began = Instant::now();
            *map = history.map(self.clock, i64::MIN..=i64::MAX)?;
            reading_took += began.elapsed();
        }
        self.boots = boots::of(&self.maps);
        self.fresh_until = Instant::now() + REREAD_AFTER.max(4 * reading_took);
        self.look_up(stamp)
    }

    fn look_up(
        &self,
        Stamp {
            reading_ns,
            digit_ns,
        }: Stamp,
    ) -> Result<Converted> {
        let (mut recorded, mut refusal) = (Vec::new(), None);
        for (history, map) in &self.maps {
            match map.convert_within(reading_ns, digit_ns) {
                Err(cause) if !cause.is_recorded() => refusal = Some((history, cause)),
                time => recorded.push((history, time)),
            }
        }
        let Some((first, _)) = recorded.first() else {
            let (history, cause) = refusal.expect("there is a history");
            let directory = history.state_dir().display();
            bail!("{directory} does not cover {reading_ns} ns: {cause}; check --unit and --clock");
        };
        let fits = |boot: &&Boot| {
            recorded.iter().any(|(it, _)| it.boot() == boot.id)
                || (self.clock == Clock::Monotonic && boot.may_have_read(reading_ns, &self.boots))
        };
        ensure!(
            self.boots.iter().filter(fits).count() < 2,
            "the clock may have read {reading_ns} ns in more than one boot; pass --boot with one of: {}",
            boots::list(self.boots.iter().filter(fits))
        );
        let (first, mut best) = (first.state_dir().display(), None::<Converted>);
        for (history, time) in recorded {
            let directory = history.state_dir().display();
            let time =
                time.with_context(|| format!("{directory} cannot convert {reading_ns} ns"))?;
            ensure!(
                best.is_none_or(|best| agree(&time, &best)),
                "{first} and {directory} both cover it, and disagree; pass --history with one of them"
            );
            best = (best.into_iter().chain([time])).min_by_key(|it| it.latest_ns - it.earliest_ns);
        }
        Ok(best.expect("a history has recorded it"))
    }
}

fn agree(one: &Converted, other: &Converted) -> bool {
    one.timeline == other.timeline
        && one.earliest_ns <= other.latest_ns
        && other.earliest_ns <= one.latest_ns
}
