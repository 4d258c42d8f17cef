//! `unisono init`

use std::path::PathBuf;

use anyhow::Result;
use unisono_api::config::host_entries;
use unisono_api::config::write::{Choices, check_ip_versions, write};
use unisono_core::settings::Shape;
use unisono_output::text::line;

use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write. The key goes beside it
    #[arg(long, value_name = "FILE", default_value = "cluster.toml")]
    out: PathBuf,
    /// Who follows whom: auto, star, tree or mesh [default: auto]
    #[arg(long)]
    layout: Option<Shape>,
    /// A file of hosts, one to a line, taken after those on the command line
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Let any host that has the file and the key join under its own name, without being listed
    #[arg(long)]
    open: bool,
    /// Change the hosts or the layout of an existing configuration. Its other settings and its key are kept
    #[arg(long)]
    force: bool,
    /// name, name=address, name=address:port or a list such as gpu[001-128].
    /// The first is the preferred root [default: this machine]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let hostfile = args.hostfile.as_deref();
    let entries = host_entries(&args.hosts, hostfile)?;
    check_ip_versions(&entries)?;
    let choices = Choices {
        layout: args.layout,
        opens: args.open,
    };
    let written = write(&args.out, &entries, choices, hostfile, args.force)?;

    let (shown, key) = (line(args.out.display()), line(written.key_path.display()));
    let key = match written.is_key_new {
        true => format!("Wrote the key {key}. Keep it secret."),
        false if written.key_path.exists() => format!("Kept the key {key}. Keep it secret."),
        false => format!("Its key is still {key}, which is not on this machine."),
    };
    let count = match written.config.hosts.len() {
        1 => "1 host".into(),
        count => format!("{count} hosts"),
    };
    let kept = match written.keeps_settings {
        true => " Its other settings are kept.",
        false => "",
    };
    let open = match written.config.roster.is_open() {
        true => " Any other host with the key may join.",
        false => "",
    };
    print(format_args!(
        "Wrote {shown}: {count}, with {} as the preferred root.{open}{kept}\n{key}\n\
         Copy both to every host, and start each with: unisono run --config {shown}\n",
        written.config.hosts[0].name
    ))
}
