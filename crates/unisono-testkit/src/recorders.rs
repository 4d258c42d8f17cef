//! Has the real `nsys`, `tcpdump` and OpenTelemetry SDK record on a clock that is 0.5 s and 40 ppm
//! wrong, aligns their files, and reads the outputs with the same tools.
//!
//! The truth is the root's page, sampled beside the kernel's clocks. No history has a part in it.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tempfile::TempDir;

use crate::build::compile_with;
use crate::cluster::Cluster;
use crate::command::{succeed, unisono};
use crate::network::Network;
use crate::truth::{Skew, raw_ns, realtime_ns};
use crate::{SECOND, checkout, rig};

/// How a format came back.
#[derive(Debug)]
pub struct Judged {
    pub count: usize,
    /// The largest distance of a time from the truth.
    pub error_ns: i64,
    /// How well the truth is known.
    pub doubt_ns: i64,
    /// What `align` stated.
    pub bound_ns: i64,
}

#[derive(Clone, Copy)]
struct Sample {
    raw_ns: i64,
    system_ns: i64,
    wrong_ns: i64,
    cluster_ns: i64,
}

struct Truth(Vec<Sample>);

impl Truth {
    /// What the clock `to` read when `from` read `ns`.
    fn at(&self, ns: i64, from: fn(&Sample) -> i64, to: fn(&Sample) -> i64) -> i64 {
        let next = self.0.partition_point(|it| from(it) <= ns);
        let [one, other] = [&self.0[next - 1], &self.0[next]];
        let share = (ns - from(one)) as f64 / (from(other) - from(one)) as f64;
        to(one) + (share * (to(other) - to(one)) as f64) as i64
    }
}

/// A root `h0` with a true clock, and `h1` with the wrong one.
pub struct Stage {
    cluster: Cluster,
    directory: TempDir,
}

