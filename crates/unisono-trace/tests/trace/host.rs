//! A host whose clocks are known functions of true time, and a place to align its traces.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use unisono_core::time::{Interval, SECOND, Time};
use unisono_trace::align::{Alignment, Request, Summary};
use unisono_trace::history::{Condenser, Owner, Provenance, Reading, Sample, Span, Writer};

/// Cluster time at the start: 1,800,000,000 s.
pub const EPOCH: i64 = 1_800_000_000 * SECOND;
/// The raw clock at the start, and how far the boot clock is ahead of the monotonic one.
pub const RAW: i64 = 77 * SECOND;
pub const ASLEEP: i64 = 500 * SECOND;
pub const SLICE: i64 = SECOND / 8;
pub const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// What a daemon sees at `since` from the start, with the truth at the very edge of its bound.
pub fn sample(since: i64, monotonic_ns: i64, lead_ns: i64, timeline: u64) -> Sample {
    let bound = Interval {
        earliest: Time::new(EPOCH + since),
        latest: Time::new(EPOCH + since + 2000),
    };
    Sample {
        reading: Reading {
            counter_ns: since,
            system_ns: monotonic_ns + lead_ns,
            lead_ns,
            error_ns: 1,
            leads: Some([(RAW + since - monotonic_ns, 1), (ASLEEP, 1)]),
        },
        slack_ns: Some(0),
        estimate_ns: EPOCH + since,
        bound,
        carried: Some(bound),
        promised: None,
        parts: None,
        provenance: Arc::new(Provenance {
            timeline,
            term: 1,
            root: "head".into(),
            parent: Some("head".into()),
            ..Provenance::default()
        }),
    }
}

/// The first sample only gives the clock's earlier reading.
pub fn condense(samples: impl IntoIterator<Item = Sample>) -> Vec<Span> {
    let mut samples = samples.into_iter();
    let mut condenser = Condenser::new(samples.next().unwrap().reading);
    samples.for_each(|sample| condenser.push(sample));
    condenser.interrupt();
    condenser.drain().collect()
}

pub fn writer(state_dir: &Path, host: &str, boot: &str, retention: Duration) -> Writer {
    let owner = Owner {
        host: host.into(),
        machine: format!("machine-{host}.example"),
        boot: boot.into(),
    };
    Writer::new(state_dir, owner, retention)
}

pub fn write(state_dir: &Path, host: &str, spans: &[Span]) {
    let mut writer = writer(state_dir, host, "boot", WEEK);
    for span in spans {
        assert!(writer.append(span).unwrap());
    }
}

pub struct Bench(pub TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Nine seconds of a host whose system clock is `ahead_ns` off, and gains `ppm`.
    pub fn host(&self, directory: &str, ahead_ns: i64, ppm: i64, timeline: u64) -> &Self {
        let at = |since| {
            sample(
                since,
                since + since * ppm / 1_000_000,
                EPOCH + ahead_ns,
                timeline,
            )
        };
        let spans = condense((-1..=72).map(|slice| at(slice * SLICE)));
        let name = directory.rsplit('/').next().unwrap();
        write(&self.path("clocks").join(directory), name, &spans);
        self
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn note(&self, directory: &str, rank: u64, job: &str, began_ns: i64) -> &Self {
        let host = directory.rsplit('/').next().unwrap();
        let note = serde_json::json!({
            "version": 1, "rank": rank, "host": host, "job": job, "began_ns": EPOCH + began_ns,
        });
        self.file(
            &format!("clocks/{directory}/ranks/{rank}.json"),
            note.to_string(),
        )
    }

    pub fn request(&self, traces: &[&str]) -> Request {
        let mut request = Request::default();
        request.inputs.traces = traces.iter().map(|name| self.path(name)).collect();
        (request.inputs.histories, request.out) = (vec![self.path("clocks")], self.path("out"));
        request
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

pub fn run(request: &Request) -> anyhow::Result<Summary> {
    Alignment::new(request, &|_| true).and_then(|it| it.run(&|_| true))
}

/// A trace in today's dialect, with its base after its events. `host` may be empty.
pub fn trace(rank: u64, host: &str, events: &str) -> String {
    let host = match host {
        "" => String::new(),
        name => format!(r#""host_name":"{name}","#),
    };
    format!(
        r#"{{{host}"traceEvents":[{events}],"distributedInfo":{{"rank":{rank}}},"baseTimeNanoseconds":{EPOCH}}}"#
    )
}

pub const EVENT: &str = r#"{"ph":"X","name":"a","pid":1,"tid":1,"ts":2000000.001,"dur":5.5}"#;
