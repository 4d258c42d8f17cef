//! `unisono init`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml::Value;
use unisono_core::layout::Shape;

use crate::config::{self, Config, hosts, key};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file to write. The key goes beside it
    #[arg(long, value_name = "FILE", default_value = "cluster.toml")]
    out: PathBuf,
    /// Who follows whom: auto, star, tree or mesh
    #[arg(long, default_value = "auto")]
    layout: Shape,
    /// A file of hosts, one to a line, taken after those on the command line
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// Replace an existing configuration. An existing key is always kept
    #[arg(long)]
    force: bool,
    /// name, name=address, name=address:port or a list such as gpu[001-128].
    /// The first is the preferred root [default: this machine]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut entries = Vec::from_iter(args.hosts.iter().map(|entry| hosts::tidy(entry)));
    match &args.hostfile {
        Some(path) => entries.extend(hosts::entries_of_file(
            &config::read_text(path).context("cannot read the host file")?,
        )),
        None if entries.is_empty() => entries.push(config::host_name()),
        None => {}
    }
    let shown = args.out.display();
    ensure!(
        args.force || !args.out.exists(),
        "{shown} exists; pass --force to replace it, or another --out"
    );
    check_ranges(&entries)?;
    check_ip_versions(&entries)?;
    let written = write(&args.out, &entries, args.layout)?;

    let (hosts, key) = (&written.config.hosts, written.key_path.display());
    let count = if hosts.len() == 1 {
        "1 host".into()
    } else {
        format!("{} hosts", hosts.len())
    };
    let verb = if written.key_is_new { "Wrote" } else { "Kept" };
    super::print(format_args!(
        "Wrote {shown}: {count}, with {} as the preferred root.\n{verb} the key {key}. Keep it secret.\n\
         Copy both to every host, and start each with: unisono run --config {shown}\n",
        hosts[0].name
    ))
}

/// Refuses `g[5-1]`, which Slurm does too. The parser of host lists turns it round.
pub fn check_ranges(entries: &[String]) -> Result<()> {
    for entry in entries {
        let brackets = entry.split(['[', ']']).skip(1).step_by(2);
        let ranges = brackets.flat_map(|ranges| ranges.split(','));
        for (first, last) in ranges.filter_map(|range| range.split_once('-')) {
            if let (Ok(from), Ok(to)) = (first.parse::<u64>(), last.parse::<u64>()) {
                ensure!(
                    from <= to,
                    "host {entry:?}: the range {first}-{last} runs backward; write {last}-{first}"
                );
            }
        }
    }
    Ok(())
}

/// A daemon with a literal address listens there alone, so it cannot reach one of the other version.
fn check_ip_versions(entries: &[String]) -> Result<()> {
    let hosts = hosts::expand(entries, config::DEFAULT_PORT)?;
    let first_with = |ipv4| {
        let has_it = |host: &&hosts::Host| {
            (host.address.literal()).is_some_and(|address| address.is_ipv4() == ipv4)
        };
        hosts.iter().find(has_it).map(|host| &host.name)
    };
    if let Some((v4, v6)) = first_with(true).zip(first_with(false)) {
        bail!(
            "{v4} has an IPv4 address and {v6} an IPv6 one; give all hosts addresses of one version"
        );
    }
    Ok(())
}

pub struct Written {
    config: Config,
    key_path: PathBuf,
    key_is_new: bool,
}

/// Writes a configuration and, unless it is there, the key beside it. Bad hosts leave no file.
pub fn write(path: &Path, entries: &[String], layout: Shape) -> Result<Written> {
    let key_path = path.with_extension("key");
    ensure!(
        key_path != path,
        "the key needs the name {}; end --out in .toml",
        path.display()
    );
    let key_name = key_path
        .file_name()
        .and_then(|name| name.to_str())
        .context("--out must name a file, in UTF-8")?;
    let cluster = key_name.trim_end_matches(".key");
    let hosts = String::from_iter(
        entries
            .iter()
            .map(|entry| format!("    {},\n", Value::from(entry.as_str()))),
    );
    let text = format!(
        "# The same file serves every host. docs/configuration.md lists all settings.\n\
         version = {}\ncluster = {}\nkey_file = {}\n\n\
         # The first host is the preferred root, and the first three elect it.\nhosts = [\n{hosts}]\n\n\
         [layout]\nshape = \"{layout}\"\n",
        config::VERSION,
        Value::from(cluster),
        Value::from(key_name),
    );
    let config = Config::parse_without_key(&text)?;
    let directory = fs::create_dir_all(path.with_file_name(""));
    directory.with_context(|| format!("cannot create the directory of {}", path.display()))?;
    let key_is_new = key::create(&key_path)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Written {
        config,
        key_path,
        key_is_new,
    })
}
