//! `unisono ping`

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use unisono_api::control::{Echo, PingReply, request_ping};

use crate::status::tables::{self, DELAY_HEADINGS};

const POLL: Duration = Duration::from_millis(100);
/// So many probes each way are enough to stop early.
const ENOUGH: u64 = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Any other host of the cluster
    host: String,
    #[command(flatten)]
    run_dir: super::RunDir,
    /// The longest time to probe for
    #[arg(long, default_value = "5s")]
    timeout: humantime::Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let echo = measure(&args.run_dir.path(), &args.host, args.timeout)?;
    if args.json {
        return super::print_json(&echo);
    }
    let Echo { from, to, .. } = &*echo;
    let ways = [
        (["forward", from, to], &echo.forward),
        (["return", to, from], &echo.back),
    ];
    let rows = ways.into_iter().map(|(words, delay)| {
        let words = words.map(String::from).into_iter();
        Vec::from_iter(words.chain(tables::delay_cells(delay)))
    });
    let headings = [&["", "from", "to"][..], &DELAY_HEADINGS].concat();
    super::print(tables::table(&headings, 3, rows))
}

fn measure(run_dir: &Path, host: &str, timeout: humantime::Duration) -> Result<Box<Echo>> {
    let began = Instant::now();
    loop {
        let is_late = began.elapsed() >= *timeout;
        let least = if is_late { 1 } else { ENOUGH };
        match request_ping(run_dir, host)? {
            PingReply::Refused(cause) => bail!(cause),
            PingReply::Measured(echo) if echo.forward.count.min(echo.back.count) >= least => {
                return Ok(echo);
            }
            _ if is_late => bail!(
                "no probe to {host} and back was timed within {timeout}; see that its daemon runs and can be reached, or raise --timeout"
            ),
            _ => sleep(POLL),
        }
    }
}
