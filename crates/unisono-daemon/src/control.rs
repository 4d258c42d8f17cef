//! The daemon's end of the control socket. Clients are served on threads of their own.

use std::fs::{self, Permissions};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use unisono_api::control::{
    Echo, LONGEST_REQUEST, PING, PingReply, SOCKET, STATUS, TELEMETRY, with_socket_path,
};
use unisono_api::status::Status;
use unisono_core::telemetry::{MAX_ON_DEMAND, Table};

use crate::host::ThisHost;
use crate::thread::spawn;

/// How long a client may keep the server waiting. The probe loop never waits for either.
const TIMEOUT: Duration = Duration::from_millis(250);
/// Telemetry can be far longer than the socket's buffer, so its reader gets more time.
const TELEMETRY_TIMEOUT: Duration = Duration::from_secs(2);
/// The most clients that wait for telemetry. Others are turned away.
const MOST_WAITING: usize = 64;

/// What a client wants of the probe loop, and where the reply goes.
#[derive(Debug)]
enum Request {
    Status(Sender<Status>),
    Telemetry(Sender<Table>),
    Ping(String, Sender<PingReply>),
}

#[derive(Debug)]
pub struct ControlServer {
    path: PathBuf,
    requests: Receiver<Request>,
    /// Who waits for the telemetry query that is under way.
    waiting: Option<Sender<Table>>,
}

impl ControlServer {
    /// Listens in `run_dir`, whose page the caller must have locked.
    pub fn start(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(SOCKET);
        let shown = path.display();
        ensure!(
            !path.is_file(),
            "{shown} is in the way of the daemon's socket; pass a --run-dir of its own"
        );
        let _ = fs::remove_file(&path);
        let listener = with_socket_path(run_dir, UnixListener::bind).with_context(|| {
            format!("cannot create {shown}; choose a --run-dir on a local file system")
        })?;
        // Whoever may read the page may ask for the status.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        let (ask, requests) = mpsc::channel();
        let (defer, deferred) = mpsc::sync_channel(MOST_WAITING);
        let ask_too = ask.clone();
        spawn("telemetry", move || serve_telemetry(&deferred, &ask_too))?;
        spawn("control", move || {
            for stream in listener.incoming() {
                if !stream.is_ok_and(|stream| serve(stream, &ask, &defer).is_ok()) {
                    sleep(Duration::from_millis(1));
                }
            }
        })?;
        Ok(Self {
            path,
            requests,
            waiting: None,
        })
    }

    /// Takes one request, so that a flood of them cannot hold up the probes.
    pub fn answer(&mut self, host: &mut ThisHost, status: impl FnOnce(&ThisHost) -> Status) {
        // A client that has gone wants no reply.
        match self.requests.try_recv() {
            Ok(Request::Status(reply)) => drop(reply.send(status(host))),
            Ok(Request::Ping(name, reply)) => drop(reply.send(ping(host, &name))),
            Ok(Request::Telemetry(reply)) => self.waiting = Some(reply),
            Err(_) => {}
        }
        if let Some(reply) = &self.waiting
            && let Some(table) = host.node.poll_telemetry(host.now())
        {
            let _ = reply.send(table);
            self.waiting = None;
        }
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn ping(host: &mut ThisHost, name: &str) -> PingReply {
    let (from, now) = (host.name().to_owned(), host.now());
    let Ok(peer) = host.config.find(name) else {
        return PingReply::Refused(format!(
            "no host is called {name:?}; `unisono status --all` lists them"
        ));
    };
    let (id, to) = (peer.id(), peer.name.clone());
    if id == host.id {
        return PingReply::Refused(format!("{from} is this host; name another"));
    }
    if !host.node.probe_on_demand(id, now) {
        return PingReply::Refused(format!(
            "{from} is pinging {MAX_ON_DEMAND} hosts already; try again in two seconds"
        ));
    }
    match host.node.diagnosis(now).delays(id) {
        Some([forward, back]) if host.node.link(id).is_some_and(|link| link.is_heard(now)) => {
            PingReply::Measured(Box::new(Echo {
                from,
                to,
                forward,
                back,
            }))
        }
        _ => PingReply::Waiting,
    }
}

fn serve(stream: UnixStream, ask: &Sender<Request>, defer: &SyncSender<UnixStream>) -> Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    let line = read_line(&stream)?;
    match (line.as_str(), line.strip_prefix(PING)) {
        (STATUS, _) => reply(&stream, &call(ask, Request::Status)?),
        (TELEMETRY, _) => Ok(defer.try_send(stream)?),
        (_, Some(host)) => reply(&stream, &call(ask, |to| Request::Ping(host.into(), to))?),
        _ => bail!("unknown request"),
    }
}

/// A query takes a while, and must not hold up a status. All who wait share its answer.
fn serve_telemetry(clients: &Receiver<UnixStream>, ask: &Sender<Request>) -> Result<()> {
    for first in clients {
        let telemetry = call(ask, Request::Telemetry)?.telemetry();
        let others = Vec::from_iter(clients.try_iter().take(MOST_WAITING));
        for stream in [first].into_iter().chain(others) {
            let _ = stream.set_write_timeout(Some(TELEMETRY_TIMEOUT));
            let _ = reply(&stream, &telemetry);
        }
    }
    Ok(())
}

fn read_line(mut stream: &UnixStream) -> Result<String> {
    let (began, mut line, mut length) = (Instant::now(), [0; LONGEST_REQUEST], 0);
    loop {
        stream.set_read_timeout(Some(TIMEOUT.saturating_sub(began.elapsed())))?;
        let read = stream.read(&mut line[length..])?;
        ensure!(read > 0, "the request has no end");
        length += read;
        if let Some(end) = line[..length].iter().position(|&byte| byte == b'\n') {
            return Ok(str::from_utf8(&line[..end])?.trim_end_matches('\r').into());
        }
    }
}

fn call<T>(ask: &Sender<Request>, request: impl FnOnce(Sender<T>) -> Request) -> Result<T> {
    let (reply, answer) = mpsc::channel();
    ask.send(request(reply))?;
    Ok(answer.recv()?)
}

fn reply(stream: &UnixStream, value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(stream);
    serde_json::to_writer(&mut out, value)?;
    Ok(out.flush()?)
}
