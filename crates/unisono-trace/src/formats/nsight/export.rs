//! The two passes over an export.

use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use unisono_core::time::SECOND;

use super::database::{column, copy, damage, inspect, with_database};
use super::work::activities;
use crate::formats::activity::Activity;
use crate::formats::error::{CHANGED, NoTrace, while_reading};
use crate::formats::output::Output;
use crate::formats::part::{DATES_NS, Hints, MARK, MOST_PIDS, Part, Source};
use crate::progress::Progress;

const SQLITE: &[u8] = b"SQLite format 3\0";
/// Where SQLite's header has `application_id`.
const MARK_AT: usize = 68;
const SESSION: &str = "TARGET_INFO_SESSION_START_TIME";
const DETAILS: &str = "ANALYSIS_DETAILS";
/// Some of its times are those of the analysis, and say nothing of when the session ran.
const DIAGNOSTICS: &str = "DIAGNOSTIC_EVENT";
/// A time that is further outside the session means nothing.
const STRAY_NS: i64 = 60 * SECOND;

#[derive(Debug, PartialEq, Eq)]
pub struct Export {
    pub start_ns: i64,
    /// The times that are no strays.
    limits: [i64; 2],
    /// Each table that has times, with those columns. All names are quoted.
    tables: Vec<(String, Vec<String>)>,
    /// Whether it says how long the session was.
    has_details: bool,
}

pub fn recognizes(head: &[u8]) -> bool {
    head.starts_with(SQLITE)
}

pub fn is_aligned(head: &[u8]) -> bool {
    recognizes(head) && head.get(MARK_AT..).is_some_and(|it| it.starts_with(&MARK))
}

