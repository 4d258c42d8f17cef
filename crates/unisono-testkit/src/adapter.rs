//! A cluster on modeled adapters, and a judge that knows each adapter's counter exactly.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use unisono_client::{Clock, Time};

use crate::build::compile;
use crate::cluster::Cluster;
use crate::command::finish;
use crate::judge::Judge;
use crate::network::Network;
use crate::report::{Report, Samples};
use crate::truth::raw_ns;
use crate::{checkout, eventually, rig};

pub const NANOS: i64 = 1_000_000_000;

/// The counter of rigs/hca_counter.h. It shows 0 at `zero_at`, on the raw clock.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub khz: i64,
    pub bits: u32,
    pub ppm: i64,
    pub zero_at: i64,
}

impl Counter {
    pub fn at(&self, instant: i64) -> u64 {
        let scaled =
            i128::from(instant - self.zero_at) * i128::from(self.khz * (1_000_000 + self.ppm));
        scaled.div_euclid(10i128.pow(12)) as u64 & (u64::MAX >> (64 - self.bits))
    }
}

pub struct Fabric {
    pub cluster: Cluster,
    /// Of each host's first device. Changes take effect at the start.
    pub counters: Vec<Counter>,
    /// The names of every host's devices, of which so many are judged.
    devices: Vec<String>,
    judged: usize,
    directory: TempDir,
}

impl Fabric {
    /// Hosts on InfiniBand that probe over RDMA only and ask no administrator, unless `settings`
    /// say otherwise. None is started.
    pub fn new(count: usize, settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let verbs = compile(&rig("model_hca.c"), directory.path());
        let umad = checkout().join("crates/unisono-rdma/tests/umad_double.c");
        let umad = compile(&umad, directory.path());
        let mut cluster = Cluster::new(Network::Loopback, count)
            .configured(&format!(
                "network.transport = 'rdma'
                [rdma]
                verbs_library = {verbs:?}
                umad_library = {umad:?}
                query_administrator = false"
            ))
            .configured(settings);
        for (place, host) in cluster.hosts.iter_mut().enumerate() {
            host.env("MODEL_HCA_DIR", directory.path().display())
                .env("MODEL_HCA_LID", place + 1)
                .env("UMAD_DOUBLE_PATH", directory.path().join("path").display());
        }
        let counter = |place: usize| Counter {
            khz: 156_250,
            bits: 48,
            ppm: [9, -31, 27, -14][place % 4],
            zero_at: -1_234_567_891 * place as i64,
        };
        Self {
            cluster,
            counters: (0..count).map(counter).collect(),
            devices: vec!["model0".into()],
            judged: 1,
            directory,
        }
    }

    /// Gives every host these devices, each on a fabric of its own name. The first `judged` have their conversions judged.
    pub fn with_devices(mut self, names: &[&str], judged: usize) -> Self {
        (self.devices, self.judged) = (names.iter().map(|&it| it.into()).collect(), judged);
        self.set_all("DEVICES", names.join(","));
        for name in names {
            self.set_all(&format!("{name}_FABRIC"), name);
        }
        self
    }

    /// Hosts as DGX B200s are, with default settings: eight rails on separate fabrics, the first of which is
    /// `mlx5_4`; four ports that lead to the host's NVSwitch; and a management bond of two RoCE cards.
    pub fn of_gpu_hosts(count: usize) -> Self {
        let names = [4, 5, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 12, 13].map(|it| format!("mlx5_{it}"));
        let fabric = Self::new(count, "network.transport = 'auto'");
        let mut fabric = fabric.with_devices(&names.each_ref().map(String::as_str), 8);
        fabric.set_all("FIRST_QPN", 300);
        for place in 0..count {
            for name in &names[8..12] {
                fabric.set(place, &format!("{name}_FABRIC"), format!("switch{place}"));
            }
            for (card, name) in names[12..].iter().enumerate() {
                let bond = [
                    ("LINK", "roce"),
                    ("FABRIC", "bond"),
                    ("BOND_SIZE", "2"),
                    ("BOND_PLACE", &card.to_string()),
                ];
                bond.iter()
                    .for_each(|(key, value)| fabric.set(place, &format!("{name}_{key}"), value));
            }
        }
        fabric
    }

