//! Where a job's tasks on one host find their host agent, and what they say to each other.
//!
//! The agent's socket is abstract: its name belongs to the host's network, and is in no file system.
//! So tasks find it from containers that share no directory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Resource, geteuid, getrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::credentials::is_same_user;
use crate::directory::SHARED_MEMORY;
use crate::job::{Identity, Job};
use crate::options::Options;
use crate::processes::SeenProcess;
use crate::signals;

/// An agent may be slow to answer while thousands of tasks start.
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
/// What an agent needs besides one for each task.
const OWN_DESCRIPTORS: u64 = 32;
const ONE_DESCRIPTOR: usize = rustix::cmsg_space!(ScmRights(1));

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
pub fn messages<T: DeserializeOwned>(stream: impl Read) -> impl Iterator<Item = T> {
    let lines = BufReader::new(stream).lines();
    lines.map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// Connects to this host's agent of `job`, and starts one if there is none.
pub fn join(job: &Job, options: &Options) -> Result<(UnixStream, AgentsMemory)> {
    let (tasks, most) = (
        job.local_tasks.unwrap_or(1),
        getrlimit(Resource::Nofile).maximum,
    );
    if let Some(most) = most.filter(|&most| u64::from(tasks) + OWN_DESCRIPTORS > most) {
        bail!(
            "this host has {tasks} tasks, but a process may open only {most} files; raise `ulimit -Hn`"
        );
    }
    let mut name = blake3::Hasher::new();
    name.update(&serde_json::to_vec(&(
        outer_user(),
        job.id,
        &job.host,
        job.seat,
    ))?);
    let name = format!("unisono-job-{:.32}", name.finalize().to_hex());
    let (address, began) = (SocketAddr::from_abstract_name(&name)?, Instant::now());
    loop {
        match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => start(bound?, job, options).context("cannot start the host agent")?,
        }
        // An agent that is just starting, or ending, does not answer.
        if let Ok(stream) = UnixStream::connect_addr(&address) {
            ensure!(
                is_same_user(&stream),
                "another user's program has the socket @{name}; pass another --job"
            );
            stream.set_read_timeout(Some(JOIN_TIMEOUT))?;
            if let Some(memory) = AgentsMemory::receive(&stream) {
                stream.set_read_timeout(None)?;
                return Ok((stream, memory));
            }
        }
        ensure!(
            began.elapsed() < JOIN_TIMEOUT,
            "the host agent does not answer; see whether this job is suspended"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn start(listener: UnixListener, job: &Job, options: &Options) -> Result<()> {
    let mut agent = Command::new(std::env::current_exe()?);
    // A launcher waits for its tasks' output to close and signals their process groups,
    // so the agent shares neither.
    agent
        .args(["exec", "--keeper"])
        .stdin(Stdio::piped())
        .stdout(OwnedFd::from(listener))
        .stderr(Stdio::null())
        .process_group(0);
    signals::ignore_job_signals(&mut agent);
    let mut input = agent.spawn()?.stdin.context("it has no input")?;
    Ok(input.write_all(&serde_json::to_vec(&(job, options))?)?)
}

/// What [`join`] gave the agent that it started.
pub fn inherit() -> Result<(Job, Options, UnixListener)> {
    let (job, options) = serde_json::from_reader(io::stdin().lock())?;
    let listener = io::stdout().as_fd().try_clone_to_owned()?;
    Ok((job, options, listener.into()))
}

/// The agent's first answer to a connection. Fails for another user's.
pub fn welcome(stream: &UnixStream, shared_memory: &File) -> Result<()> {
    ensure!(is_same_user(stream), "another user");
    let (mut space, files) = (
        [MaybeUninit::uninit(); ONE_DESCRIPTOR],
        [shared_memory.as_fd()],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(
        stream,
        &[IoSlice::new(b"\n")],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// This user's id outside its container.
fn outer_user() -> u64 {
    let own = u64::from(geteuid().as_raw());
    let outside = |line: &str| {
        let mut numbers = line.split_whitespace().flat_map(str::parse::<u64>);
        let (inner, outer, count) = (numbers.next()?, numbers.next()?, numbers.next()?);
        (inner..inner + count)
            .contains(&own)
            .then(|| outer + own - inner)
    };
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.lines().find_map(outside).unwrap_or(own)
}

/// The agent's `/dev/shm`, which a task in another container does not have under that name.
pub struct AgentsMemory(File);

impl AgentsMemory {
    fn receive(stream: &UnixStream) -> Option<Self> {
        let (mut space, mut byte) = ([MaybeUninit::uninit(); ONE_DESCRIPTOR], [0]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut byte)];
        rustix::net::recvmsg(stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
        control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => Some(Self(files.next()?.into())),
            _ => None,
        })
    }

    /// A path by which this task's command finds what the agent calls `path`, while `self` lives.
    pub fn reach(&self, path: &Path) -> Result<PathBuf> {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let own = fs::metadata(SHARED_MEMORY).ok().map(identity);
        match path.strip_prefix(SHARED_MEMORY) {
            Ok(rest) if own != Some(identity(self.0.metadata()?)) => {
                let process = fs::canonicalize("/proc/self").context(
                    "the tasks of this host have different /dev/shm, and no /proc; give them one of those",
                )?;
                Ok(process
                    .join(format!("fd/{}", self.0.as_raw_fd()))
                    .join(rest))
            }
            _ => Ok(path.into()),
        }
    }
}
