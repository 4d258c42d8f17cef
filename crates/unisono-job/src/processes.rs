//! Watches a command and its descendants in `/proc`: their ids, their lives and their ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use unisono_net::clock::kernel_ns;
use unisono_trace::notes::{Life, Process};

/// More descendants than these are not looked at.
const MOST_ALIVE: usize = 4096;
/// Of those that have ended, the longest-lived are kept.
const MOST_ENDED: usize = 256;

/// A process, with times from the kernel's system clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SeenProcess {
    pub process: Process,
    pub worker: Option<Worker>,
}

/// What a command such as torchrun tells a rank that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub rank: u64,
    pub world_size: Option<u64>,
}

pub struct Watch {
    /// False if this task is a worker itself, since all its children inherit its variables.
    may_start_ranks: bool,
    own_uts_namespace: Option<PathBuf>,
    looked_ns: i64,
    /// By their ids in this process's namespace.
    alive: BTreeMap<u32, SeenProcess>,
    ended: Vec<SeenProcess>,
}

pub fn system_ns() -> i64 {
    kernel_ns(ClockId::Realtime)
}

impl Watch {
    /// Call it before the command is started.
    pub fn new() -> Self {
        Self {
            may_start_ranks: std::env::var_os("LOCAL_RANK").is_none(),
            own_uts_namespace: fs::read_link("/proc/self/ns/uts").ok(),
            looked_ns: system_ns(),
            alive: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    /// Gives all that it has seen, if any of it is new.
    pub fn look(&mut self, command: u32) -> Option<Vec<SeenProcess>> {
        let from_ns = std::mem::replace(&mut self.looked_ns, system_ns());
        let mut before = std::mem::take(&mut self.alive);
        let mut has_news = false;
        // Known processes are looked at directly, since an orphan is no longer a descendant.
        let mut waiting = BTreeSet::from_iter(before.keys().copied().chain([command]));
        while let Some(pid) = waiting
            .pop_first()
            .filter(|_| self.alive.len() < MOST_ALIVE)
        {
            let Some(found) = self.examine(pid, from_ns) else {
                continue;
            };
            // A process that is ending shows neither its variables nor its namespaces.
            let is_same = |known: &SeenProcess| {
                (found.worker.is_none() || found.worker == known.worker)
                    && (!found.process.is_renamed || known.process.is_renamed)
            };
            let known = before.get(&pid).copied().filter(is_same);
            has_news |= known.and_then(|_| before.remove(&pid)).is_none();
            self.alive.insert(pid, known.unwrap_or(found));
            let children = children_of(pid).into_iter();
            waiting.extend(children.filter(|child| !self.alive.contains_key(child)));
        }
        has_news |= !before.is_empty();
        let to_ns = system_ns();
        self.ended.extend(before.into_values().map(|mut gone| {
            gone.process.life.to_ns = Some(to_ns);
            gone
        }));
        let shortness = |Life { from_ns, to_ns }| to_ns.map(|to_ns| from_ns - to_ns);
        self.ended.sort_by_key(|it| shortness(it.process.life));
        self.ended.truncate(MOST_ENDED);
        has_news.then(|| Vec::from_iter(self.alive.values().chain(&self.ended).copied()))
    }

    fn examine(&self, pid: u32, from_ns: i64) -> Option<SeenProcess> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        // The last is the id in its own container, which is what a profiler writes.
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let own = ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok());
        let uts_namespace = fs::read_link(format!("/proc/{pid}/ns/uts")).ok();
        Some(SeenProcess {
            process: Process {
                pid: own.unwrap_or(pid),
                life: Life {
                    from_ns,
                    to_ns: None,
                },
                is_renamed: uts_namespace.is_some() && uts_namespace != self.own_uts_namespace,
            },
            worker: self.may_start_ranks.then(|| worker(pid)).flatten(),
        })
    }
}

/// It needs a `LOCAL_RANK` too. An outer launcher may set `RANK` alone, to the number of the host.
fn worker(pid: u32) -> Option<Worker> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let number = |prefix: &[u8]| {
        let mut entries = environment.split(|&byte| byte == 0);
        let value = entries.find_map(|entry| entry.strip_prefix(prefix))?;
        str::from_utf8(value).ok()?.trim().parse().ok()
    };
    number(b"LOCAL_RANK=")?;
    Some(Worker {
        rank: number(b"RANK=")?,
        world_size: number(b"WORLD_SIZE="),
    })
}

fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let list = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("children")).ok();
    let lists = String::from_iter(threads.into_iter().flatten().flatten().filter_map(list));
    lists.split_whitespace().flat_map(str::parse).collect()
}
