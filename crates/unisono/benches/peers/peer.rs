//! chronyd and ptp4l, run without the right to set the clock, and what they say of their offsets.
//!
//! All hosts of the rig share one clock, so any offset that a client estimates is its error.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::{ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Pid;
use tempfile::TempDir;
use unisono_testkit::command::Process;
use unisono_testkit::network::{Testnet, in_namespace};
use unisono_testkit::{checkout, eventually};

use crate::figures::Program;
use crate::hosts::{LEAF, ROOT};

/// Each query costs chronyd CPU time, which is measured. So send few, against its 128 packets a second.
const ASK_EVERY: Duration = Duration::from_millis(100);
const FASTEST: &str = "minpoll -7 maxpoll -7 xleave extfield F323";
const PTP: &str = "[global]
time_stamping software
clock_servo ntpshm
kernel_leap 0
logAnnounceInterval -2
logSyncInterval -7
logMinDelayReqInterval -7
summary_interval -7";

/// In nanoseconds.
pub struct Sample {
    pub error: i64,
    pub bound: Option<i64>,
}

/// A client on the leaf, with a server of its own on the root.
pub struct Peer {
    chronyc: Option<Process>,
    output: Lines<BufReader<ChildStdout>>,
    client: Process,
    _server: Process,
    _directory: TempDir,
}

impl Peer {
    /// `ips` are the root's and the leaf's.
    pub fn start(program: Program, net: &Testnet, ips: [IpAddr; 2]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o700)).unwrap();
        let [server, client] = configurations(program, ips);
        let start = |place: usize, text: String| {
            let own = directory.path().join(place.to_string());
            let (file, own) = (own.with_extension("conf"), own.display());
            let mut command = in_namespace(&net.namespace(place), "unshare");
            command.args("--ipc setpriv --bounding-set -sys_time --inh-caps -sys_time".split(' '));
            let text = if program == Program::Ptp4l {
                command.arg(tool("ptp4l")).args(["-m", "-q", "-i", "eth0"]);
                format!("{text}\nuds_address {own}.sock\n")
            } else {
                let flags = ["-x", "-d", "-4", "-u", "root"];
                command.arg(tool("chronyd")).args(flags);
                format!("{text}\ncmdport 0\nbindcmdaddress {own}.sock\npidfile {own}.pid\n")
            };
            fs::write(&file, text).unwrap();
            command.arg("-f").arg(file).stderr(Stdio::null());
            Process(command.stdout(Stdio::piped()).spawn().unwrap())
        };
        let (server, mut client) = (start(ROOT, server), start(LEAF, client));
        let mut chronyc = (program != Program::Ptp4l).then(|| {
            let socket = directory.path().join(format!("{LEAF}.sock"));
            eventually("chronyd's socket", || socket.exists().then_some(()));
            let mut command = Command::new(tool("chronyc"));
            command.args(["-c", "-n", "-h"]).arg(socket);
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            Process(command.spawn().unwrap())
        });
        let speaker = chronyc.as_mut().unwrap_or(&mut client);
        Self {
            output: BufReader::new(speaker.0.stdout.take().unwrap()).lines(),
            chronyc,
            client,
            _server: server,
            _directory: directory,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.client.0)
    }

    /// Waits for the next sample. There is none while the client is not synchronized.
    pub fn sample(&mut self) -> Option<Sample> {
        let mut next_line = || self.output.next().expect("the peer ended").unwrap();
        let Some(chronyc) = &mut self.chronyc else {
            let line = next_line();
            let mut words = line.split_once("master offset")?.1.split_whitespace();
            let error = words.next()?.parse::<i64>().unwrap().abs();
            return Some(Sample { error, bound: None });
        };
        sleep(ASK_EVERY);
        writeln!(chronyc.0.stdin.as_ref().unwrap(), "tracking").unwrap();
        let line = next_line();
        let fields = Vec::from_iter(line.split(','));
        let nanos = |number: usize| fields[number - 1].parse::<f64>().unwrap() * 1e9;
        // The correction that `-x` withholds, the root delay and the root dispersion.
        (fields.last() == Some(&"Normal")).then(|| Sample {
            error: nanos(5).abs().round() as i64,
            bound: Some((nanos(11) / 2.0 + nanos(12)).round() as i64),
        })
    }
}

fn tool(name: &str) -> std::path::PathBuf {
    let path = checkout().join("target/tools/bin").join(name);
    assert!(path.exists(), "run scripts/install-test-packages first");
    path
}

/// The server's and the client's.
fn configurations(program: Program, [root, leaf]: [IpAddr; 2]) -> [String; 2] {
    let served = |port: u16, options: &str| {
        [
            format!("port {port}\nlocal stratum 1\nallow {leaf}"),
            format!("port 0\nserver {root} port {port} {options}"),
        ]
    };
    match program {
        Program::Chrony64 => served(1122, "minpoll -6 maxpoll -6 xleave"),
        Program::Chrony128 => served(1123, &format!("{FASTEST} filter 15")),
        Program::ChronyQuantile => {
            served(1125, &format!("{FASTEST} maxdelayquant 0.05 minsamples 32"))
        }
        Program::ChronyPeer => [
            format!("port 1124\nlocal stratum 1\npeer {leaf} port 1124 {FASTEST} noselect"),
            format!("port 1124\npeer {root} port 1124 {FASTEST} maxdelay 20e-6 minsamples 64"),
        ],
        Program::Ptp4l => ["masterOnly", "slaveOnly"].map(|role| format!("{PTP}\n{role} 1")),
        Program::Unisono => unreachable!("unisono is no peer"),
    }
}
