//! Host files, as the launchers and schedulers write them.

use itertools::Itertools;

use super::hosts::{OPEN_MPI_KEYS, tidy};
use super::text::lines;

/// A larger number after a colon is more likely a port, and so is left to be refused.
const MOST_TASKS: u32 = 1024;
/// What launchers let follow a host, with `=`, besides the keys that a configuration may keep.
const LAUNCHERS_KEYS: [&str; 6] = ["cpu", "count", "username", "user", "binding", "ifhn"];

/// One entry for each line, without what only the launcher needs.
/// Schedulers repeat a host's line for each of its tasks, so only the first counts.
pub fn entries(text: &str) -> Vec<String> {
    lines(text)
        .map(|line| entry(&tidy(line)))
        .unique()
        .collect()
}

fn entry(line: &str) -> String {
    let mut words = line.split(' ').peekable();
    let host = without_user_and_count(words.next().unwrap_or_default());
    // Grid Engine goes on with a count, a queue and a binding, and LSF with lists of CPUs.
    let is_number = |word: &str| word.split([',', ':']).all(|it| it.parse::<u32>().is_ok());
    let has_columns = words.peek().is_some_and(|it| is_number(it));
    let short = |name: &str| name.split('.').next().map(str::to_lowercase);
    let is_column = |word: &str| {
        let is_on_host = |(_, on): (_, &str)| short(on) == short(host);
        let is_queue = word.split_once('@').is_some_and(is_on_host) || word.ends_with(".q");
        is_number(word) || is_queue || ["UNDEFINED", "<NULL>"].contains(&&*word.to_uppercase())
    };
    let is_own = |word: &&str| match word.to_lowercase().split_once('=') {
        Some((key, _)) => !LAUNCHERS_KEYS.contains(&key) && !OPEN_MPI_KEYS.contains(&key),
        None => !(has_columns && is_column(word)),
    };
    [host].into_iter().chain(words.filter(is_own)).join(" ")
}

fn without_user_and_count(word: &str) -> &str {
    // MPICH also takes its keys after colons.
    let word = LAUNCHERS_KEYS.iter().fold(word, |word, key| {
        word.split(&format!(":{key}=")).next().unwrap_or(word)
    });
    if word.contains('=') {
        return word;
    }
    let rest = word.split_once('@').map_or(word, |(_, host)| host);
    let host = match rest.split_once(':') {
        Some((host, count)) if count.parse().is_ok_and(|it: u32| it <= MOST_TASKS) => host,
        _ => rest,
    };
    if host.is_empty() { word } else { host }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::hosts::expand;

    #[test]
    fn an_untidy_file_reads_like_a_clean_one() {
        let untidy = "\u{feff}# hosts\r\n\r\n  a = 10.0.0.1\tRACK = r1 # first\r\nb, c slots=8\r\n";
        let [untidy, clean] = [untidy, "a=10.0.0.1 rack=r1\nb,c"].map(entries);
        assert_eq!(expand(&untidy, 7).unwrap(), expand(&clean, 7).unwrap());
    }

    #[test]
    fn every_launchers_file_gives_its_hosts_once() {
        for text in [
            "node1:2\nnode2:2 ifhn=10.0.0.2\nnode1:4",
            "node1 4 main.q@node1 UNDEFINED\nnode2 4 main.q@node2 <NULL>\nnode1 1 b.q@node1 0,0:0,1",
            "trainer@node1 slots=2\ntrainer@node2 SLOTS=2 max-slots=4",
            "node1 0,1 0 1\nnode1 2,3 0 1\nnode2 0,1 0 1",
            "node1:2:ifhn=10.0.0.1\nnode2:2:user=u:ifhn=ib2",
            "node1\nnode1\nnode2\nnode2",
        ] {
            assert_eq!(entries(text), ["node1", "node2"], "{text}");
        }
    }

    #[test]
    fn what_could_lose_a_host_or_a_port_is_left_to_be_refused() {
        for text in [
            "node1 node2",
            "node1 4 node2",
            "node1 4 user@node2 4",
            "node1:9000",
            "node1 rak=a",
            "@",
            ":2",
            "fd00::2",
        ] {
            assert!(expand(&entries(text), 7).is_err(), "{text}");
        }
    }
}
