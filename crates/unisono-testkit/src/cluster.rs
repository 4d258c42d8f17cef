//! A configuration that `unisono init` wrote, and the daemons that share it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tempfile::TempDir;
use toml::{Table, Value};

use crate::command::run_in;
use crate::host::Host;
use crate::judge::Judge;
use crate::network::{Network, Site, Testnet};
use crate::program;
use crate::truth::Skew;

/// A root, and the term in which it was elected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root {
    pub place: usize,
    pub term: u64,
}

/// Dropping it ends the daemons, then removes their network and their files.
#[derive(Debug)]
pub struct Cluster {
    /// Called `h0`, `h1` and so on. The first is the preferred root.
    pub hosts: Vec<Host>,
    site: Site,
    directory: TempDir,
}

impl Cluster {
    /// Hosts with wrong clocks, none of them started yet.
    pub fn new(network: Network, count: usize) -> Self {
        Self::with_layout(network, count, "auto")
    }

    pub fn with_layout(network: Network, count: usize, layout: &str) -> Self {
        Self::of_program(Path::new(program()), network, count, layout)
    }

    /// `program` writes the configuration, and is every host's daemon.
    pub fn of_program(program: &Path, network: Network, count: usize, layout: &str) -> Self {
        let (site, directory) = (Site::new(network, count), tempfile::tempdir().unwrap());
        let host = |place: usize| Host {
            name: format!("h{place}"),
            address: site.addresses[place],
            skew: Skew::of_host(place),
            program: program.into(),
            wrapper: Vec::new(),
            flags: Vec::new(),
            environment: Vec::new(),
            config: directory.path().join("cluster.toml"),
            directory: directory.path().join(format!("h{place}")),
            namespace: site.testnet.as_ref().map(|net| net.namespace(place)),
            daemon: None,
        };
        let hosts = Vec::from_iter((0..count).map(host));
        let mut entries = Vec::new();
        for host in &hosts {
            fs::create_dir(&host.directory).unwrap();
            entries.push(format!("{}={}", host.name, host.address));
        }
        let mut args = vec!["init", "--layout", layout];
        args.extend(entries.iter().map(String::as_str));
        run_in(directory.path(), program, &args).succeeded();
        let cluster = Self {
            hosts,
            site,
            directory,
        };
        match network {
            Network::Guest => cluster,
            // A real adapter in this machine would carry the probes out of the test's network.
            _ => cluster.configured("network.transport = 'udp'"),
        }
    }

    /// Merges TOML such as `holdover.max_age = '5s'` into the configuration.
    pub fn configured(self, settings: &str) -> Self {
        self.configure(settings);
        self
    }

    pub fn configure(&self, settings: &str) {
        let text = fs::read_to_string(self.config()).unwrap();
        let mut config: Table = text.parse().unwrap();
        merge(&mut config, settings.parse().unwrap());
        fs::write(self.config(), config.to_string()).unwrap();
    }

    /// Lists only the first hosts, and lets the others join. Those do not use their `address`.
    pub fn opened(self, listed: usize) -> Self {
        let entry = |host: &Host| format!("'{}={}'", host.name, host.address);
        let entries = Vec::from_iter(self.hosts[..listed].iter().map(entry)).join(", ");
        // The reserved port keeps hosts that join off the default one, which another program may have.
        let port = self.hosts[self.hosts.len() - 1].address.port();
        self.configured(&format!(
            "open = true\nhosts = [{entries}]\nnetwork.port = {port}"
        ))
    }

    pub fn config(&self) -> PathBuf {
        self.directory.path().join("cluster.toml")
    }

    pub fn key(&self) -> PathBuf {
        self.config().with_extension("key")
    }

    pub fn testnet(&self) -> &Testnet {
        self.site
            .testnet
            .as_ref()
            .expect("not in a rig's namespaces")
    }

    /// Starts every host, and waits until each one's time can be read.
    #[track_caller]
    pub fn started(mut self) -> Self {
        self.hosts.iter_mut().for_each(Host::start);
        self.hosts.iter_mut().for_each(Host::await_time);
        self
    }

    /// A judge of all hosts' pages. It keeps them open, and does not borrow the cluster.
    pub fn judge(&self) -> Judge {
        self.judge_of(&Vec::from_iter(0..self.hosts.len()))
    }

    pub fn judge_of(&self, places: &[usize]) -> Judge {
        let mut judge = Judge::new(self.median_clock());
        for &place in places {
            judge.add_host(&self.hosts[place]);
        }
        judge
    }

    /// The system clock on which the first hosts found a timeline, if they all run.
    pub fn median_clock(&self) -> Skew {
        let count = if self.hosts.len() < 3 { 1 } else { 3 };
        let mut clocks = Vec::from_iter(self.hosts[..count].iter().map(|it| it.skew));
        clocks.sort_by_cached_key(Skew::system_ns);
        clocks[count / 2]
    }

    /// Judges until the hosts at `places` follow one of them, and have fresh time from it.
    #[track_caller]
    pub fn await_root(&self, judge: &mut Judge, places: &[usize]) -> Root {
        let (began, mut agreed) = (Instant::now(), None);
        judge.watch_until(&format!("hosts {places:?} to agree on a root"), || {
            let mut roots = places.iter().map(|&place| self.root_of(place, began));
            let first = roots.next().flatten();
            agreed = first
                .filter(|root| places.contains(&root.place) && roots.all(|other| other == first));
            agreed.is_some()
        });
        agreed.unwrap()
    }

    /// The root that a host follows, if that root has confirmed the host's time after `since`.
    fn root_of(&self, place: usize, since: Instant) -> Option<Root> {
        let elapsed_ns = since.elapsed().as_nanos() as i64;
        let status = self.hosts[place].try_status()?;
        let is_root = |host: &Host| status["root"] == host.name.as_str();
        let root = Root {
            place: self.hosts.iter().position(is_root)?,
            term: status["term"].as_u64()?,
        };
        (status["state"] == "synced" && status["age_ns"].as_i64()? < elapsed_ns).then_some(root)
    }

    pub fn print_logs(&self) {
        for host in &self.hosts {
            eprintln!("--- the log of {}\n{}", host.name, host.log());
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
    }
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(into)), Value::Table(from)) => merge(into, from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
