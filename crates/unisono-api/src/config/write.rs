//! Writes a configuration and its key.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item, Value};
use unisono_core::settings::Shape;
use unisono_output::text::line;
use unisono_output::{Inputs, Kind, Target, cannot_write};

use crate::config::{self, Config, hosts, key};

const CONFIGURATION: Kind = Kind {
    name: "a configuration",
    matches: |file| {
        let text = io::read_to_string(io::Read::take(file, config::LARGEST_FILE));
        // A configuration with a mistake must match too, so that the mistake is reported.
        text.is_ok_and(|text| text.contains("key_file") && text.contains("hosts"))
    },
    may_stream: false,
};

/// What [`write()`] did.
#[derive(Debug)]
pub struct Written {
    /// The configuration, without its key.
    pub config: Config,
    /// Whether it took its other settings from a file that was there.
    pub keeps_settings: bool,
    /// Where its key is expected.
    pub key_path: PathBuf,
    /// Whether the key was written too.
    pub is_key_new: bool,
}

/// What [`write()`] sets besides the hosts. What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choices {
    /// `layout.shape`.
    pub layout: Option<Shape>,
    /// Whether to let unlisted hosts join.
    pub opens: bool,
}

/// Writes a configuration and, unless it is there, the key beside it. Bad hosts leave no file.
///
/// With `force`, an existing file takes the hosts and the choices that are given, and keeps the rest.
pub fn write(
    out: &Path,
    entries: &[String],
    choices: Choices,
    hostfile: Option<&Path>,
    force: bool,
) -> Result<Written> {
    let (shown, beside) = (line(out.display()), out.with_extension("key"));
    ensure!(
        beside != out,
        "the key needs the name {shown}; end --out in .toml"
    );
    // A file that exists keeps its mode, since a service may depend on that to read it.
    let inputs = Inputs::of(hostfile.filter(|_| !out.exists())).as_limit();
    let target = Target::new(out, CONFIGURATION, inputs).map_err(cannot_write(out, "--out"))?;
    ensure!(
        force || !out.exists(),
        "{shown} exists; pass --force to change its hosts, or another --out"
    );
    let keeps_settings = out.metadata().is_ok_and(|file| file.len() > 0);
    let mut document = match keeps_settings {
        true => existing(out).context("cannot keep the settings; mend the file, or delete it")?,
        false => template(out)?,
    };
    match entries {
        [] if !keeps_settings => edit(&mut document, &[config::host_name()], choices),
        _ => edit(&mut document, entries, choices),
    }
    let text = document.to_string();
    let config = match keeps_settings {
        true => Config::parse_without_key(&text).context(format!("with the settings of {shown}")),
        false => Config::parse_without_key(&text),
    }?;

    fs::create_dir_all(out.with_file_name(""))
        .with_context(|| format!("cannot create the directory of {shown}"))?;
    // A key at any other path may exist on the hosts alone, so none is made for it.
    let key_path = out.with_file_name("").join(&config.key_file);
    let is_key_new = key_path == beside && key::create(&beside)?;
    target.write(text).map_err(cannot_write(out, "--out"))?;
    Ok(Written {
        config,
        keeps_settings,
        key_path,
        is_key_new,
    })
}

/// Refuses a mix of IPv4 and IPv6 addresses. A daemon binds to its own, and could not reach the others.
pub fn check_ip_versions(entries: &[String]) -> Result<()> {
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

fn template(path: &Path) -> Result<DocumentMut> {
    let cluster = path.file_stem().and_then(|name| name.to_str());
    let cluster = cluster.context("--out must name a file, in UTF-8")?;
    let text = format!(
        "# The same file serves every host. docs/reference/configuration.md lists all settings.\n\
         version = {}\ncluster = {}\nkey_file = {}\n\n\
         # The first host is the preferred root, and the first three found the cluster.\nhosts = []\n\n\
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
fn edit(document: &mut DocumentMut, entries: &[String], choices: Choices) {
    if choices.opens {
        set(&mut document["open"], true.into());
    }
    if !entries.is_empty() {
        let on_its_line = |entry| Value::from(entry).decorated("\n    ", "");
        let mut hosts = Array::from_iter(entries.iter().map(on_its_line));
        hosts.set_trailing_comma(true);
        hosts.set_trailing("\n");
        set(&mut document["hosts"], hosts.into());
    }
    if let Some(shape) = choices.layout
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
