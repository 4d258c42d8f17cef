//! The control socket: one line of request, one JSON object in reply.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use unisono_core::survey::Survey;

use crate::status::Status;

const SOCKET: &str = "control";
const STATUS_REQUEST: &[u8; 7] = b"status\n";
/// How long a client may keep the server waiting. The probe loop never waits for either.
const SERVER_PATIENCE: Duration = Duration::from_millis(250);
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Calls `act` with a path to the socket that is short however long the directory's is.
fn with_socket_path<T>(
    run_dir: &Path,
    act: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(run_dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).into())
}

/// Asks the daemon of `run_dir` for its status.
pub fn request_status(run_dir: &Path) -> Result<Status> {
    request(run_dir, STATUS_REQUEST, "status")
}

/// Asks the daemon of `run_dir` about the whole cluster. It may take a second or two.
pub fn request_survey(run_dir: &Path) -> Result<Survey> {
    request(run_dir, b"survey\n", "survey")
}

fn request<T: DeserializeOwned>(run_dir: &Path, line: &[u8], what: &str) -> Result<T> {
    unisono_client::check_run_dir(run_dir)?;
    let shown = run_dir.display();
    let mut stream = with_socket_path(run_dir, UnixStream::connect).with_context(|| {
        format!(
            "no daemon answers in {shown}; start `unisono run`, or pass the --run-dir that it uses"
        )
    })?;
    stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
    stream.write_all(line)?;
    serde_json::from_reader(io::BufReader::new(stream))
        .with_context(|| format!("the daemon in {shown} gave no {what}; see whether it is stopped"))
}

/// The daemon's end. Clients are served on a thread of their own.
#[derive(Debug)]
pub struct ControlServer {
    path: PathBuf,
    requests: Receiver<Sender<Status>>,
}

impl ControlServer {
    /// Listens in `run_dir`, whose page the caller must have locked.
    pub fn start(run_dir: &Path) -> Result<Self> {
        let path = run_dir.join(SOCKET);
        let _ = fs::remove_file(&path);
        let listener = with_socket_path(run_dir, UnixListener::bind).with_context(|| {
            format!(
                "cannot create {}; choose a --run-dir on a local file system",
                path.display()
            )
        })?;
        // Whoever may read the page may ask for the status.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        let (ask, requests) = mpsc::channel();
        thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                for stream in listener.incoming() {
                    if stream
                        .map_err(Into::into)
                        .and_then(|stream| serve(stream, &ask))
                        .is_err()
                    {
                        thread::sleep(Duration::from_millis(1));
                    }
                }
            })?;
        Ok(Self { path, requests })
    }

    /// Answers a waiting request, if there is one.
    pub fn answer(&self, status: impl FnOnce() -> Status) {
        if let Ok(reply) = self.requests.try_recv() {
            let _ = reply.send(status());
        }
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn serve(mut stream: UnixStream, ask: &Sender<Sender<Status>>) -> Result<()> {
    stream.set_read_timeout(Some(SERVER_PATIENCE))?;
    stream.set_write_timeout(Some(SERVER_PATIENCE))?;
    let mut request = [0; STATUS_REQUEST.len()];
    stream.read_exact(&mut request)?;
    anyhow::ensure!(request == *STATUS_REQUEST, "unknown request");
    let (reply, status) = mpsc::channel();
    ask.send(reply)?;
    Ok(stream.write_all(&serde_json::to_vec(&status.recv()?)?)?)
}
