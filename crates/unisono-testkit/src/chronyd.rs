//! The real chronyd, and a stand-in whose `tracking` reply a test chooses.

use std::fs::{self, DirBuilder};
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::DirBuilderExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use crate::SECOND;
use crate::command::{Process, finish};
use crate::truth::realtime_ns;

/// It runs with `-x`, and without the right to set the clock.
pub struct Chronyd {
    _process: Process,
    directory: TempDir,
}

impl Chronyd {
    /// `unshare` is that command, in the namespace of a rig's host.
    pub fn start(mut unshare: Command, settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let own = directory.path().join("own");
        DirBuilder::new().mode(0o700).create(&own).unwrap();
        let [config, control, pid] =
            ["conf", "control", "pid"].map(|it| own.join(it).display().to_string());
        let text = format!(
            "{settings}\nbindcmdaddress {control}\nbindcmdaddress 127.0.0.1\npidfile {pid}\n"
        );
        fs::write(&config, text).unwrap();
        unshare
            .args(["--ipc", "setpriv", "--pdeathsig", "KILL"])
            .args(["--bounding-set", "-sys_time", "--inh-caps", "-sys_time"])
            .args(["chronyd", "-x", "-d", "-4", "-u", "root", "-f", &config])
            .stderr(Stdio::null());
        let _process = Process(unshare.spawn().unwrap());
        Self {
            _process,
            directory,
        }
    }

    /// The comma-separated answer of `chronyc`.
    pub fn ask(&self, what: &str) -> String {
        let control = self.directory.path().join("own/control");
        finish(
            Command::new("chronyc")
                .args(["-c", "-h"])
                .arg(control)
                .arg(what),
        )
        .stdout
    }
}

/// A reply, laid out as in chrony's candm.h. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub status: u16,
    /// The source's id, which is also its address unless `is_server` is false.
    pub id: [u8; 4],
    pub is_server: bool,
    pub stratum: u16,
    pub leap: u16,
    pub age: f64,
    pub correction: f64,
    pub delay: f64,
    pub dispersion: f64,
}

impl Reply {
    /// Within 100 µs, by a server at an address for documentation.
    pub const GOOD: Self = Self {
        status: 0,
        id: [192, 0, 2, 1],
        is_server: true,
        stratum: 2,
        leap: 0,
        age: 1.0,
        correction: 0.0,
        delay: 100e-6,
        dispersion: 50e-6,
    };

    fn encode(&self, request: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; 104];
        let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
        put(0, &[6, 2, 0, 0, 0, 33, 0, 5]);
        put(16, &request[8..12]);
        put(28, &self.id);
        put(32, &self.id.map(|it| it * u8::from(self.is_server)));
        let halves = [
            (8, self.status),
            (48, self.is_server.into()),
            (52, self.stratum),
            (54, self.leap),
        ];
        halves
            .iter()
            .for_each(|&(at, it)| put(at, &it.to_be_bytes()));
        let updated = realtime_ns() as f64 / 1e9 + self.correction - self.age;
        put(56, &(updated as u64).to_be_bytes());
        for (at, value) in [
            (68, self.correction),
            (92, self.delay),
            (96, self.dispersion),
            (100, 64.0),
        ] {
            let exponent = (value.abs().log2().floor() as i32).clamp(-60, 60) + 2;
            let coefficient = (value * 2f64.powi(25 - exponent)).round() as i32;
            put(
                at,
                &(exponent << 25 | coefficient & 0x1ff_ffff).to_be_bytes(),
            );
        }
        bytes.truncate(if self.status == 0 { 104 } else { 28 });
        bytes
    }
}

type Script = Box<dyn Fn() -> Option<Reply> + Send>;

/// It answers on loopback until it is dropped.
pub struct FakeChronyd {
    pub address: SocketAddr,
    script: Arc<Mutex<Script>>,
}

impl FakeChronyd {
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(SECOND)).unwrap();
        let script = Arc::new(Mutex::<Script>::new(Box::new(|| Some(Reply::GOOD))));
        let (address, weak) = (socket.local_addr().unwrap(), Arc::downgrade(&script));
        thread::spawn(move || {
            while let Some(script) = weak.upgrade() {
                let mut request = [0; 200];
                if let Ok((104, from)) = socket.recv_from(&mut request)
                    && request[..6] == [6, 1, 0, 0, 0, 33]
                    && let Some(reply) = script.lock().unwrap()()
                {
                    let _ = socket.send_to(&reply.encode(&request), from);
                }
            }
        });
        Self { address, script }
    }

    /// `script` gives each reply from now on, or none.
    pub fn answer(&self, script: impl Fn() -> Option<Reply> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }
}
