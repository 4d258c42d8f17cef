//! One thread that serves every scraper, and waits for none of them.
//!
//! Nothing is cached: a scrape gets figures that the probe loop took after it came, or an error.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::http::{self, Request};
use crate::thread::spawn;

/// One more connection closes the oldest.
const MOST_CLIENTS: usize = 64;
/// How long each stage may take. At the longest epoch, refreshes are 2.5 s apart.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How long to rest when no connection can be accepted, as for want of descriptors.
const REST: Duration = Duration::from_millis(20);

/// The probe loop's end. Dropping it frees the port.
#[derive(Debug)]
pub struct Server<T> {
    pub address: SocketAddr,
    wanted: Arc<AtomicBool>,
    answers: Sender<(Instant, T)>,
    /// A byte tells the thread of an answer, and the end of the stream stops it.
    waker: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Server<T> {
    pub fn start(address: SocketAddr, encode: fn(T) -> String) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let (waker, woken) = UnixStream::pair()?;
        listener.set_nonblocking(true)?;
        waker.set_nonblocking(true)?;
        woken.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let (wanted, (answers, inbox)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let responder = Responder {
            listener,
            woken,
            wanted: Arc::clone(&wanted),
            inbox,
            encode,
        };
        Ok(Self {
            address,
            wanted,
            answers,
            waker,
            thread: Some(spawn("metrics", move || responder.serve())?),
        })
    }

    /// Answers all waiting scrapes at once, if there are any.
    pub fn answer(&self, figures: impl FnOnce() -> T) {
        if self.wanted.swap(false, Ordering::Relaxed) {
            let _ = self.answers.send((Instant::now(), figures()));
            let _ = (&self.waker).write(&[0]);
        }
    }
}

impl<T> Drop for Server<T> {
    fn drop(&mut self) {
        let _ = self.waker.shutdown(Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's end.
struct Responder<T> {
    listener: TcpListener,
    woken: UnixStream,
    wanted: Arc<AtomicBool>,
    inbox: Receiver<(Instant, T)>,
    encode: fn(T) -> String,
}

impl<T> Responder<T> {
    fn serve(self) {
        let mut clients = VecDeque::new();
        loop {
            self.sleep(&clients);
            if matches!((&self.woken).read(&mut [0; 64]), Ok(0)) {
                return;
            }
            self.admit(&mut clients);
            // Deadlines come first, or a process that was stopped would send what it had before.
            clients.retain_mut(Client::advance);
            for (taken, figures) in self.inbox.try_iter() {
                let reply = Rc::from(http::response("200 OK", &(self.encode)(figures)));
                for client in &mut clients {
                    if client.is_waiting() && client.since <= taken {
                        client.enter(Stage::Writing(Rc::clone(&reply), 0));
                    }
                }
            }
            if clients.iter().any(Client::is_waiting) {
                self.wanted.store(true, Ordering::Relaxed);
            }
        }
    }

    fn sleep(&self, clients: &VecDeque<Client>) {
        let mut watched = vec![
            PollFd::new(&self.listener, PollFlags::IN),
            PollFd::new(&self.woken, PollFlags::IN),
        ];
        watched.extend(clients.iter().filter_map(|client| match client.stage {
            Stage::Reading(_) => Some(PollFd::new(&client.stream, PollFlags::IN)),
            Stage::Waiting => None,
            Stage::Writing(..) => Some(PollFd::new(&client.stream, PollFlags::OUT)),
        }));
        let timeout = clients.iter().map(|client| client.since).min();
        let timeout = timeout
            .and_then(|since| Timespec::try_from(TIMEOUT.saturating_sub(since.elapsed())).ok());
        // A signal cuts the sleep short, which is all that an error here can mean.
        let _ = rustix::event::poll(&mut watched, timeout.as_ref());
    }

    fn admit(&self, clients: &mut VecDeque<Client>) {
        match self.listener.accept() {
            Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                if clients.len() == MOST_CLIENTS {
                    let idle = clients.iter().position(|client| !client.is_waiting());
                    clients.remove(idle.unwrap_or(0));
                }
                clients.push_back(Client {
                    stream,
                    stage: Stage::Reading(Vec::new()),
                    since: Instant::now(),
                });
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => thread::sleep(REST),
            _ => {}
        }
    }
}

enum Stage {
    Reading(Vec<u8>),
    Waiting,
    /// The reply, and how much of it is sent.
    Writing(Rc<[u8]>, usize),
}

struct Client {
    stream: TcpStream,
    stage: Stage,
    since: Instant,
}

impl Client {
    fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting)
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.since) = (stage, Instant::now());
    }

    /// Does what it can without blocking. Returns whether more is left to do.
    fn advance(&mut self) -> bool {
        let late = self.since.elapsed() >= TIMEOUT;
        let step = match &mut self.stage {
            Stage::Waiting if late => {
                let advice = "The daemon's probe loop does not answer; restart the daemon.\n";
                let reply = http::response("503 Service Unavailable", advice);
                self.enter(Stage::Writing(reply.into(), 0));
                Ok(true)
            }
            Stage::Waiting => Ok(true),
            _ if late => Ok(false),
            Stage::Writing(reply, sent) => self.stream.write(&reply[*sent..]).map(|count| {
                *sent += count;
                *sent < reply.len()
            }),
            Stage::Reading(bytes) => {
                let room = http::LONGEST_REQUEST - bytes.len();
                let read = (&self.stream).take(room as u64).read_to_end(bytes);
                match http::parse(bytes) {
                    Request::Unfinished => return read.is_err_and(is_transient),
                    Request::Scrape => self.enter(Stage::Waiting),
                    Request::Refused(reply) => self.enter(Stage::Writing(reply.into(), 0)),
                }
                Ok(true)
            }
        };
        step.unwrap_or_else(is_transient)
    }
}

fn is_transient(error: io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start() -> Server<String> {
        Server::start(([127, 0, 0, 1], 0).into(), |text| text).unwrap()
    }

    fn ask(server: &Server<String>) -> TcpStream {
        let mut stream = TcpStream::connect(server.address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream
    }

    /// Plays the probe loop until the stream has its reply.
    fn reply(server: &Server<String>, stream: TcpStream, figures: &str) -> String {
        let reader = thread::spawn(|| io::read_to_string(stream).unwrap());
        while !reader.is_finished() {
            server.answer(|| figures.into());
            thread::sleep(Duration::from_millis(5));
        }
        reader.join().unwrap()
    }

    #[test]
    fn a_stuck_loop_gives_an_error_and_not_its_last_figures() {
        let server = start();
        assert!(reply(&server, ask(&server), "old").ends_with("\r\n\r\nold"));
        let stuck = io::read_to_string(ask(&server)).unwrap();
        assert!(stuck.starts_with("HTTP/1.1 503") && !stuck.contains("old"));
        assert!(reply(&server, ask(&server), "new").ends_with("\r\n\r\nnew"));
    }

    #[test]
    fn a_client_that_does_not_read_holds_up_nobody() {
        let (server, large) = (start(), "x".repeat(16 << 20));
        let deaf = ask(&server);
        assert!(reply(&server, ask(&server), &large).ends_with(&large));
        assert!(reply(&server, ask(&server), "small").ends_with("small"));
        drop(deaf);
    }
}