impl Stage {
    pub fn start() -> Self {
        let mut cluster = Cluster::new(Network::Loopback, 2);
        (cluster.hosts[0].skew, cluster.hosts[1].skew) =
            (Skew::default(), Skew::ahead(500_000_000, 40.0));
        let cluster = cluster.started();
        thread::sleep(3 * SECOND);
        Self {
            cluster,
            directory: tempfile::tempdir().unwrap(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A report holds its program's whole environment, so this has none of the caller's.
    fn tool(&self, program: &str) -> Command {
        let tools = checkout().join("target/tools");
        let path = format!(
            "{0}/bin:{0}/python/bin:/usr/bin:/bin:/usr/sbin",
            tools.display()
        );
        let mut command = Command::new(program);
        command
            .current_dir(self.directory.path())
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.directory.path());
        command
    }

    fn on_wrong_clock(&self, program: &str) -> Command {
        let (skew, mut command) = (self.cluster.hosts[1].skew, self.tool(program));
        command
            .env(
                "LD_PRELOAD",
                compile_with(&rig("wrong_clock.c"), self.directory.path(), &[]),
            )
            .env("WRONG_CLOCK_OFFSET_NS", skew.offset_ns.to_string())
            .env("WRONG_CLOCK_PPM", skew.ppm.to_string())
            .env("WRONG_CLOCK_SINCE_NS", raw_ns().to_string());
        command
    }

    fn record(&self, command: &mut Command) -> Truth {
        let (root, skew, is_over) = (
            self.cluster.hosts[0].clock(),
            self.cluster.hosts[1].skew,
            AtomicBool::new(false),
        );
        let sample = || {
            let tries = (0..20).map(|_| {
                (
                    raw_ns(),
                    realtime_ns(),
                    root.now().unwrap().estimate_ns,
                    raw_ns(),
                )
            });
            let (before, system_ns, cluster_ns, after) =
                tries.min_by_key(|it| it.3 - it.0).unwrap();
            let wrong_ns = system_ns + skew.offset_ns + (skew.ppm * 1e-6 * before as f64) as i64;
            Sample {
                raw_ns: before.midpoint(after),
                system_ns,
                wrong_ns,
                cluster_ns,
            }
        };
        let mut samples = vec![sample()];
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    thread::sleep(SECOND / 20);
                    samples.push(sample());
                }
            });
            let outcome = command.output();
            is_over.store(true, Ordering::Relaxed);
            assert!(
                outcome.as_ref().is_ok_and(|it| it.status.success()),
                "{command:?}: {outcome:?}"
            );
        });
        samples.push(sample());
        Truth(samples)
    }

    /// Gives the widest bound.
    fn align(&self, words: &str) -> i64 {
        let [h0, h1] = [0, 1].map(|place| self.cluster.hosts[place].state_dir());
        let words = format!(
            "align --json --history {} --history {} {words}",
            h0.display(),
            h1.display()
        );
        let summary = unisono(self.directory.path(), &Vec::from_iter(words.split(' ')))
            .succeeded()
            .json();
        let traces = summary["traces"].as_array().unwrap().iter();
        traces
            .map(|it| it["bound_ns"].as_i64().unwrap())
            .max()
            .unwrap()
    }

    pub fn nsys(&self) -> Judged {
        let words = "profile -t nvtx,osrt -s none --cpuctxsw=none --export sqlite -o job python";
        let mut profile = self.on_wrong_clock("nsys");
        let truth = self.record(
            profile
                .args(words.split(' '))
                .arg(rig("recorders/marks.py"))
                .arg("marks"),
        );
        let bound_ns = self.align("--host job.sqlite=h1 --out nsys job.sqlite");
        let summary = succeed(
            self.tool("nsys")
                .args("stats -r nvtx_sum -f csv nsys/job.sqlite".split(' ')),
        );
        assert!(
            summary
                .lines()
                .any(|it| it.contains(",40,") && it.ends_with(":step")),
            "{summary}"
        );

        let query = "SELECT utcEpochNs + start FROM NVTX_EVENTS, TARGET_INFO_SESSION_START_TIME WHERE eventType = 34 ORDER BY start";
        let marks = numbers(&succeed(
            self.tool("sqlite3").args(["nsys/job.sqlite", query]),
        ));
        let around = numbers(&fs::read_to_string(self.path("marks")).unwrap());
        assert_eq!(2 * marks.len(), around.len());
        let judged = marks.iter().zip(around.chunks(2)).map(|(mark, raw)| {
            let true_ns = truth.at(raw[0].midpoint(raw[1]), |it| it.raw_ns, |it| it.cluster_ns);
            ((raw[1] - raw[0]) / 2, (mark - true_ns).abs())
        });
        // Of each burst, the mark whose instant is known best.
        let best = Vec::from_iter(
            Vec::from_iter(judged)
                .chunks(8)
                .flat_map(|it| it.iter().copied().min()),
        );
        Judged {
            count: best.len(),
            error_ns: best.iter().map(|it| it.1).max().unwrap(),
            doubt_ns: best.iter().map(|it| it.0).max().unwrap(),
            bound_ns,
        }
    }

    /// It captures the daemons' own probes. The kernel stamps them on the true clock, so a copy is put on the wrong one.
    pub fn tcpdump(&self) -> Judged {
        let address = self.cluster.hosts[1].address;
        let words = format!(
            "-i lo -Z root --nano -c 300 -w h0.pcap udp and dst {} and port {}",
            address.ip(),
            address.port()
        );
        let truth = self.record(self.tool("tcpdump").args(words.split(' ')));
        let (mut bytes, mut at, mut true_times) =
            (fs::read(self.path("h0.pcap")).unwrap(), 24, Vec::new());
        while at < bytes.len() {
            let [seconds, nanos, length] =
                [0, 4, 8].map(|it| u32::from_ne_bytes(*bytes[at + it..].first_chunk().unwrap()));
            let ns = i64::from(seconds) * 1_000_000_000 + i64::from(nanos);
            let wrong_ns = truth.at(ns, |it| it.system_ns, |it| it.wrong_ns);
            let words = [wrong_ns / 1_000_000_000, wrong_ns % 1_000_000_000]
                .map(|it| (it as u32).to_ne_bytes());
            bytes[at..at + 8].copy_from_slice(words.as_flattened());
            true_times.push(truth.at(ns, |it| it.system_ns, |it| it.cluster_ns));
            at += 16 + length as usize;
        }
        fs::write(self.path("h1.pcap"), bytes).unwrap();
        let bound_ns = self.align("--host h1.pcap=h1 --out pcap h1.pcap");
        self.align("--host h0.pcap=h0 --host h1.pcap=h1 --merge --out merged h0.pcap h1.pcap");
        let read = |file: &str| {
            let lines = succeed(
                self.tool("tcpdump")
                    .args(["-Z", "root", "-nqtt", "--nano", "-r", file]),
            );
            Vec::from_iter(lines.lines().map(|it| {
                it.split(' ')
                    .next()
                    .unwrap()
                    .replace('.', "")
                    .parse::<i64>()
                    .unwrap()
            }))
        };
        let (alone, mut merged) = (read("pcap/h1.pcap"), read("merged/merged.pcapng"));
        assert_eq!(
            (alone.len(), merged.len()),
            (true_times.len(), 2 * true_times.len())
        );
        let mut twice = true_times.repeat(2);
        twice.sort_unstable();
        merged.sort_unstable();
        let pairs = alone
            .iter()
            .zip(&true_times)
            .chain(merged.iter().zip(&twice));
        let error_ns = pairs
            .map(|(found, truth)| (found - truth).abs())
            .max()
            .unwrap();
        Judged {
            count: alone.len(),
            error_ns,
            doubt_ns: 500,
            bound_ns,
        }
    }

    /// It also checks that every child lies inside its parent, and that none did before.
    pub fn opentelemetry(&self) -> Judged {
        let script = rig("recorders/spans.py");
        let truth = self.record(
            self.on_wrong_clock("python")
                .arg(&script)
                .args(["call", "spans.jsonl"]),
        );
        let bound_ns = self.align("--out otlp spans.jsonl");
        let read = |file: &str| {
            let lines = succeed(self.tool("python").arg(&script).args(["read", file]));
            let span = |line: &str| {
                let words = Vec::from_iter(line.split(' ').map(String::from));
                (
                    words[1].clone(),
                    (
                        words[0].clone(),
                        words[2].clone(),
                        numbers(&words[3..].join(" ")),
                    ),
                )
            };
            HashMap::<_, _>::from_iter(lines.lines().map(span))
        };
        let [before, after] = ["spans.jsonl", "otlp/spans.jsonl"].map(read);
        let nested = [&before, &after].map(|spans| {
            let pairs = spans
                .values()
                .flat_map(|(_, parent, own)| Some((own, &spans.get(parent)?.2)));
            pairs
                .filter(|(own, outer)| outer[0] <= own[0] && own[1] <= outer[1])
                .count()
        });
        assert_eq!(nested, [0, before.len() / 2]);
        let errors = before.iter().flat_map(|(id, (host, _, times))| {
            let from: fn(&Sample) -> i64 = if host == "h1" {
                |it| it.wrong_ns
            } else {
                |it| it.system_ns
            };
            [0, 1].map(|end| {
                (after[id].2[end] - truth.at(times[end], from, |it| it.cluster_ns)).abs()
            })
        });
        Judged {
            count: before.len(),
            error_ns: errors.max().unwrap(),
            doubt_ns: 500,
            bound_ns,
        }
    }
}

fn numbers(text: &str) -> Vec<i64> {
    text.split_whitespace()
        .map(|it| it.parse().unwrap())
        .collect()
}
