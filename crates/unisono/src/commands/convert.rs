//! `unisono convert`

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use unisono_trace::decimal;
use unisono_trace::history::{self, Clock, Converted, History, Map};

use crate::config;
use crate::control::request_status;
use crate::daemon::state_dir::default_state_dirs;

const LONGEST_LINE: u64 = 1 << 20;
/// A daemon that has just got the time has recorded nothing yet.
const FIRST_SPAN_PATIENCE: Duration = Duration::from_secs(2);
/// A running daemon may record a step back, after which readings that were covered are in doubt.
const REREAD_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each line starts with a timestamp: a number, or a date such as 2026-03-01T12:00:00.25Z. \
    It is replaced by the estimate, the earliest and the latest cluster time, and the timeline."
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
    /// The unit of the numbers that are read and printed
    #[arg(long, default_value = "ns", ignore_case = true)]
    unit: Unit,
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

/// Each is ten to this power of nanoseconds.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Unit {
    Ns = 0,
    Us = 3,
    Ms = 6,
    S = 9,
}

/// One host's histories: one for each job whose state directory was given.
struct Converter {
    clock: Clock,
    maps: Vec<(History, Map)>,
    fresh_until: Instant,
}

pub fn run(args: Args) -> Result<()> {
    let mut converter = Converter::open(&args)?;
    let (mut input, mut out) = (BufReader::new(io::stdin()), BufWriter::new(io::stdout()));
    let (mut line, mut text, mut is_first) = (Vec::new(), Vec::new(), true);
    for number in 1.. {
        // Whoever feeds one line at a time waits for its answer.
        if input.buffer().is_empty() {
            out.flush()?;
        }
        line.clear();
        let length = (input.by_ref().take(LONGEST_LINE + 1)).read_until(b'\n', &mut line)?;
        ensure!(
            length as u64 <= LONGEST_LINE,
            "line {number} is longer than the limit of 1 MiB"
        );
        if length == 0 {
            break;
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let line = line.trim_ascii();
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let end = (line.iter()).position(|byte| byte.is_ascii_whitespace() || b",;".contains(byte));
        let (stamp, rest) = line.split_at(end.unwrap_or(line.len()));
        let time = (args.parse(stamp))
            .and_then(|reading_ns| converter.convert(reading_ns))
            .with_context(|| format!("line {number}"))?;
        text.clear();
        if args.json {
            text.extend(if is_first { "{\"times\":[" } else { "," }.bytes());
            serde_json::to_writer(&mut text, &time)?;
        } else {
            let separator = rest.first().copied().unwrap_or(b' ');
            for ns in [time.estimate_ns, time.earliest_ns, time.latest_ns] {
                decimal::push(&mut text, ns, args.unit as u32);
                text.push(separator);
            }
            write!(text, "{}", time.timeline)?;
            text.extend(rest.iter().chain(b"\n"));
        }
        out.write_all(&text)?;
        is_first = false;
    }
    if args.json {
        writeln!(out, "{}]}}", if is_first { "{\"times\":[" } else { "" })?;
    }
    Ok(out.flush()?)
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
        anyhow::ensure!(
            !histories.is_empty(),
            "{} holds none",
            home.join(name).display()
        );
        Ok(histories)
    }

    fn parse(&self, stamp: &[u8]) -> Result<i64> {
        let date = || {
            let date = humantime::parse_rfc3339(&str::from_utf8(stamp).ok()?.to_uppercase());
            let since = date.ok()?.duration_since(UNIX_EPOCH).ok()?;
            since.as_nanos().try_into().ok()
        };
        let reading_ns = decimal::parse(stamp, self.unit as u32).or_else(date);
        reading_ns.with_context(|| {
            format!(
                "{:?} is no timestamp; give a number in the --unit, or a date such as 2026-03-01T12:00:00.25Z",
                String::from_utf8_lossy(stamp)
            )
        })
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
        for history in histories {
            let map = history.map(clock, i64::MIN..=i64::MAX)?;
            maps.push((history, map));
        }
        Ok(Self {
            clock,
            maps,
            fresh_until: Instant::now() + REREAD_AFTER,
        })
    }

    fn convert(&mut self, reading_ns: i64) -> Result<Converted> {
        if Instant::now() < self.fresh_until
            && let Ok(time) = self.look_up(reading_ns)
        {
            return Ok(time);
        }
        let mut reading_took = Duration::ZERO;
        for (history, map) in &mut self.maps {
            history.catch_up(self.clock, reading_ns)?;
            let began = Instant::now();
            *map = history.map(self.clock, i64::MIN..=i64::MAX)?;
            reading_took += began.elapsed();
        }
        self.fresh_until = Instant::now() + REREAD_AFTER.max(4 * reading_took);
        self.look_up(reading_ns)
    }

    fn look_up(&self, reading_ns: i64) -> Result<Converted> {
        let (mut found, mut refusal) = (None::<(&History, Converted)>, None);
        for (history, map) in &self.maps {
            match (map.convert(reading_ns), found) {
                (Err(cause), _) => refusal = Some((history, cause)),
                (Ok(time), None) => found = Some((history, time)),
                (Ok(time), Some((_, first))) if agree(&time, &first) => {}
                (Ok(_), Some((first, _))) => bail!(
                    "{} and {} both cover it, and disagree; pass --history with one of them",
                    first.state_dir().display(),
                    history.state_dir().display()
                ),
            }
        }
        found.map(|(_, time)| time).ok_or_else(|| {
            let (history, cause) = refusal.expect("there is a history");
            let directory = history.state_dir().display();
            anyhow!("{directory} does not cover {reading_ns} ns: {cause}; check --unit and --clock")
        })
    }
}

fn agree(one: &Converted, other: &Converted) -> bool {
    one.timeline == other.timeline
        && one.earliest_ns <= other.latest_ns
        && other.earliest_ns <= one.latest_ns
}
