//! The configuration file, which is the same on every host.
#![expect(missing_docs, reason = "the user docs define every key")]

pub mod hostfile;
pub mod hostlist;
pub mod hosts;
pub mod key;
mod text;
mod utc;
pub mod write;

pub use hosts::host_name;
pub use text::LARGEST_FILE;
pub use utc::UtcSettings;

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use unisono_core::layout::Member;
use unisono_core::roster::Roster;
use unisono_core::route::Stamps;
use unisono_core::section::check;
use unisono_core::settings::{
    AdapterSettings, ClockSettings, EstimatorSettings, FailoverSettings, HoldoverSettings,
    LayoutSettings, ProbeSettings, Settings,
};
use unisono_core::{HostId, Key, named_enum, section};
use unisono_output::text::{holds_key, line};
use unisono_rdma::rate::RateLimit;

use hosts::{Address, Host};
use utc::UtcSection;

/// The version of the file's format.
pub const VERSION: u32 = 1;
pub const DEFAULT_PORT: u16 = 7477;
const DAY: Duration = Duration::from_secs(86_400);

named_enum! {
    /// What a host may probe over.
    pub enum TransportChoice {
        /// Whatever gives the best stamps at both ends of each edge.
        Auto = "auto",
        /// UDP only.
        Udp = "udp",
        /// RDMA only. Addresses are still exchanged over UDP.
        Rdma = "rdma",
    }
}

section! {
    /// What carries the probes.
    pub struct NetworkSettings {
        transport: TransportChoice = TransportChoice::Auto,
        /// The UDP port of hosts that give none.
        port: u16 = DEFAULT_PORT,
        /// An RDMA device or a network interface.
        device: Option<String> = None,
        /// The best stamps to try for.
        timestamps: Stamps = Stamps::Hardware,
    }
}

section! {
    /// The RDMA port.
    pub struct RdmaSettings {
        verbs_library: PathBuf = unisono_rdma::verbs::Options::default().library,
        port: Option<u8> = None,
        gid_index: Option<u8> = None,
        service_level: u8 = 0,
        partition_key: Option<u16> = None,
        traffic_class: u8 = 0,
        /// Whether to ask the subnet administrator for paths, on InfiniBand.
        query_administrator: bool = true,
        umad_library: PathBuf = unisono_rdma::sa::Options::DEFAULT_LIBRARY.into(),
        /// The highest rate code that the driver is given.
        max_rate_enum: Option<u8> = None,
        /// A `max_rate_enum` of 18.
        use_original_extended_sa_rates_only: bool = false,
    }
}

section! {
    /// The record of this host's clocks.
    pub struct HistorySettings {
        /// How long it is kept. With zero, none is written.
        #[serde(with = "humantime_serde")]
        retention: Duration = 7 * DAY,
    }
}

impl RdmaSettings {
    pub fn rate_limit(&self) -> Result<RateLimit> {
        RateLimit::new(self.max_rate_enum, self.use_original_extended_sa_rates_only)
            .context("in [rdma]")
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(rename = "version")]
    _version: u32,
    cluster: String,
    key_file: PathBuf,
    hosts: Vec<String>,
    #[serde(default)]
    open: bool,
    #[serde(default)]
    generation: u32,
    #[serde(default)]
    network: NetworkSettings,
    #[serde(default)]
    rdma: RdmaSettings,
    #[serde(default)]
    layout: LayoutSettings,
    #[serde(default)]
    clock: ClockSettings,
    #[serde(default)]
    probes: ProbeSettings,
    #[serde(default)]
    estimator: EstimatorSettings,
    #[serde(default)]
    adapter: AdapterSettings,
    #[serde(default)]
    holdover: HoldoverSettings,
    #[serde(default)]
    failover: FailoverSettings,
    #[serde(default)]
    history: HistorySettings,
    #[serde(default)]
    utc: UtcSection,
}

