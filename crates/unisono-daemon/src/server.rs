//! One thread that serves every client of a socket, and waits for none of them.
//!
//! A client sends one request and gets one reply. Nothing is cached: the reply holds what the probe
//! loop answered after the request came, or an error.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::Socket;

use crate::thread::spawn;

/// One more connection closes the oldest slow one.
const MOST_CLIENTS: usize = 64;
/// How long a client may take to send its request, and again to read the reply.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How long to rest when no connection can be accepted, as for want of descriptors.
const REST: Duration = Duration::from_millis(20);
/// How often the listener is checked.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What the bytes that a client has sent so far call for.
#[derive(Debug)]
pub enum Request<Q> {
    Unfinished,
    /// The probe loop must answer this within the given time.
    Ask(Q, Duration),
    /// This reply, with no question to the probe loop.
    Refused(Vec<u8>),
}

/// What is particular to one socket. All of it runs on the server's thread.
pub trait Protocol: Send + 'static {
    type Question: Clone + PartialEq + Send;
    type Answer: Send;
    const LONGEST_REQUEST: usize;

    fn parse(bytes: &[u8], client: &Socket) -> Request<Self::Question>;

    fn encode(answer: Self::Answer) -> Vec<u8>;

    /// The reply if the probe loop gives no answer in time.
    fn unanswered() -> Vec<u8>;

    /// A new listener, if clients can no longer reach the old one.
    fn listen_again(&self) -> Option<Socket> {
        None
    }
}

type Answered<P> = (<P as Protocol>::Question, Instant, <P as Protocol>::Answer);

/// The probe loop's end. Dropping it closes the socket, and ends the thread.
pub struct Server<P: Protocol> {
    questions: Receiver<P::Question>,
    answers: Sender<Answered<P>>,
    /// A byte tells the thread of an answer, and the end of the stream stops it.
    waker: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl<P: Protocol> Server<P> {
    pub fn start(name: &str, listener: Socket, protocol: P) -> io::Result<Self> {
        let (waker, woken) = UnixStream::pair()?;
        listener.set_nonblocking(true)?;
        waker.set_nonblocking(true)?;
        woken.set_nonblocking(true)?;
        let ((ask, questions), (answers, inbox)) = (mpsc::channel(), mpsc::channel());
        let responder = Responder {
            protocol,
            listener,
            woken,
            ask,
            inbox,
        };
        Ok(Self {
            questions,
            answers,
            waker,
            thread: Some(spawn(name, move || responder.serve())?),
        })
    }

    /// Each must be [answered](Self::answer). Until then it is not asked again.
    pub fn next_question(&self) -> Option<P::Question> {
        self.questions.try_recv().ok()
    }

    /// Answers all who have asked this so far.
    pub fn answer(&self, question: P::Question, answer: impl FnOnce() -> P::Answer) {
        let _ = self.answers.send((question, Instant::now(), answer()));
        let _ = (&self.waker).write(&[0]);
    }
}

impl<P: Protocol> Drop for Server<P> {
    fn drop(&mut self) {
        let _ = self.waker.shutdown(Shutdown::Write);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's end.
struct Responder<P: Protocol> {
    protocol: P,
    listener: Socket,
    woken: UnixStream,
    ask: Sender<P::Question>,
    inbox: Receiver<Answered<P>>,
}

impl<P: Protocol> Responder<P> {
    fn serve(mut self) {
        let (mut clients, mut asked, mut checked) = (VecDeque::new(), Vec::new(), Instant::now());
        loop {
            self.sleep(&clients);
            if matches!((&self.woken).read(&mut [0; 64]), Ok(0)) {
                return;
            }
            if checked.elapsed() >= CHECK_INTERVAL {
                checked = Instant::now();
                let new = self.protocol.listen_again();
                let new = new.filter(|listener| listener.set_nonblocking(true).is_ok());
                self.listener = new.unwrap_or(self.listener);
            }
            self.admit(&mut clients);
            // Deadlines come first, or a process that was stopped would send what it had before.
            clients.retain_mut(Client::advance);
            for (question, taken, answer) in self.inbox.try_iter() {
                asked.retain(|open| *open != question);
                let reply = Rc::from(P::encode(answer));
                for client in &mut clients {
                    if client.question() == Some(&question) && client.since <= taken {
                        client.enter(Stage::Writing(Rc::clone(&reply), 0), TIMEOUT);
                    }
                }
            }
            for question in clients.iter().filter_map(Client::question) {
                // The limit holds even while the probe loop hangs, and clients come and go.
                if !asked.contains(question) && asked.len() < MOST_CLIENTS {
                    asked.push(question.clone());
                    let _ = self.ask.send(question.clone());
                }
            }
        }
    }

    fn sleep(&self, clients: &VecDeque<Client<P>>) {
        let mut watched = vec![
            PollFd::new(&self.listener, PollFlags::IN),
            PollFd::new(&self.woken, PollFlags::IN),
        ];
        watched.extend(clients.iter().filter_map(|client| match client.stage {
            Stage::Reading(_) => Some(PollFd::new(&client.stream, PollFlags::IN)),
            Stage::Waiting(_) => None,
            Stage::Writing(..) => Some(PollFd::new(&client.stream, PollFlags::OUT)),
        }));
        let timeout = (clients.iter().map(Client::time_left)).fold(CHECK_INTERVAL, Ord::min);
        // A signal cuts the sleep short, which is all that an error here can mean.
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
    }

    fn admit(&self, clients: &mut VecDeque<Client<P>>) {
        match self.listener.accept() {
            Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
                if clients.len() == MOST_CLIENTS {
                    let slow = clients.iter().position(|it| it.question().is_none());
                    clients.remove(slow.unwrap_or(0));
                }
                clients.push_back(Client {
                    stream,
                    stage: Stage::Reading(Vec::new()),
                    since: Instant::now(),
                    timeout: TIMEOUT,
                });
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => thread::sleep(REST),
            _ => {}
        }
    }
}

enum Stage<Q> {
    Reading(Vec<u8>),
    Waiting(Q),
    /// The reply, and how much of it is sent.
    Writing(Rc<[u8]>, usize),
}

struct Client<P: Protocol> {
    stream: Socket,
    stage: Stage<P::Question>,
    /// When the stage began, and how long it may take.
    since: Instant,
    timeout: Duration,
}

impl<P: Protocol> Client<P> {
    /// What it waits to have answered.
    fn question(&self) -> Option<&P::Question> {
        match &self.stage {
            Stage::Waiting(question) => Some(question),
            _ => None,
        }
    }

    fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.since.elapsed())
    }

