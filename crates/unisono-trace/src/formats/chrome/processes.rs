//! The processes of a trace, which a merge renumbers.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::event::Event;

const MOST_PROCESSES: usize = 10_000;
const LONGEST_PID: usize = 1000;

/// The processes of one trace, in the order of their first events.
#[derive(Debug, Default)]
pub struct Processes {
    pub list: Vec<Process>,
    indexes: HashMap<Vec<u8>, usize>,
    /// The index of the last event's.
    last: usize,
}

#[derive(Debug)]
pub struct Process {
    /// Without quotes.
    pub pid: Vec<u8>,
    pub has_name: bool,
    pub has_sort_index: bool,
}

impl Processes {
    pub fn note(&mut self, event: &Event) -> Result<()> {
        let pid = event.text(&event.fields.pid);
        self.last = match self.find(pid, self.last) {
            Some(index) => index,
            None if self.list.len() == MOST_PROCESSES || pid.len() > LONGEST_PID => bail!(
                "--merge takes at most {MOST_PROCESSES} processes to a trace, with ids of at most {LONGEST_PID} bytes"
            ),
            None => {
                self.indexes.insert(pid.into(), self.list.len());
                self.list.push(Process {
                    pid: pid.into(),
                    has_name: false,
                    has_sort_index: false,
                });
                self.list.len() - 1
            }
        };
        let process = &mut self.list[self.last];
        process.has_name |= process_metadata(event, b"process_name", "name").is_some();
        process.has_sort_index |=
            process_metadata(event, b"process_sort_index", "sort_index").is_some();
        Ok(())
    }

    pub fn find(&self, pid: &[u8], likely: usize) -> Option<usize> {
        match self.list.get(likely) {
            Some(process) if process.pid == pid => Some(likely),
            _ => self.indexes.get(pid).copied(),
        }
    }
}

/// Where the event has its value, if it is the metadata called `name`.
pub fn process_metadata(event: &Event, name: &[u8], key: &str) -> Option<std::ops::Range<usize>> {
    let is_wanted = event.is_metadata() && event.text(&event.fields.name) == name;
    let value = is_wanted.then(|| event.argument(key))??;
    (!matches!(event.bytes[value.start], b'{' | b'[')).then_some(value)
}