/// A checked configuration, with its key.
#[derive(Debug)]
pub struct Config {
    /// In the roster's order, so the listed ones first.
    pub hosts: Vec<Host>,
    pub roster: Arc<Roster>,
    /// As the file gives it.
    pub key_file: PathBuf,
    pub network: NetworkSettings,
    pub rdma: RdmaSettings,
    pub history: HistorySettings,
    pub utc: UtcSettings,
    /// Where an unlisted host also asks to join. A flag gives it, not the file.
    pub join: Option<Address>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text =
            read_text(path).context("cannot read the configuration; `unisono init` writes one")?;
        let read_key = |key_file: &Path| key::read(&path.with_file_name("").join(key_file));
        Self::parse(&text, read_key).with_context(|| path.display().to_string())
    }

    /// Checks a configuration whose key is of no interest.
    pub fn parse_without_key(text: &str) -> Result<Self> {
        Self::parse(text, |_| Ok(vec![[0; 32]]))
    }

    fn parse(text: &str, read_key: impl FnOnce(&Path) -> Result<Vec<[u8; 32]>>) -> Result<Self> {
        // The version is checked first, since a later one may have keys that this one refuses.
        let version = parse_toml::<Versioned>(text)?
            .version
            .context("`version` is missing; add `version = 1`")?;
        ensure!(
            version == VERSION,
            "`version` is {version}, but this release of unisono reads version {VERSION}"
        );
        let file: ConfigFile = parse_toml(text)?;
        for (name, path) in [
            ("key_file", &file.key_file),
            ("rdma.verbs_library", &file.rdma.verbs_library),
            ("rdma.umad_library", &file.rdma.umad_library),
        ] {
            ensure!(
                key::parse(&path.to_string_lossy()).is_none(),
                "`{name}` is a key, not a path; put the key in a file of mode 600, and name that as `key_file`"
            );
        }
        check("network.port", file.network.port, 1..=u16::MAX)?;
        check("rdma.service_level", file.rdma.service_level, 0..=15)?;
        file.rdma.rate_limit()?;
        let retention = file.history.retention;
        ensure!(
            retention.is_zero() || (Duration::from_secs(10)..=3660 * DAY).contains(&retention),
            "`history.retention` is {}, but must be from 10 s to 10 years, or \"0s\" to keep no history",
            humantime::format_duration(retention)
        );

        let mut settings = Settings::default();
        (settings.layout, settings.clock, settings.probes) = (file.layout, file.clock, file.probes);
        (settings.estimator, settings.adapter, settings.holdover) =
            (file.estimator, file.adapter, file.holdover);
        settings.failover = file.failover;
        let hosts = hosts::expand(&file.hosts, file.network.port)?;
        let members = hosts
            .iter()
            .map(|host| Member::new(&host.name, host.rack.clone()))
            .collect();
        let secrets = read_key(&file.key_file)?;
        let (sealing, others) = secrets.split_first().context("there is no key")?;
        let key = others
            .iter()
            .fold(Key::new(file.cluster.trim(), sealing), Key::also_accepting);

        // Hosts compare a hash of the file. It ignores formatting, and the key's path, which may differ.
        let mut content: toml::Table = parse_toml(text)?;
        content.remove("key_file");
        let expanded = hosts.iter().map(|host| {
            let Address { host: ip, port } = &host.address;
            format!("{} {ip} {port} {:?}", host.name, host.rack)
        });
        content.insert("hosts".into(), Vec::from_iter(expanded).into());
        let roster = Roster::new(members, settings, key)?
            .with_open(file.open)
            .with_generation(file.generation)
            .with_fingerprint_of(content.to_string().to_lowercase().as_bytes());
        let mut config = Self {
            roster: Arc::new(roster.clone()),
            hosts,
            key_file: file.key_file,
            network: file.network,
            rdma: file.rdma,
            history: file.history,
            utc: UtcSettings::default(),
            join: None,
        };
        let find = |name: &str| match config.find(name) {
            Err(_) if file.open => hosts::check_name(name.trim()).map(|_| HostId::of(name.trim())),
            found => found
                .map(Host::id)
                .map_err(|_| anyhow!("no host is called {name:?}; name one of `hosts`")),
        };
        config.utc = file.utc.check(&Vec::from_iter(roster.founders()), find)?;
        let references = config.utc.references.as_ref();
        let references = references.map(|all| all.iter().map(|it| it.0).collect());
        config.roster = Arc::new(roster.with_references(references));
        Ok(config)
    }

    pub fn set_join(&mut self, address: &str) -> Result<()> {
        self.join =
            Some(hosts::parse_address(address.trim(), self.network.port).context("--join")?);
        Ok(())
    }

    pub fn host(&self, id: HostId) -> Option<&Host> {
        Some(&self.hosts[self.roster.position(id)?])
    }

    /// A reference's name, though it may not have joined.
    pub fn reference_name(&self, id: HostId) -> &str {
        let named = self.utc.references.iter().flatten().find(|it| it.0 == id);
        named.map_or(self.roster.name(id), |it| &it.1)
    }

    /// Takes a roster of the same listed hosts, with other joined ones.
    pub fn set_roster(&mut self, roster: Arc<Roster>) {
        let joined = roster.members()[roster.listed()..].iter().map(|member| {
            let address = roster.joined_address(member.id);
            let port = address.map_or(self.network.port, |it| it.port());
            Host {
                name: member.name.clone(),
                address: Address::of(address.map(|it| it.ip()), port),
                rack: None,
            }
        });
        self.hosts.splice(roster.listed().., joined);
        self.roster = roster;
    }

    /// The host that runs under `name`. In an open cluster that may be an unlisted one, at the
    /// address from which it reaches the candidates. It blocks while their names are looked up.
    pub fn own_host(&self, name: &str) -> Result<Host> {
        let name = name.trim();
        match self.find(name) {
            Err(_) if self.roster.is_open() => {}
            found => return found.cloned(),
        }
        ensure!(
            !holds_key(name),
            "this host's name looks like a key; pass another --name"
        );
        hosts::check_name(name).context("this host cannot join; pass another --name")?;
        let candidates = self.roster.candidates().filter_map(|id| self.host(id));
        let addresses = candidates.map(|host| &host.address).chain(&self.join);
        let mut addresses = addresses.flat_map(|it| it.look_up().unwrap_or_default());
        let ip = addresses.find_map(|address| {
            // Connecting sends nothing, and has the kernel choose the route.
            let any = if address.is_ipv4() {
                "0.0.0.0:0"
            } else {
                "[::]:0"
            };
            let socket = UdpSocket::bind(any).ok()?;
            socket
                .connect(address)
                .and_then(|()| socket.local_addr())
                .ok()
        });
        Ok(Host {
            name: name.into(),
            address: Address::of(ip.map(|it| it.ip()), self.network.port),
            rack: None,
        })
    }

    /// Whether the layout has either host follow the other, as parent, backup or neighbor.
    pub fn are_linked(&self, one: HostId, other: HostId) -> bool {
        let follows = |one, other| {
            self.roster.seat(one).is_some_and(|seat| {
                [seat.parent, seat.backup].contains(&Some(other)) || seat.neighbors.contains(&other)
            })
        };
        follows(one, other) || follows(other, one)
    }

    /// The host called `name`, which may have or lack a domain if that leaves only one host.
    pub fn find(&self, name: &str) -> Result<&Host> {
        let place = hosts::place_of(name, &self.hosts).with_context(|| {
            let (name, names) = (name.trim(), hosts::names(&self.hosts));
            format!("no host is called {name:?}; add it to `hosts`, set `open = true`, or pass --name with one of: {names}")
        })?;
        Ok(&self.hosts[place])
    }
}

