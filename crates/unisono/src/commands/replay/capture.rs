//! Probes from a CSV file, as steps of one slice each.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator, Trim};
use unisono_core::estimator::READING_LIMIT;
use unisono_core::settings::Settings;
use unisono_daemon::record::format::{Direction, Probe, Step};

use super::sort::{Row, Sorter};

const COLUMNS: [&str; 3] = ["direction", "tx_ns", "rx_ns"];
/// A slice with more probes than this is fitted in parts, to limit memory.
const LARGEST_STEP: usize = 1 << 20;

/// Calls `take` with every step, in the order of A's clock.
pub fn read(input: impl Read, settings: &Settings, mut take: impl FnMut(Step)) -> Result<()> {
    let slice = settings.estimator.slice();
    let slack = 2 * settings.probes.kernel_slack_ns;
    let mut rows = sort(input)?.finish().peekable();
    let (mut probes, mut number, mut origin) = (Vec::new(), 0, None);
    while let Some(row) = rows.next() {
        let Row {
            here,
            there,
            direction,
        } = row?;
        let origin = *origin.get_or_insert(here);
        probes.push(Probe(direction, here, there, slack));
        let slice_goes_on = matches!(rows.peek(), Some(Ok(next)) if next.here.div_euclid(slice) == here.div_euclid(slice));
        if !slice_goes_on || probes.len() == LARGEST_STEP {
            take(Step {
                edge: 0,
                number,
                peer: "b".into(),
                transport: None,
                stamps: None,
                elapsed_ns: here.abs_diff(origin),
                probes: std::mem::take(&mut probes),
                fit: None,
            });
            number += 1;
        }
    }
    Ok(())
}

fn sort(input: impl Read) -> Result<Sorter> {
    // With every row ending in a line feed, the reader's position tells the row's line.
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .comment(Some(b'#'))
        .terminator(Terminator::Any(b'\n'))
        .trim(Trim::All)
        .from_reader(input.chain(&b"\n"[..]));
    let (mut record, mut columns) = (ByteRecord::new(), None);
    let (mut sorter, mut seen) = (Sorter::default(), [false; 2]);
    while reader.read_byte_record(&mut record)? {
        if record.iter().all(<[u8]>::is_empty) || record[0].starts_with(b"#") {
            continue;
        }
        let line = || format!("line {}", reader.position().line() - 1);
        match &columns {
            None => columns = Some(Columns::find(&record).with_context(line)?),
            Some(columns) => {
                let row = columns.row(&record).with_context(line)?;
                seen[row.direction as usize] = true;
                sorter.push(row)?;
            }
        }
    }
    match seen {
        [true, true] => Ok(sorter),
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
        ensure!(
            !header.iter().any(|name| name.contains(&b'\r')),
            "lines end in a bare CR; save the file with LF or CRLF"
        );
        let mut places = [0; 3];
        for (place, name) in places.iter_mut().zip(COLUMNS) {
            let mut found = (0..header.len())
                .filter(|&place| unquoted(&header[place]).eq_ignore_ascii_case(name.as_bytes()));
            *place = found.next().with_context(|| {
                format!("no column is called {name}; begin with the header direction,tx_ns,rx_ns, separated by commas, and put # before any title")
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

    fn row(&self, record: &ByteRecord) -> Result<Row> {
        ensure!(
            record.iter().skip(self.count).all(<[u8]>::is_empty),
            "the row has more fields than the header; write numbers without separators"
        );
        let [direction, tx, rx] = self
            .places
            .map(|place| unquoted(record.get(place).unwrap_or_default()));
        let (tx, rx) = (stamp("tx_ns", tx)?, stamp("rx_ns", rx)?);
        let (direction, here, there) = if direction.eq_ignore_ascii_case(b"ab") {
            (Direction::Ab, tx, rx)
        } else if direction.eq_ignore_ascii_case(b"ba") {
            (Direction::Ba, rx, tx)
        } else {
            bail!(
                "direction is {:?}; write ab or ba",
                String::from_utf8_lossy(direction)
            )
        };
        Ok(Row {
            here,
            there,
            direction,
        })
    }
}

/// Quotes that follow a space are still in the field.
fn unquoted(field: &[u8]) -> &[u8] {
    let inner = field
        .strip_prefix(b"\"")
        .and_then(|rest| rest.strip_suffix(b"\""));
    inner.unwrap_or(field)
}

fn stamp(column: &str, field: &[u8]) -> Result<i64> {
    let stamp: i128 = String::from_utf8_lossy(field)
        .trim()
        .parse()
        .ok()
        .with_context(|| {
            format!(
                "{column} is {:?}; write whole nanoseconds, in digits only",
                String::from_utf8_lossy(field)
            )
        })?;
    ensure!(
        stamp.unsigned_abs() < READING_LIMIT as u128,
        "{column} is {stamp}, past the limit of 2^61; subtract one constant from all of that clock's stamps"
    );
    Ok(stamp as i64)
}
