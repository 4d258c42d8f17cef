//! `unisono convert`

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use unisono_trace::decimal;
use unisono_trace::history::{Clock, Converted, History, Map};

const LONGEST_LINE: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each line starts with a timestamp: a number, or a date such as 2026-03-01T12:00:00.25Z. \
    It is replaced by the estimate, the earliest and the latest cluster time, and the timeline."
)]
pub struct Args {
    /// A host's state directory, or a directory of them
    #[arg(long, alias = "state-dir", value_name = "DIR", required = true)]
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
        let end = (line.iter()).position(|byte| byte.is_ascii_whitespace() || *byte == b',');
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
                String::from_utf8_lossy(&stamp[..stamp.len().min(40)])
            )
        })
    }
}

impl Converter {
    fn open(args: &Args) -> Result<Self> {
        let found = args.history.iter().map(|path| History::find(path));
        let mut histories: Vec<_> = found.flatten_ok().try_collect()?;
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
        Ok(Self { clock, maps })
    }

    fn convert(&mut self, reading_ns: i64) -> Result<Converted> {
        self.look_up(reading_ns).or_else(|_| {
            for (history, map) in &mut self.maps {
                history.catch_up(self.clock, reading_ns)?;
                *map = history.map(self.clock, i64::MIN..=i64::MAX)?;
            }
            self.look_up(reading_ns)
        })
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
