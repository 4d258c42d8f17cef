//! Both readers are given copies of real daemons' pages, and the same counter readings.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::thread::sleep;

use tempfile::TempDir;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::host::Host;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

use super::probe::{C, GO, Probe};

// Offsets from docs/reference/page.md.
const VERSION: usize = 8;
const COUNTER: usize = 16;
const SEQUENCE: usize = 128;
const SLOTS: [usize; 2] = [256, 768];
const HORIZON: usize = 56;
const EXPIRY: usize = 72;
const SEGMENTS: [usize; 3] = [80, 104, 128];
const PLAIN_SPAN: usize = 152;
const STATE: usize = 168;
const IDENTITY: usize = 184;
const OFFSET: usize = 192;
const OFFSET_IS_KNOWN: usize = 200;
const UTC: usize = 256;
const UTC_PLAIN_SPAN: usize = 336;
const UTC_DISPUTED: usize = 344;

#[derive(Clone)]
struct Page(Vec<u8>);

impl Page {
    /// The copy names the raw clock as its counter, since the probes can stop that one.
    fn record(host: &Host) -> Self {
        let read = || fs::read(host.run_dir().join("page")).ok();
        let mut page = eventually("a page that holds still", || {
            read()
                .filter(|first| read().as_ref() == Some(first))
                .map(Self)
        });
        page.0[COUNTER] = 1;
        for slot in SLOTS {
            page.0[slot + IDENTITY] = 1;
        }
        page
    }

    fn word(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.0[at..at + 8].try_into().unwrap())
    }

    fn with_word(mut self, at: usize, value: u64) -> Self {
        self.0[at..at + 8].copy_from_slice(&value.to_ne_bytes());
        self
    }

    fn slot(&self) -> usize {
        SLOTS[(self.word(SEQUENCE) & 1) as usize]
    }

    fn field(&self, at: usize) -> u64 {
        self.word(self.slot() + at)
    }

    fn with(&self, fields: &[(usize, u64)]) -> Self {
        let set = |page: Self, &(at, value)| page.with_word(self.slot() + at, value);
        fields.iter().fold(self.clone(), set)
    }

    /// The ticks around each one at which the evaluation changes, and some between those.
    fn instants(&self, random: &mut fastrand::Rng) -> Vec<u64> {
        let mut edges = Vec::from(SEGMENTS.map(|at| self.field(at)));
        for (fit, span) in [(0, PLAIN_SPAN), (UTC, UTC_PLAIN_SPAN)] {
            let base = self.field(fit);
            edges.push(base);
            edges.extend([fit + HORIZON, fit + EXPIRY, span].map(|at| base + self.field(at)));
        }
        edges.retain(|edge| (1..i64::MAX as u64).contains(edge));
        edges.push(1);
        edges.sort_unstable();
        edges.dedup();
        let mut instants = Vec::from_iter(edges.iter().flat_map(|&at| [at - 1, at, at + 1]));
        for pair in edges.windows(2) {
            instants.extend([(); 10].map(|()| random.u64(pair[0]..pair[1])));
        }
        instants
    }
}

struct Comparison {
    probes: [Probe; 2],
    random: fastrand::Rng,
    /// How often each request gave each result code.
    seen: BTreeMap<(&'static str, i32), u64>,
}

impl Comparison {
    fn new() -> Self {
        Self {
            probes: [&GO, &C].map(|program| Probe::start(&mut Command::new(&**program))),
            random: fastrand::Rng::with_seed(1),
            seen: BTreeMap::new(),
        }
    }

    fn check(&mut self, what: &str, page: &Page) {
        let run_dir = TempDir::new().unwrap();
        fs::write(run_dir.path().join("page"), &page.0).unwrap();
        let [go, c] = self.probes.each_mut().map(|it| it.open(run_dir.path()));
        assert_eq!(go, c, "Go and C, opening {what}");
        if let Err(code) = go {
            *self.seen.entry(("open", code)).or_default() += 1;
            return;
        }
        for ticks in page.instants(&mut self.random) {
            for probe in &mut self.probes {
                probe.ask(&format!("at {ticks}")).unwrap();
            }
            for request in ["now", "utc"] {
                let [go, c] = self.probes.each_mut().map(|probe| probe.ask(request));
                let slot = Vec::from_iter((0..=UTC_DISPUTED).step_by(8).map(|at| page.field(at)));
                assert_eq!(
                    go, c,
                    "Go and C, for {request} at {ticks} in {what}: {slot:?}"
                );
                let code = go.err().unwrap_or(0);
                *self.seen.entry((request, code)).or_default() += 1;
            }
        }
    }

