//! The thread that writes the history, and the count of what it loses.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{io, mem};

use unisono_trace::history::{DIRECTORY, LinkPeriod, Owner, Span, Writer};

use crate::thread::spawn;

/// The spans that may wait for a slow disk: several minutes of them.
const BACKLOG: usize = 512;
const LINK_BACKLOG: usize = 128;
/// How long a daemon that stops waits for the disk.
const TIMEOUT: Duration = Duration::from_secs(5);

/// History that did not reach the disk.
#[derive(Debug, Default)]
pub struct Loss {
    length_ns: i64,
    /// The last one.
    pub cause: Option<String>,
}

impl Loss {
    fn new(length_ns: i64, cause: &str) -> Self {
        let cause = Some(cause.into());
        Self { length_ns, cause }
    }

    pub fn add(&mut self, later: Self) {
        self.length_ns += later.length_ns;
        self.cause = later.cause.or(self.cause.take());
    }

    pub fn describe(&self) -> Option<String> {
        let (cause, seconds) = (self.cause.as_ref()?, self.length_ns as f64 / 1e9);
        Some(match self.length_ns {
            0 => format!("its end may be lost: {cause}"),
            _ => format!("{seconds:.3} s are lost: {cause}"),
        })
    }
}

#[derive(Debug)]
pub struct Disk {
    spans: SyncSender<Span>,
    /// A queue of their own, so that they never crowd out a span.
    links: SyncSender<LinkPeriod>,
    losses: Receiver<Loss>,
    /// What found the queue full.
    overflow: Loss,
    too_slow: String,
}

impl Disk {
    pub fn start(state_dir: &Path, owner: Owner, retention: Duration) -> io::Result<Self> {
        let mut writer = Writer::new(state_dir, owner, retention);
        let directory = state_dir.join(DIRECTORY).display().to_string();
        let too_slow = format!("{directory}: the disk is too slow");
        let (spans, queue) = mpsc::sync_channel(BACKLOG);
        let (links, link_queue) = mpsc::sync_channel(LINK_BACKLOG);
        let (lost, losses) = mpsc::channel();
        let write = move || {
            let mut cause = String::new();
            for span in queue {
                link_queue.try_iter().for_each(|it| writer.note_link(it));
                let is_kept = writer.append(&span).unwrap_or_else(|error| {
                    cause = format!("{directory}: {error}");
                    false
                });
                for path in writer.take_deleted() {
                    let path = path.display();
                    tracing::info!("deleted {path}, which was older than history.retention");
                }
                if !is_kept {
                    let _ = lost.send(Loss::new(span.length_ns(), &cause));
                }
            }
            if let Err(error) = writer.close() {
                let _ = lost.send(Loss::new(0, &format!("{directory}: {error}")));
            }
        };
        spawn("history", write)?;
        Ok(Self {
            spans,
            links,
            losses,
            overflow: Loss::default(),
            too_slow,
        })
    }

    pub fn append(&mut self, span: Span) {
        let length_ns = span.length_ns();
        if self.spans.try_send(span).is_err() {
            self.overflow.add(Loss::new(length_ns, &self.too_slow));
        }
    }

    pub fn note_link(&self, second: LinkPeriod) {
        let _ = self.links.try_send(second);
    }

    /// What has been lost since the last call.
    pub fn take_loss(&mut self) -> Loss {
        let mut loss = mem::take(&mut self.overflow);
        self.losses.try_iter().for_each(|later| loss.add(later));
        loss
    }

    /// Waits for the disk, and gives what has been lost since [`Self::take_loss`].
    pub fn close(mut self) -> Loss {
        drop(self.spans);
        loop {
            match self.losses.recv_timeout(TIMEOUT) {
                Ok(loss) => self.overflow.add(loss),
                Err(RecvTimeoutError::Disconnected) => return self.overflow,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        self.overflow.add(Loss::new(0, &self.too_slow));
        self.overflow
    }
}