/// By the names in schema 3.24. A raw timestamp is on a device's own clock.
fn is_time(column: &str) -> bool {
    ["start", "end", "timestamp"].contains(&column)
        || column.ends_with("Timestamp") && !column.starts_with("raw")
        || column.ends_with("edAt")
        || column.starts_with("qmd") && column.ends_with("Done")
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The activities are those of its processes, if the hints ask for them.
pub fn read(
    path: &Path,
    hints: Hints,
    progress: Progress,
) -> Result<(Export, Part, Vec<Activity>)> {
    inspect(path, progress, |database, bytes| {
        let (export, part) = examine(database, bytes)?;
        let activities = hints
            .wants_activity
            .then(|| activities(database, export.start_ns, &part.extent()));
        Ok((export, part, activities.transpose()?.unwrap_or_default()))
    })
}

fn examine(database: &Connection, bytes: u64) -> Result<(Export, Part)> {
    let names: Vec<String> = column(
        database,
        "SELECT name FROM sqlite_schema WHERE type = 'table'",
    )?;
    if !names.iter().any(|it| it == "StringIds" || it == SESSION) {
        bail!(NoTrace(
            "it is an SQLite database, but no export of Nsight Systems".into()
        ));
    }
    // SQLite fills a page that is cut short with zeros.
    let page: u32 = database.query_row("PRAGMA page_size", [], |row| row.get(0))?;
    ensure!(
        bytes.is_multiple_of(page.into()),
        damage("it ends within a page")
    );
    let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(
        verdict == "ok",
        damage(verdict.lines().last().unwrap_or_default())
    );
    // A table exists only if it has rows.
    let value = |table: &str, column: &str, filter: &str| -> Result<Option<String>> {
        let query = format!(
            "SELECT CAST({column} AS TEXT) FROM {table} WHERE {column} NOT NULL AND {filter}"
        );
        let found = names
            .iter()
            .any(|it| it == table)
            .then(|| database.query_row(&query, [], |row| row.get(0)).optional());
        Ok(found.transpose()?.flatten())
    };
    let number = |table, column| {
        anyhow::Ok(value(table, column, "true")?.and_then(|it| it.parse::<i64>().ok()))
    };
    let start_ns = number(SESSION, "utcEpochNs")?.filter(|it| (DATES_NS..1 << 62).contains(it));
    let start_ns = start_ns.context("it does not say when its session began; export it again, with all tables and a later `nsys`")?;
    let is_moved = "name GLOB 'EXPORT_*_TIME_[NS]*' AND value NOT IN ('0', 'false', '')";
    ensure!(
        value("META_DATA_EXPORT", "name", is_moved)?.is_none(),
        "only some of its times were moved when it was exported; export it again, without --ts-normalize and --ts-shift"
    );

    let length_ns = number(DETAILS, "duration")?.filter(|it| (0..DATES_NS).contains(it));
    let limits @ [low, high] = [-STRAY_NS, length_ns.map_or(DATES_NS, |it| it + STRAY_NS)];
    let (mut part, mut tables) = (Part::empty(), Vec::new());
    for name in &names {
        let table = quoted(name);
        let columns = database
            .prepare("SELECT name FROM pragma_table_info(?)")?
            .query_map([name], |row| row.get(0))?
            .collect::<Result<Vec<String>, _>>()?;
        let columns = columns
            .iter()
            .filter(|it| is_time(it))
            .map(|it| quoted(it))
            .collect_vec();
        for (index, time) in columns.iter().enumerate().filter(|_| name != DIAGNOSTICS) {
            let is_real = format!(
                "FILTER (WHERE typeof({time}) = 'integer' AND {time} BETWEEN {low} AND {high})"
            );
            let query = format!(
                "SELECT min({time}) {is_real}, max({time}) {is_real}, count(*) {is_real}, count({time}) FROM {table}"
            );
            let (first, last, real, all): (Option<i64>, Option<i64>, i64, i64) =
                database.query_row(&query, [], |row| row.try_into())?;
            first
                .into_iter()
                .chain(last)
                .for_each(|ns| part.include(start_ns + ns));
            part.events += if index == 0 { all as u64 } else { 0 };
            part.strays += (all - real) as u64;
        }
        tables.extend((!columns.is_empty()).then_some((table, columns)));
    }
    ensure!(
        part.events > part.strays,
        "it has no events within its session; leave it out"
    );
    part.include(start_ns);
    part.include(start_ns + length_ns.unwrap_or(0));
    part.calibration = Some([start_ns, length_ns.map_or(part.last_ns, |it| start_ns + it)]);
    part.host_name = value(
        "TARGET_INFO_SYSTEM_ENV",
        "value",
        "name = 'Hostname' AND trim(value) != ''",
    )?;
    let mark = value("META_DATA_EXPORT", "value", "name = 'UNISONO'")?;
    part.mark = mark.and_then(|it| serde_json::from_str(&it).ok());
    if names.iter().any(|it| it == "ProcessStreams") {
        // A global id has the process's in bits 24 to 47.
        let query = format!(
            "SELECT DISTINCT (globalPid >> 24) & 0xffffff FROM ProcessStreams LIMIT {MOST_PIDS}"
        );
        part.pids.extend(column::<u32>(database, &query)?);
    }
    Ok((
        Export {
            start_ns,
            limits,
            tables,
            has_details: length_ns.is_some(),
        },
        part,
    ))
}

pub fn rewrite(source: &Source<Export>, out: &mut Output, progress: Progress) -> Result<()> {
    let directory = std::path::absolute(&out.path)?.with_file_name("");
    let changed = copy(source.path, &directory, progress).and_then(|mut file| {
        with_database(
            file.path(),
            OpenFlags::SQLITE_OPEN_READ_WRITE,
            progress,
            |it| retime(it, source),
        )?;
        file.rewind()?;
        Ok(file)
    });
    out.append(
        changed.map_err(|cause| while_reading(source.path, cause))?,
        progress,
    )
}

fn retime(database: &Connection, source: &Source<Export>) -> Result<()> {
    let (export, placed) = (source.kept, source.parts[0].clone());
    let session = format!("SELECT utcEpochNs FROM {SESSION}");
    ensure!(
        column::<i64>(database, &session)?.first() == Some(&export.start_ns),
        CHANGED
    );
    let (old_ns, [low, high]) = (export.start_ns, export.limits);
    let (new_ns, timeline) = (placed.moved(old_ns), placed.run.timeline());
    // The start moves too. So 0 stays 0, which in some columns stands for no time.
    database.create_scalar_function(
        "moved",
        1,
        FunctionFlags::SQLITE_DETERMINISTIC,
        move |call| {
            Ok(match call.get(0)? {
                Value::Integer(ns) if (low..=high).contains(&ns) => {
                    Value::Integer(placed.moved(old_ns + ns) - new_ns)
                }
                other => other,
            })
        },
    )?;
    let mark = i32::from_be_bytes(MARK);
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {mark}; BEGIN"
    ))?;
    for (table, columns) in &export.tables {
        let changes = columns
            .iter()
            .map(|it| format!("{it} = moved({it})"))
            .join(", ");
        database.execute(&format!("UPDATE {table} SET {changes}"), [])?;
    }
    let seconds = new_ns.div_euclid(SECOND) - old_ns.div_euclid(SECOND);
    let later = |it| format!("{it} = coalesce(strftime('%FT%T', {it}, '{seconds} seconds'), {it})");
    let [utc, local] = ["utcTime", "localTime"].map(later);
    database.execute(&format!("UPDATE {SESSION} SET utcEpochNs = {new_ns}"), [])?;
    // These only describe the session, and not every release has them.
    let _ = database.execute(&format!("UPDATE {SESSION} SET {utc}, {local}"), []);
    let mut record = serde_json::to_value(&source.parts[0].aligned)?;
    record["timeline"] = timeline.into();
    database.execute(
        "CREATE TABLE IF NOT EXISTS META_DATA_EXPORT (name TEXT, value TEXT)",
        [],
    )?;
    database.execute(
        "INSERT INTO META_DATA_EXPORT (name, value) VALUES ('UNISONO_TIMELINE', ?), ('UNISONO', ?)",
        [timeline.to_string(), record.to_string()],
    )?;
    if export.has_details {
        let _ = database.execute(
            &format!("UPDATE {DETAILS} SET stopTime = startTime + moved(duration)"),
            [],
        );
        database.execute(
            &format!("UPDATE {DETAILS} SET duration = moved(duration)"),
            [],
        )?;
    }
    Ok(database.execute_batch("COMMIT")?)
}