/// An error quotes the line at fault, and is itself one line.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        // A key that is missing from the top level has no place.
        let span = error.span().filter(|span| span.end > 0);
        let place = span.map_or(String::new(), |span| {
            let before = text.bytes().take(span.start);
            let index = before.filter(|&byte| byte == b'\n').count();
            let quoted = text.lines().nth(index).unwrap_or_default();
            format!("line {}, `{}`: ", index + 1, line(quoted.trim()))
        });
        let above = error.span().and_then(|it| text.get(..it.start)).unwrap_or_default();
        let is_in_table = above.lines().any(|it| it.trim_start().starts_with('[') && it.contains(']'));
        let advice = match is_in_table && error.message().starts_with("unknown field") {
            true => "; it counts as a key of the last [table] above it, so move any other to the top of the file",
            false => "",
        };
        anyhow!("{place}{}{advice}", line(error.message()))
    })
}

/// Reads a text file of at most 16 MiB, unless it is a key.
pub fn read_text(path: &Path) -> Result<String> {
    let text = text::read_any_text(path)?;
    ensure!(
        key::parse(&text).is_none(),
        "{}: this is a key; pass the file that was meant, such as the configuration beside it",
        path.display()
    );
    Ok(text)
}

/// The host entries of a command line, followed by those of its host file.
pub fn host_entries(given: &[String], hostfile: Option<&Path>) -> Result<Vec<String>> {
    let mut entries = Vec::from_iter(given.iter().map(|entry| hosts::tidy(entry)));
    if let Some(path) = hostfile {
        let text = read_text(path).context("cannot read the host file")?;
        entries.extend(hostfile::entries(&text));
        ensure!(!entries.is_empty(), "{} names no host", path.display());
    }
    hostlist::check_ranges(&entries)?;
    Ok(entries)
}
