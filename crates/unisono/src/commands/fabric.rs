//! `unisono fabric`: asks the InfiniBand subnet administrator, and explains its codes.

mod explain;
mod query;
mod report;
mod values;

use clap::Subcommand;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show the path from this host to a LID: rate, MTU, inter-packet delay and lifetime
    Path(query::PathArgs),
    /// Show the administrator's response time, and the timeouts that follow from it
    Sa(query::PortArgs),
    /// Explain a rate code or a link, or list every code; needs no hardware
    Rate(explain::RateArgs),
    /// Convert between a response time code and a duration; needs no hardware
    RespTime(explain::RespTimeArgs),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let report = match args.command {
        Command::Path(args) => query::path(args)?,
        Command::Sa(args) => query::sa(args)?,
        Command::Rate(args) => explain::rate(args)?,
        Command::RespTime(args) => explain::resp_time(args),
    };
    report.print(args.json)
}