    fn enter(&mut self, stage: Stage<P::Question>, timeout: Duration) {
        (self.stage, self.since, self.timeout) = (stage, Instant::now(), timeout);
    }

    /// Does what it can without blocking. Returns whether more is left to do.
    fn advance(&mut self) -> bool {
        let late = self.time_left().is_zero();
        let step = match &mut self.stage {
            Stage::Waiting(_) if late => {
                self.enter(Stage::Writing(P::unanswered().into(), 0), TIMEOUT);
                Ok(true)
            }
            Stage::Waiting(_) => Ok(true),
            _ if late => Ok(false),
            Stage::Writing(reply, sent) => self.stream.write(&reply[*sent..]).map(|count| {
                *sent += count;
                *sent < reply.len()
            }),
            Stage::Reading(bytes) => {
                let room = P::LONGEST_REQUEST - bytes.len();
                let read = (&self.stream).take(room as u64).read_to_end(bytes);
                match P::parse(bytes, &self.stream) {
                    Request::Unfinished => return read.is_err_and(is_transient),
                    Request::Ask(question, time) => self.enter(Stage::Waiting(question), time),
                    Request::Refused(reply) => self.enter(Stage::Writing(reply.into(), 0), TIMEOUT),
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
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    /// The question is the request's first byte.
    struct Text;

    impl Protocol for Text {
        type Question = u8;
        type Answer = String;
        const LONGEST_REQUEST: usize = 1;

        fn parse(bytes: &[u8], _: &Socket) -> Request<u8> {
            (bytes.first()).map_or(Request::Unfinished, |&byte| Request::Ask(byte, TIMEOUT))
        }

        fn encode(answer: String) -> Vec<u8> {
            answer.into()
        }

        fn unanswered() -> Vec<u8> {
            "late".into()
        }
    }

    fn start() -> (Server<Text>, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        (
            Server::start("test", listener.into(), Text).unwrap(),
            address,
        )
    }

    fn ask(address: SocketAddr, question: u8) -> TcpStream {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&[question]).unwrap();
        stream
    }

    /// Plays the probe loop, which answers only question 0, until the stream has its reply.
    fn reply(server: &Server<Text>, stream: TcpStream, figures: &str) -> String {
        let reader = thread::spawn(|| io::read_to_string(stream).unwrap());
        while !reader.is_finished() {
            if server.next_question() == Some(0) {
                server.answer(0, || figures.into());
            }
            thread::sleep(Duration::from_millis(5));
        }
        reader.join().unwrap()
    }

    #[test]
    fn a_stuck_loop_gives_an_error_and_not_its_last_figures() {
        let (server, address) = start();
        assert_eq!(reply(&server, ask(address, 0), "old"), "old");
        assert_eq!(io::read_to_string(ask(address, 0)).unwrap(), "late");
        assert_eq!(reply(&server, ask(address, 0), "new"), "new");
    }

    #[test]
    fn a_client_that_does_not_read_holds_up_nobody() {
        let ((server, address), large) = (start(), "x".repeat(16 << 20));
        let deaf = ask(address, 0);
        assert!(reply(&server, ask(address, 0), &large) == large);
        assert_eq!(reply(&server, ask(address, 0), "small"), "small");
        drop(deaf);
    }

    #[test]
    fn a_slow_question_neither_holds_up_another_nor_gets_its_answer() {
        let (server, address) = start();
        let slow = ask(address, 1);
        assert_eq!(reply(&server, ask(address, 0), "quick"), "quick");
        assert_eq!(reply(&server, slow, "quick"), "late");
    }
}