    #[track_caller]
    fn assert_saw(&self, request: &'static str, codes: &[i32]) {
        for &code in codes {
            assert!(self.seen.contains_key(&(request, code)), "{:?}", self.seen);
        }
    }
}

fn cluster_with_utc() -> Cluster {
    Cluster::new(Network::Loopback, 2)
        .configured("utc.references = ['h0']\nutc.system_clock_error.h0 = '1ms'")
}

fn await_utc(host: &Host) {
    let clock = host.clock();
    eventually("UTC", || clock.now_utc().ok());
}

#[test]
#[ignore = "needs Go"]
fn go_and_c_agree_on_recorded_pages_to_the_nanosecond() {
    let mut cluster = cluster_with_utc();
    let [root, follower] = &mut cluster.hosts[..] else {
        unreachable!()
    };
    follower.start();
    let mut pages = vec![Page::record(follower)];
    root.start();
    follower.await_time();
    for round in 0..24 {
        match round {
            8 => await_utc(follower),
            12 => follower.restart(),
            20 => root.kill(),
            _ => sleep(SECOND / 8),
        }
        pages.extend([&*root, follower].map(Page::record));
    }

    let mut comparison = Comparison::new();
    for (number, page) in pages.iter().enumerate() {
        comparison.check(&format!("page {number}"), page);
    }
    println!("{} pages: {:?}", pages.len(), comparison.seen);
    comparison.assert_saw("now", &[0, 9, 11]);
    comparison.assert_saw("utc", &[0, 9, 11]);
}

#[test]
#[ignore = "needs Go"]
fn go_and_c_agree_on_altered_pages() {
    let cluster = cluster_with_utc().started();
    await_utc(&cluster.hosts[1]);
    let page = Page::record(&cluster.hosts[1]);
    let identity = page.field(IDENTITY);
    let state = |state| page.with(&[(STATE, state), (PLAIN_SPAN, 0), (UTC_PLAIN_SPAN, 0)]);
    let no_utc = page.with(&[(UTC + EXPIRY, 0), (UTC_PLAIN_SPAN, 0)]);
    let offset = |ns: i64, known| page.with(&[(OFFSET, ns as u64), (OFFSET_IS_KNOWN, known)]);

    let mut comparison = Comparison::new();
    for (what, page) in [
        ("a short page", Page(page.0[..200_703].into())),
        ("a longer page", Page([&page.0[..], &[7; 4096]].concat())),
        ("other magic", page.clone().with_word(0, 1)),
        ("version 0", page.clone().with_word(VERSION, 0)),
        ("version 2", page.clone().with_word(VERSION, 2)),
        ("a withdrawal", state(2)),
        ("an unknown state", state(3)),
        ("another boot", page.with(&[(IDENTITY, identity ^ 1 << 16)])),
        ("a newer record", page.with(&[(IDENTITY, identity + 256)])),
        ("an unknown counter", page.with(&[(IDENTITY, identity + 8)])),
        ("no identity", page.with(&[(IDENTITY, 0)])),
        (
            "a late curve",
            page.with(&[(SEGMENTS[0], page.field(0) + 9)]),
        ),
        ("a dispute", no_utc.with(&[(UTC_DISPUTED, 1)])),
        ("no UTC", no_utc),
        ("a writer that is ahead", offset(5_000_000, 1)),
        ("a writer that is behind", offset(-5_000_000, 1)),
        ("no stated offset", offset(0, 0)),
    ] {
        comparison.check(what, &page);
    }
    comparison.assert_saw("open", &[3, 4, 5]);
    comparison.assert_saw("now", &[0, 6, 10]);
    comparison.assert_saw("utc", &[0, 10, 19, 20]);
}
