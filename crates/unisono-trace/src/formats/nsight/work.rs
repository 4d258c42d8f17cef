//! The kernels and the NVTX ranges of an export. Each process that calls collectives is a rank.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use super::database::{column, inspect};
use crate::formats::activity::{Activity, Gatherer};
use crate::formats::work::{Place, Work};
use crate::progress::Progress;

/// The variables in which launchers give the rank, and the size of the world.
const VARIABLES: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
];

/// Shows each, on the clock on which the session began at `start_ns`.
pub fn visit(
    path: &Path,
    start_ns: i64,
    progress: Progress,
    mut visit: impl FnMut(&Work),
) -> Result<()> {
    inspect(path, progress, |database, _| {
        each(database, start_ns, |work| {
            visit(work);
            Ok(())
        })
    })
}

fn each(
    database: &Connection,
    start_ns: i64,
    mut visit: impl FnMut(&Work) -> Result<()>,
) -> Result<()> {
    let sources = [
        (
            Place::Kernel,
            "CUPTI_ACTIVITY_KIND_KERNEL",
            ["shortName", "demangledName"],
            "globalPid",
            "streamId",
        ),
        (
            Place::Cpu,
            "NVTX_EVENTS",
            ["text", "textId"],
            "globalTid",
            "globalTid & 0xffffff",
        ),
    ];
    for (place, table, names, process, lane) in sources {
        let columns: Vec<String> = column(
            database,
            &format!("SELECT name FROM pragma_table_info('{table}')"),
        )?;
        let has = |it: &&str| columns.iter().any(|own| it.split(' ').next() == Some(own));
        let names = Vec::from_iter(names.into_iter().filter(has).map(|it| match it {
            "text" => it.into(),
            _ => format!("(SELECT value FROM StringIds WHERE id = {it})"),
        }));
        if names.is_empty() {
            continue;
        }
        let [process, lane] = [process, lane].map(|it| Some(it).filter(has).unwrap_or("0"));
        // A global id has the process's in bits 24 to 47.
        let mut query = database.prepare(&format!(
            "SELECT start, end, coalesce({}, ''), coalesce(({process} >> 24) & 0xffffff, 0), CAST(coalesce({lane}, 0) AS TEXT) \
             FROM {table} WHERE typeof(start) = 'integer' AND typeof(end) = 'integer' AND end >= start",
            names.join(", ")
        ))?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let times: [i64; 2] = [row.get(0)?, row.get(1)?];
            visit(&Work {
                name: row.get_ref(2)?.as_bytes().unwrap_or_default(),
                place,
                times: times.map(|ns| ns.saturating_add(start_ns)),
                process: row.get(3)?,
                lane: row.get_ref(4)?.as_bytes()?,
                argument: &|_| None,
            })?;
        }
    }
    Ok(())
}

/// At least one. Several are in the order of their processes, in which launchers start the ranks.
pub fn activities(
    database: &Connection,
    start_ns: i64,
    extent: &RangeInclusive<i64>,
) -> Result<Vec<Activity>> {
    let mut processes = BTreeMap::<i64, Gatherer>::new();
    each(database, start_ns, |work| {
        processes.entry(work.process).or_default().note(work)
    })?;
    let finish = |(process, gatherer): (i64, Gatherer)| Activity {
        process,
        ..gatherer.finish(0, extent)
    };
    let mut all = Vec::from_iter(
        processes
            .into_iter()
            .map(finish)
            .filter(|it| !it.series.is_empty()),
    );
    all.resize_with(all.len().max(1), Activity::default);
    if let [only] = &mut all[..] {
        let query =
            "SELECT value FROM META_DATA_CAPTURE WHERE name = 'PROCESS_0:ENVIRONMENT_VARIABLE'";
        let environment: Vec<String> = column(database, query).unwrap_or_default();
        let number = |name: &str| {
            let value = environment
                .iter()
                .find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            value?.trim_matches('"').parse().ok()
        };
        only.rank = VARIABLES
            .into_iter()
            .find_map(|[rank, size]| Some((number(rank)?, number(size))));
    }
    Ok(all)
}
