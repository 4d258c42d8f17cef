//! Finds the ranks that a command such as torchrun starts, by the environment that it gives them.

use std::collections::BTreeSet;
use std::fs;

/// More descendants than these are not looked at.
const MOST_PROCESSES: usize = 4096;

/// The `RANK` of each process at or under `pid` that has a `LOCAL_RANK` too. An outer launcher
/// may set `RANK` alone, to the number of the host.
pub fn ranks_under(pid: u32) -> BTreeSet<u64> {
    let (mut ranks, mut waiting) = (BTreeSet::new(), vec![pid]);
    for _ in 0..MOST_PROCESSES {
        let Some(pid) = waiting.pop() else { break };
        match rank_of(pid) {
            Some(rank) => drop(ranks.insert(rank)),
            None => waiting.extend(children_of(pid)),
        }
    }
    ranks
}

fn rank_of(pid: u32) -> Option<u64> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = |prefix: &[u8]| {
        let mut entries = environment.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(prefix))
    };
    value(b"LOCAL_RANK=")?;
    str::from_utf8(value(b"RANK=")?).ok()?.parse().ok()
}

fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let list = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("children")).ok();
    let lists = String::from_iter(threads.into_iter().flatten().flatten().filter_map(list));
    lists.split_whitespace().flat_map(str::parse).collect()
}