    /// The counter of a host's device, by its place among the names.
    pub fn counter(&self, place: usize, device: usize) -> Counter {
        let (first, device) = (self.counters[place], device as i64);
        Counter {
            ppm: first.ppm + 5 * device,
            zero_at: first.zero_at - 77_000_001 * device,
            ..first
        }
    }

    /// The model's library.
    pub fn library(&self) -> PathBuf {
        self.directory.path().join("model_hca.so")
    }

    /// Gives one host's adapter a setting of rigs/model_hca.c.
    pub fn set(&mut self, place: usize, name: &str, value: impl ToString) {
        self.cluster.hosts[place].env(&format!("MODEL_HCA_{name}"), value);
    }

    pub fn set_all(&mut self, name: &str, value: impl ToString) {
        (0..self.counters.len()).for_each(|place| self.set(place, name, value.to_string()));
    }

    /// Makes the counters wrap one after another from `first` on. Gives the instant of the last.
    pub fn wrap_from(&mut self, first: i64) -> i64 {
        for (place, counter) in self.counters.iter_mut().enumerate() {
            counter.zero_at = first + place as i64 * 300_000_007;
        }
        self.counters.last().unwrap().zero_at
    }

    /// From now on the administrator answers, with this path.
    pub fn answer(&self, service_level: u8, mtu: u8, rate: u8) {
        let path = self.directory.path().join("path");
        fs::write(path, [service_level, mtu, rate]).unwrap();
    }

    pub fn trace(&mut self, place: usize) -> Trace {
        let path = self.cluster.hosts[place].directory.join("trace");
        self.set(place, "TRACE", path.display());
        Trace(path)
    }

    /// Starts every host, and waits until each one's time can be read.
    pub fn start(&mut self) {
        for place in 0..self.counters.len() {
            for (device, name) in self.devices.clone().iter().enumerate() {
                let Counter {
                    khz,
                    bits,
                    ppm,
                    zero_at,
                } = self.counter(place, device);
                for (key, value) in [
                    ("KHZ", khz),
                    ("BITS", bits.into()),
                    ("PPM", ppm),
                    ("EPOCH_NS", zero_at),
                ] {
                    self.set(place, &format!("{name}_{key}"), value);
                }
            }
            self.cluster.hosts[place].start();
        }
        let hosts = self.cluster.hosts.iter_mut();
        hosts.for_each(|host| host.await_time());
    }

    pub fn refuses_to_start(&self, place: usize, words: &[&str]) {
        finish(&mut self.cluster.hosts[place].daemon_command()).refused(words);
    }

    /// Waits until a host's link to the root satisfies `wanted`, and gives that link's status.
    #[track_caller]
    pub fn await_link(&self, place: usize, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("the link to the root", || {
            let status = self.cluster.hosts[place].status();
            let mut links = status["links"].as_array()?.iter();
            links
                .find(|link| link["peer"] == "h0" && wanted(link))
                .cloned()
        })
    }

    /// Waits until every host converts its adapters' ticks.
    pub fn judge(&self) -> AdapterJudge {
        let mut adapters = Vec::new();
        for (device, name) in self.devices[..self.judged].iter().enumerate() {
            for (place, host) in self.cluster.hosts.iter().enumerate() {
                let name = (self.devices.len() > 1).then(|| name.clone());
                let adapter = Adapter(host.clock(), name, self.counter(place, device));
                eventually("a fit of the adapter's clock", || {
                    adapter.convert(raw_ns()).ok()
                });
                adapters.push(adapter);
            }
        }
        AdapterJudge {
            pages: self.cluster.judge(),
            adapters,
        }
    }
}

