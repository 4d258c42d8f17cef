//! Probes from a CSV file, as steps. A step holds one slice, the time from one fit to the next.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator, Trim};
use unisono_core::estimator::READING_LIMIT;
use unisono_core::settings::Settings;
use unisono_daemon::record::format::{Direction, Probe, Step};

const COLUMNS: [&str; 3] = ["direction", "tx_ns", "rx_ns"];
/// A slice with more probes than this is fitted in parts, to limit the estimator's memory.
const LARGEST_STEP: usize = 1 << 20;
/// The rows are sorted in memory, where each takes 24 bytes. This is about 30 million rows.
const LARGEST_FILE: u64 = 1 << 30;
const TOO_LARGE: &str = "the CSV is larger than the limit of 1 GiB; split it by time";

/// Calls `take` with every step, in the order of A's clock. `size` is 0 for a pipe.
pub fn read(
    input: impl Read,
    size: u64,
    settings: &Settings,
    mut take: impl FnMut(Step),
) -> Result<()> {
    ensure!(size <= LARGEST_FILE, TOO_LARGE);
    let mut input = input.take(LARGEST_FILE + 1);
    let probes = parse(&mut input, 2 * settings.probes.kernel_slack_ns);
    // This comes first, since the limit may have cut a row in two.
    ensure!(input.limit() > 0, TOO_LARGE);
    let mut probes = probes?;
    probes.sort_unstable_by_key(|&Probe(direction, here, there, _)| (here, there, direction));

    let slice = settings.estimator.slice();
    let slices = probes.chunk_by(|one, next| one.1.div_euclid(slice) == next.1.div_euclid(slice));
    for (number, part) in (0..).zip(slices.flat_map(|slice| slice.chunks(LARGEST_STEP))) {
        take(Step {
            edge: 0,
            number,
            peer: "b".into(),
            transport: None,
            stamps: None,
            elapsed_ns: part[part.len() - 1].1.abs_diff(probes[0].1),
            probes: part.to_vec(),
            fit: None,
        });
    }
    Ok(())
}

fn parse(input: impl Read, slack: u32) -> Result<Vec<Probe>> {
    // With every row ending in a line feed, the reader's position tells the row's line.
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .comment(Some(b'#'))
        .terminator(Terminator::Any(b'\n'))
        .trim(Trim::All)
        .from_reader(input.chain(&b"\n"[..]));
    let (mut record, mut columns) = (ByteRecord::new(), None);
    let (mut probes, mut seen) = (Vec::new(), [false; 2]);
    while reader.read_byte_record(&mut record)? {
        if record.iter().all(<[u8]>::is_empty) || record[0].starts_with(b"#") {
            continue;
        }
        let line = || format!("line {}", reader.position().line() - 1);
        match &columns {
            None => columns = Some(Columns::find(&record).with_context(line)?),
            Some(columns) => {
                let probe = columns.probe(&record, slack).with_context(line)?;
                seen[probe.0 as usize] = true;
                probes.push(probe);
            }
        }
    }
    match seen {
        [true, true] => Ok(probes),
        [false, false] => {
            bail!("there are no probes; pass a record, or a CSV with rows of direction,tx_ns,rx_ns")
        }
        [has_ab, _] => bail!(
            "no row has the direction {}; a fit needs probes both ways",
            if has_ab { "ba" } else { "ab" }
        ),
    }
}

struct Columns {
    places: [usize; 3],
    count: usize,
}

impl Columns {
    fn find(header: &ByteRecord) -> Result<Self> {
        let text = str::from_utf8(header.as_slice());
        ensure!(
            !text.is_ok_and(|text| text.contains('\r')),
            "lines end in a bare CR; save the file with LF or CRLF"
        );
        let mut places = [0; 3];
        for (place, name) in places.iter_mut().zip(COLUMNS) {
            let mut found = (0..header.len())
                .filter(|&place| unquoted(&header[place]).eq_ignore_ascii_case(name.as_bytes()));
            *place = found.next().with_context(|| match text {
                Ok(text) if !text.contains('\0') => format!("no column is called {name}; begin with the header direction,tx_ns,rx_ns, separated by commas, and put # before any title"),
                _ => "it is not UTF-8 text; unpack the file, or save it as UTF-8".into(),
            })?;
            ensure!(
                found.next().is_none(),
                "two columns are called {name}; rename one"
            );
        }
        Ok(Self {
            places,
            count: header.len(),
        })
    }

    fn probe(&self, record: &ByteRecord, slack: u32) -> Result<Probe> {
        ensure!(
            record.iter().skip(self.count).all(<[u8]>::is_empty),
            "the row has more fields than the header; write numbers without separators"
        );
        let [direction, tx, rx] = self
            .places
            .map(|place| unquoted(record.get(place).unwrap_or_default()));
        let (tx, rx) = (stamp("tx_ns", tx)?, stamp("rx_ns", rx)?);
        if direction.eq_ignore_ascii_case(b"ab") {
            return Ok(Probe(Direction::Ab, tx, rx, slack));
        }
        ensure!(
            direction.eq_ignore_ascii_case(b"ba"),
            "direction is {:?}; write ab or ba",
            String::from_utf8_lossy(direction)
        );
        Ok(Probe(Direction::Ba, rx, tx, slack))
    }
}

/// Quotes that follow a space are still in the field.
fn unquoted(field: &[u8]) -> &[u8] {
    match field {
        [b'"', inner @ .., b'"'] => inner,
        _ => field,
    }
}

fn stamp(column: &str, field: &[u8]) -> Result<i64> {
    let text = String::from_utf8_lossy(field);
    let Ok(stamp) = text.trim().parse::<i128>() else {
        bail!("{column} is {text:?}; write whole nanoseconds, in digits only");
    };
    ensure!(
        stamp.unsigned_abs() < READING_LIMIT as u128,
        "{column} is {stamp}, past the limit of 2^61; subtract one constant from all of that clock's stamps"
    );
    Ok(stamp as i64)
}
