//! Where a job's tasks on one host find their host agent, and what they say to each other.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::job::{Identity, Job};
use crate::options::Options;
use crate::processes::SeenProcess;
use crate::signals;

/// Every release uses this name, or [`sweep`] would take the jobs of another for dead.
const SOCKET: &str = "keeper";
const SETUP: &str = "setup.json";
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub enum FromTask {
    /// Its first message.
    Identity(Identity),
    /// All that it has seen of its command so far.
    Processes(Vec<SeenProcess>),
    /// Its command has ended.
    Done,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// To be printed. Only one task of a host gets it.
    Warning(String),
    /// Why the job has no clock on this host, or has it no longer. Only one task has `warn` set.
    NoClock { cause: String, warn: bool },
    /// The command may start, with this run directory.
    Start(Option<PathBuf>),
    /// The job is over, and this host's files are complete.
    Over,
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// Ends when the other side closes.
pub fn messages<T: DeserializeOwned>(stream: UnixStream) -> impl Iterator<Item = T> {
    let lines = BufReader::new(stream).lines();
    lines.map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// Connects to this host's agent of `job`, and starts one if there is none.
pub fn join(job: &Job, options: &Options) -> Result<UnixStream> {
    let base = base()?;
    let _lock = lock(&base)?;
    let directory = base.join(format!("{}-{}", hex::encode(&job.id[..12]), job.place));
    let socket = directory.join(SOCKET);
    if let Ok(stream) = UnixStream::connect(&socket) {
        return Ok(stream);
    }
    sweep(&base)?;
    let start = || {
        fs::create_dir(&directory)?;
        fs::write(directory.join(SETUP), serde_json::to_vec(&(job, options))?)?;
        let listener = UnixListener::bind(&socket)?;
        let stream = UnixStream::connect(&socket)?;
        let mut agent = Command::new(std::env::current_exe()?);
        agent
            .args(["exec", "--keeper"])
            .arg(&directory)
            .stdin(OwnedFd::from(listener))
            // A launcher waits for its tasks' output to close and signals their process groups,
            // so the agent shares neither.
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        signals::ignore_job_signals(&mut agent);
        agent.spawn()?;
        anyhow::Ok(stream)
    };
    start().with_context(|| format!("cannot start an agent in {}", directory.display()))
}

/// What [`join`] left for the agent.
pub fn load(directory: &Path) -> Result<(Job, Options)> {
    Ok(serde_json::from_slice(&fs::read(directory.join(SETUP))?)?)
}

/// Removes an agent's directory. A task that comes later starts a new agent.
pub fn leave(directory: &Path) -> Result<()> {
    let _lock = lock(&base()?)?;
    Ok(fs::remove_dir_all(directory)?)
}

/// Local to the host and private to the user, since it holds the jobs' keys.
fn base() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let base = PathBuf::from(format!("/dev/shm/unisono-jobs-{user}"));
    let shown = base.display();
    match DirBuilder::new().mode(0o700).create(&base) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.with_context(|| format!("cannot create {shown}"))?,
    }
    let found = fs::symlink_metadata(&base)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "other users have access to {shown}; remove it"
    );
    Ok(base)
}

/// Held while an agent's directory is made or removed. A suspended job may hold it, so the wait is limited.
fn lock(base: &Path) -> Result<File> {
    let (file, began) = (File::open(base)?, Instant::now());
    while let Err(error) = flock(&file, FlockOperation::NonBlockingLockExclusive) {
        ensure!(
            began.elapsed() < LOCK_TIMEOUT,
            "cannot lock {}: {error}",
            base.display()
        );
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}

/// Removes what killed agents have left.
fn sweep(base: &Path) -> Result<()> {
    for entry in fs::read_dir(base)? {
        let directory = entry?.path();
        let answer = UnixStream::connect(directory.join(SOCKET)).map_err(|error| error.kind());
        if let Err(ErrorKind::ConnectionRefused | ErrorKind::NotFound) = answer {
            let _ = fs::remove_dir_all(directory);
        }
    }
    Ok(())
}