/// A host's page, and one of its devices, which needs no name if it is alone.
struct Adapter(Clock, Option<String>, Counter);

impl Adapter {
    fn convert(&self, instant: i64) -> Result<Time, unisono_client::Error> {
        match &self.1 {
            Some(name) => self.0.device_to_cluster(name, self.2.at(instant)),
            None => self.0.adapter_to_cluster(self.2.at(instant)),
        }
    }
}

/// What one adapter was asked to do.
pub struct Trace(PathBuf);

impl Trace {
    /// Instant, rate, service level, and the LID or on RoCE the UDP source port.
    pub fn datagrams(&self) -> Vec<[i64; 4]> {
        self.lines("ud ")
    }

    /// Rate, service level, MTU and timeout.
    pub fn connections(&self) -> Vec<[i64; 4]> {
        self.lines("rc ")
    }

    fn lines<const N: usize>(&self, kind: &str) -> Vec<[i64; N]> {
        let numbers = |line: &str| {
            let words = line.strip_prefix(kind)?.strip_suffix('\n')?.split(' ');
            Vec::from_iter(words.map(|word| word.parse().unwrap()))
                .try_into()
                .ok()
        };
        let text = fs::read_to_string(&self.0).unwrap();
        text.split_inclusive('\n').filter_map(numbers).collect()
    }
}

/// Judges the pages as usual, and also what they make of each adapter's ticks at one true instant.
pub struct AdapterJudge {
    pages: Judge,
    adapters: Vec<Adapter>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub pages: Report,
    /// The distances of the conversions from those of the first host's first device: by device, then by host.
    pub errors: Vec<Samples>,
    pub half_widths: Samples,
    pub conversions: u64,
    pub failures: Vec<String>,
    /// Conversions that exclude another host's, or lie outside the reads around their instant.
    pub violations: u64,
}

impl AdapterJudge {
    /// Watches until the raw clock reads `end`.
    pub fn watch_until(&mut self, end: i64) -> Verdict {
        let mut verdict = Verdict {
            errors: vec![Samples::default(); self.adapters.len() - 1],
            ..Verdict::default()
        };
        while {
            self.pages.round();
            if let Err(error) = self.round(&mut verdict) {
                verdict.failures.push(error.to_string());
            }
            raw_ns() < end
        } {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        verdict.pages = self.pages.report();
        verdict
    }

    pub fn watch(&mut self, seconds: i64) -> Verdict {
        self.watch_until(raw_ns() + seconds * NANOS)
    }

    fn round(&self, verdict: &mut Verdict) -> Result<(), unisono_client::Error> {
        let root = &self.adapters[0].0;
        let (before, instant, after) = (root.now()?, raw_ns(), root.now()?);
        let times: Vec<_> = self
            .adapters
            .iter()
            .map(|it| it.convert(instant))
            .collect::<Result<_, _>>()?;
        let earliest = times
            .iter()
            .fold(before.earliest_ns, |most, time| most.max(time.earliest_ns));
        let latest = times
            .iter()
            .fold(after.latest_ns, |least, time| least.min(time.latest_ns));
        verdict.conversions += 1;
        verdict.violations += u64::from(earliest > latest);
        for (errors, time) in verdict.errors.iter_mut().zip(&times[1..]) {
            errors.push((time.estimate_ns - times[0].estimate_ns).abs());
            verdict
                .half_widths
                .push((time.latest_ns - time.earliest_ns) / 2);
        }
        Ok(())
    }
}

impl Verdict {
    /// Reads may fail, but some succeeded and none broke the promise.
    #[track_caller]
    pub fn assert_promise_kept(&self) {
        self.pages.assert_promise_kept();
        assert!(self.conversions > 0, "{:?}", self.failures.first());
        assert_eq!(self.violations, 0);
    }

    #[track_caller]
    pub fn assert_faultless(&self) {
        self.assert_promise_kept();
        self.pages.assert_faultless();
        assert_eq!(self.failures.first(), None);
    }
}
