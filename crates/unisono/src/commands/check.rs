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
    let row = |[host, address, port, parent, backup]: [&str; 5]| {
        print(format_args!(
            "{host:<15} {address:<15} {port:<5} {parent:<15} {backup}\n"
        ))
    };
    row(["HOST", "ADDRESS", "PORT", "PARENT", "BACKUP"])?;
    for (host, (_, seat)) in config.hosts.iter().zip(config.roster.seats()) {
        let (address, port) = (&host.address.host, host.address.port.to_string());
        let [parent, backup] = [seat.parent, seat.backup].map(name);
        row([&host.name, address, &port, parent, backup])?;
    }
    Ok(())
}
