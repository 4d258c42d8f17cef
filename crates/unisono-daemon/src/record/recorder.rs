//! The probe loop's end: gathers steps and hands them on without ever waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::Result;
use unisono_core::HostId;
use unisono_core::link::EdgeRecord;
use unisono_core::roster::Roster;
use unisono_core::settings::Settings;
use unisono_core::time::nanos;

use super::file::{Losses, RecordFile};
use super::format::{Header, Step};
use crate::options::Options;
use crate::thread::spawn;

/// Sixteen seconds of a parent and a backup, at the default settings.
const QUEUED_STEPS: usize = 256;
/// A hung disk delays the daemon's exit by no more than this.
const CLOSING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Recorder {
    /// Gone once the file takes no more.
    queue: Option<SyncSender<Step>>,
    /// Disconnects when the file is closed.
    closed: Receiver<()>,
    losses: Arc<Losses>,
    began: Instant,
    edges: u64,
    open_steps: HashMap<HostId, Step>,
}

impl Recorder {
    pub fn start(options: &Options, host: &str, settings: &Settings) -> Result<Option<Self>> {
        let Some(path) = &options.record else {
            return Ok(None);
        };
        // Past `ulimit -f`, a write must fail rather than end the daemon.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
        let header = Header::new(host, settings)?;
        let file = RecordFile::create(path, options.record_limit, &header)?;
        let (queue, steps) = mpsc::sync_channel(QUEUED_STEPS);
        let (closing, closed) = mpsc::channel();
        let recorder = Self::new(queue, closed);
        let losses = Arc::clone(&recorder.losses);
        spawn("record", move || {
            file.fill(steps, &losses);
            drop(closing);
        })?;
        Ok(Some(recorder))
    }

    fn new(queue: SyncSender<Step>, closed: Receiver<()>) -> Self {
        Self {
            queue: Some(queue),
            closed,
            losses: Arc::default(),
            began: Instant::now(),
            edges: 0,
            open_steps: HashMap::new(),
        }
    }

    pub fn take(&mut self, peer: HostId, roster: &Roster, record: EdgeRecord) {
        let Some(queue) = &self.queue else { return };
        match (record, self.open_steps.get_mut(&peer)) {
            (EdgeRecord::Began(route), _) => {
                let step = Step {
                    edge: self.edges,
                    number: 0,
                    peer: roster.name(peer).into(),
                    transport: Some(route.transport.to_string()),
                    stamps: Some(route.stamps.to_string()),
                    elapsed_ns: 0,
                    probes: Vec::new(),
                    fit: None,
                };
                self.edges += 1;
                self.open_steps.insert(peer, step);
            }
            (EdgeRecord::Probe(probe), Some(open)) => open.probes.push(probe.into()),
            (EdgeRecord::Fit(fit), Some(open)) => {
                let step = Step {
                    probes: std::mem::take(&mut open.probes),
                    elapsed_ns: nanos(self.began.elapsed()).unsigned_abs(),
                    fit: Some(fit.into()),
                    ..open.clone()
                };
                open.number += 1;
                match queue.try_send(step) {
                    Ok(()) => {}
                    Err(TrySendError::Full(_)) => self.losses.add("the disk is too slow"),
                    Err(TrySendError::Disconnected(_)) => self.queue = None,
                }
            }
            (_, None) => {}
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.queue = None;
        let _ = self.closed.recv_timeout(CLOSING_TIME);
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;
    use unisono_core::estimator::Fit;
    use unisono_core::route::{Route, Stamps, Transport};

    use super::*;
    use crate::record::Reader;
    use unisono_api::config::Config;

    #[test]
    fn a_stalled_disk_costs_steps_and_the_record_says_which() {
        let config = "version = 1\ncluster = 'c'\nkey_file = 'k'\nhosts = ['a', 'b']";
        let roster = Config::parse_without_key(config).unwrap().roster;
        let (queue, steps) = mpsc::sync_channel(2);
        let mut recorder = Recorder::new(queue, mpsc::channel().1);
        let mut take = |record| recorder.take(HostId::of("a"), &roster, record);
        take(EdgeRecord::Began(Route {
            stamps: Stamps::User,
            transport: Transport::Udp,
        }));
        (0..5).for_each(|_| take(EdgeRecord::Fit(Fit::Empty)));
        let mut written = Vec::from_iter(steps.try_iter());
        take(EdgeRecord::Fit(Fit::Empty));
        written.extend(steps.try_iter());

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("record");
        let header = Header::new("b", roster.settings()).unwrap();
        RecordFile::create(&path, ByteSize::kb(10), &header)
            .unwrap()
            .fill(written, &recorder.losses);
        let bytes = std::fs::read(path).unwrap();
        let (mut reader, _) = Reader::open(&bytes[..]).unwrap();
        let numbers = std::iter::from_fn(|| Some(reader.next_step().unwrap()?.number));
        assert_eq!(Vec::from_iter(numbers), [0, 1, 5]);
        assert_eq!(reader.end.unwrap().lost_steps, 3);
    }
}
