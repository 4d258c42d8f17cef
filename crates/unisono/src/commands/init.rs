//! `unisono init`

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item, Value};
use unisono_api::config::hostlist::check_ranges;
use unisono_api::config::{self, Config, hosts, key};
use unisono_core::layout::Shape;
use unisono_output::text::line;
use unisono_output::{Inputs, Kind, Target};

use super::cannot_write;

const CONFIGURATION: Kind = Kind {
    name: "a configuration",
    matches: |file| {
        let text = io::read_to_string(io::Read::take(file, config::LARGEST_FILE));
        // One with a mistake in it counts, and the mistake is then reported.
        text.is_ok_and(|text| text.contains("key_file") && text.contains("hosts"))
    },
    may_stream: false,
};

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
    /// Change the hosts or the layout of an existing configuration. Its other settings and its key are kept
    #[arg(long)]
    force: bool,
    /// name, name=address, name=address:port or a list such as gpu[001-128].
    /// The first is the preferred root [default: this machine]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut entries = Vec::from_iter(args.hosts.iter().map(|entry| hosts::tidy(entry)));
    if let Some(path) = &args.hostfile {
        let text = config::read_text(path).context("cannot read the host file")?;
        entries.extend(hosts::entries_of_file(&text));
        ensure!(!entries.is_empty(), "{} names no host", path.display());
    }
    check_ranges(&entries)?;
    check_ip_versions(&entries)?;

    let (out, shown) = (&args.out, line(args.out.display()));
    // A file that exists keeps its mode, by which a service may be reading it.
    let hostfile = args.hostfile.iter().filter(|_| !out.exists());
    let target = target(out, Inputs::of(hostfile).as_limit())?;
    ensure!(
        args.force || !out.exists(),
        "{shown} exists; pass --force to change its hosts, or another --out"
    );
    let keeps_settings = out.metadata().is_ok_and(|file| file.len() > 0);
    let mut document = match keeps_settings {
        true => existing(out).context("cannot keep the settings; mend the file, or delete it")?,
        false => template(out)?,
    };
    if entries.is_empty() && !keeps_settings {
        entries.push(config::host_name());
    }
    edit(&mut document, &entries, args.layout);
    let text = document.to_string();
    let config = match keeps_settings {
        true => Config::parse_without_key(&text).context(format!("with the settings of {shown}")),
        false => Config::parse_without_key(&text),
    }?;

    let key_path = out.with_file_name("").join(&config.key_file);
    let key = line(key_path.display());
    // A key that the file names otherwise may lie on the hosts alone.
    let is_beside = key_path == out.with_extension("key");
    let key = match save(&target, &text, is_beside)? {
        true => format!("Wrote the key {key}. Keep it secret."),
        false if key_path.exists() => format!("Kept the key {key}. Keep it secret."),
        false => format!("Its key is still {key}, which is not on this machine."),
    };
    let count = match config.hosts.len() {
        1 => "1 host".into(),
        count => format!("{count} hosts"),
    };
    let kept = match keeps_settings {
        true => " Its other settings are kept.",
        false => "",
    };
    super::print(format_args!(
        "Wrote {shown}: {count}, with {} as the preferred root.{kept}\n{key}\n\
         Copy both to every host, and start each with: unisono run --config {shown}\n",
        config.hosts[0].name
    ))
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

/// Writes a new configuration and, unless it is there, the key beside it. Bad hosts leave no file.
pub fn write(path: &Path, entries: &[String], layout: Shape) -> Result<()> {
    let mut document = template(path)?;
    edit(&mut document, entries, Some(layout));
    let text = document.to_string();
    Config::parse_without_key(&text)?;
    save(&target(path, Inputs::default())?, &text, true).map(drop)
}

fn target(path: &Path, inputs: Inputs) -> Result<Target> {
    ensure!(
        path.with_extension("key") != path,
        "the key needs the name {}; end --out in .toml",
        path.display()
    );
    Ok(Target::new(path, CONFIGURATION, inputs).map_err(cannot_write(path, "--out"))?)
}

fn template(path: &Path) -> Result<DocumentMut> {
    let cluster = path.file_stem().and_then(|name| name.to_str());
    let cluster = cluster.context("--out must name a file, in UTF-8")?;
    let text = format!(
        "# The same file serves every host. docs/reference/configuration.md lists all settings.\n\
         version = {}\ncluster = {}\nkey_file = {}\n\n\
         # The first host is the preferred root, and the first three elect it.\nhosts = []\n\n\
         [layout]\nshape = \"auto\"\n",
        config::VERSION,
        Value::from(cluster),
        Value::from(format!("{cluster}.key")),
    );
    Ok(text.parse()?)
}

fn existing(path: &Path) -> Result<DocumentMut> {
    let text = config::read_text(path)?;
    config::parse_toml::<toml::Table>(&text).context(path.display().to_string())?;
    Ok(text.parse()?)
}

/// Sets what is given, and leaves other settings and comments as they are.
fn edit(document: &mut DocumentMut, entries: &[String], layout: Option<Shape>) {
    if !entries.is_empty() {
        let on_its_line = |entry| Value::from(entry).decorated("\n    ", "");
        let mut hosts = Array::from_iter(entries.iter().map(on_its_line));
        hosts.set_trailing_comma(true);
        hosts.set_trailing("\n");
        set(&mut document["hosts"], hosts.into());
    }
    if let Some(shape) = layout
        && let Some(table) = document["layout"]
            .or_insert(toml_edit::table())
            .as_table_like_mut()
    {
        let item = table.entry("shape").or_insert(Item::None);
        set(item, shape.to_string().into());
    }
}

/// Keeps a comment after the value.
fn set(item: &mut Item, mut value: Value) {
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = value.into();
}

/// Returns whether it wrote a key too.
fn save(target: &Target, text: &str, with_key: bool) -> Result<bool> {
    let path = target.path();
    fs::create_dir_all(path.with_file_name(""))
        .with_context(|| format!("cannot create the directory of {}", path.display()))?;
    let key_is_new = with_key && key::create(&path.with_extension("key"))?;
    target.write(text).map_err(cannot_write(path, "--out"))?;
    Ok(key_is_new)
}
