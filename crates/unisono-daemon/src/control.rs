//! The daemon's end of the control socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use socket2::Socket;
use unisono_api::control::{
    Echo, HAND_OVER, LONGEST_REQUEST, PING, PingReply, Progress, RETIRE, SOCKET, STATUS, TELEMETRY,
    TELEMETRY_TIMEOUT, TIMEOUT, with_socket_path,
};
use unisono_api::status::Status;
use unisono_core::telemetry::{MAX_ON_DEMAND, Table};

use crate::host::ThisHost;
use crate::orders::Order;
use crate::server::{Protocol, Request, Server};

#[derive(Clone, Debug, PartialEq)]
enum Question {
    Status,
    Telemetry,
    Ping(String),
    Order(Order),
}

enum Answer {
    Status(Box<Status>),
    Telemetry(Table),
    Ping(PingReply),
    Order(Progress),
}

struct Control {
    run_dir: PathBuf,
}

impl Control {
    fn order(order: Order, client: &Socket) -> Request<Question> {
        let user = socket_peercred(client).map(|it| it.uid);
        if user.is_ok_and(|user| user.is_root() || user == geteuid()) {
            return Request::Ask(Question::Order(order), TIMEOUT);
        }
        let cause = "only the daemon's user or root may do this; run it with sudo";
        Request::Refused(Self::encode(Answer::Order(Progress::Refused(cause.into()))))
    }
}

impl Protocol for Control {
    type Question = Question;
    type Answer = Answer;
    const LONGEST_REQUEST: usize = LONGEST_REQUEST;

    fn parse(bytes: &[u8], client: &Socket) -> Request<Question> {
        let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
            return Request::Unfinished;
        };
        let line = str::from_utf8(&bytes[..end]).unwrap_or_default();
        let line = line.trim_end_matches('\r');
        match (line, line.strip_prefix(PING)) {
            (STATUS, _) => Request::Ask(Question::Status, TIMEOUT),
            (TELEMETRY, _) => Request::Ask(Question::Telemetry, TELEMETRY_TIMEOUT),
            (_, Some(host)) => Request::Ask(Question::Ping(host.into()), TIMEOUT),
            (RETIRE, _) => Self::order(Order::Retire, client),
            _ => match line.strip_prefix(HAND_OVER) {
                Some(host) => Self::order(Order::HandOver(host.into()), client),
                None => Request::Refused(Vec::new()),
            },
        }
    }

    fn encode(answer: Answer) -> Vec<u8> {
        let json = match answer {
            Answer::Status(status) => serde_json::to_vec(&status),
            Answer::Telemetry(table) => serde_json::to_vec(&table.telemetry()),
            Answer::Ping(reply) => serde_json::to_vec(&reply),
            Answer::Order(progress) => serde_json::to_vec(&progress),
        };
        json.unwrap_or_default()
    }

    fn unanswered() -> Vec<u8> {
        Vec::new()
    }

    fn listen_again(&self) -> Option<Socket> {
        let found = self.run_dir.join(SOCKET).symlink_metadata();
        let is_gone = found.is_err_and(|error| error.kind() == ErrorKind::NotFound);
        is_gone.then(|| listen(&self.run_dir).ok())?
    }
}

fn listen(run_dir: &Path) -> io::Result<Socket> {
    let listener = with_socket_path(run_dir, UnixListener::bind)?;
    // Whoever may read the page may ask for the status.
    fs::set_permissions(run_dir.join(SOCKET), Permissions::from_mode(0o666))?;
    Ok(listener.into())
}

/// Deletes the socket's file when it is dropped.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The server is dropped first, or it might make the file anew.
pub struct ControlServer {
    server: Server<Control>,
    _file: SocketFile,
    /// Whether a telemetry query is under way.
    is_fetching: bool,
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
        let listener = listen(run_dir).with_context(|| {
            format!("cannot create {shown}; choose a --run-dir on a local file system")
        })?;
        let run_dir = run_dir.into();
        Ok(Self {
            server: Server::start("control", listener, Control { run_dir })?,
            _file: SocketFile(path),
            is_fetching: false,
        })
    }

    /// Takes one question, so that a flood of them cannot hold up the probes.
    pub fn answer(&mut self, host: &mut ThisHost, status: impl FnOnce(&ThisHost) -> Status) {
        let server = &self.server;
        match server.next_question() {
            Some(Question::Status) => {
                server.answer(Question::Status, || Answer::Status(status(host).into()));
            }
            Some(Question::Ping(name)) => {
                server.answer(Question::Ping(name.clone()), || {
                    Answer::Ping(ping(host, &name))
                });
            }
            Some(Question::Order(order)) => {
                server.answer(Question::Order(order.clone()), || {
                    Answer::Order(order.carry_out(host))
                });
            }
            Some(Question::Telemetry) => self.is_fetching = true,
            None => {}
        }
        if self.is_fetching
            && let Some(table) = host.node.poll_telemetry(host.now())
        {
            server.answer(Question::Telemetry, || Answer::Telemetry(table));
            self.is_fetching = false;
        }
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
    match host.node.status().diagnosis(now).delays(id) {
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
