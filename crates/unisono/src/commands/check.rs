//! `unisono check`

use std::path::PathBuf;

use anyhow::Result;
use unisono_api::config::Config;

use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file that `unisono init` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let config = Config::load(&args.config)?;
    let name = |id: Option<_>| id.map_or("-", |id| config.roster.name(id));
    let row = |cells: [&str; 5]| {
        let [host, address, port, parent, backup] = cells;
        print(format_args!(
            "{host:<15} {address:<15} {port:<5} {parent:<15} {backup}\n"
        ))
    };
    row(["HOST", "ADDRESS", "PORT", "PARENT", "BACKUP"])?;
    config
        .hosts
        .iter()
        .zip(config.roster.seats())
        .try_for_each(|(host, (_, follows))| {
            row([
                &host.name,
                &host.address.host,
                &host.address.port.to_string(),
                name(follows.parent),
                name(follows.backup),
            ])
        })
}
