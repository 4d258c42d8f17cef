//! The first host's side.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::Type;

use super::members::{Agreement, Hello, Members, Plan, Rendezvous, bind, run_name};
use super::wire;
use crate::job::MOST_HOSTS;
use crate::secret::Secret;

const POLL: Duration = Duration::from_millis(10);
/// Further clients wait in the listener's queue.
const MOST_HANDSHAKES: usize = 256;
const MOST_NAMED: usize = 8;

struct Client {
    hello: Hello,
    challenge: String,
    stream: TcpStream,
}

pub fn serve(rendezvous: Rendezvous, own: Hello) -> Result<Agreement> {
    let clients = accept(rendezvous, &own)?;
    let warning = (!is_complete(rendezvous, &own, &clients)).then(|| absence(rendezvous, &clients));
    if let Some(absence) = warning.as_ref().filter(|_| clients.is_empty()) {
        bail!("{absence}");
    }
    let hellos = || std::iter::once(&own).chain(clients.values().map(|client| &client.hello));
    let without_domain = |hello: &Hello| hello.machine.split('.').next().map(str::to_lowercase);
    let plan = Plan {
        name: run_name(rendezvous.job)?,
        ports: hellos().map(|hello| (hello.place, hello.port)).collect(),
        use_running: own.timeline.is_some() && hellos().map(|hello| hello.timeline).all_equal(),
        machines_differ: hellos().map(without_domain).all_unique(),
    };
    let mut streams = Vec::new();
    for client in clients.into_values() {
        let line = wire::seal(rendezvous.secret, &client.challenge, &plan)?;
        if wire::write_line(&client.stream, &line).is_ok() {
            streams.push(client.stream);
        }
    }
    Ok(Agreement {
        plan,
        members: Members::Server(streams),
        warning,
    })
}

/// A host file may name hosts that got no task, so the tasks are counted too.
fn is_complete(rendezvous: Rendezvous, own: &Hello, clients: &BTreeMap<usize, Client>) -> bool {
    let counts = clients.values().map(|client| client.hello.tasks);
    let tasks: u64 = counts.chain([own.tasks]).flatten().map(u64::from).sum();
    clients.len() + 1 == rendezvous.hosts.len()
        || (rendezvous.job.all_tasks).is_some_and(|all| tasks >= all.into())
}

fn absence(rendezvous: Rendezvous, clients: &BTreeMap<usize, Client>) -> String {
    let hosts = rendezvous.hosts.iter().enumerate().skip(1);
    let absent = Vec::from_iter(hosts.filter(|(place, _)| !clients.contains_key(place)));
    let names = absent.iter().take(MOST_NAMED).map(|(_, host)| &*host.name);
    let more = (absent.len() > MOST_NAMED).then_some("...");
    format!(
        "{} did not join within {}; see the warnings there, or pass a longer --timeout",
        names.chain(more).join(", "),
        humantime::format_duration(rendezvous.timeout)
    )
}

fn listen(rendezvous: Rendezvous) -> Result<TcpListener> {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let open = |&port: &u16| {
        let socket = bind(&rendezvous.hosts[0], port, Type::STREAM)?;
        socket.listen(MOST_HOSTS as i32)?;
        socket.set_nonblocking(true)?;
        anyhow::Ok(socket.into())
    };
    let ports = rendezvous.ports();
    let opened = ports.iter().map(open).find_or_last(Result::is_ok);
    opened
        .context("there is no port")?
        .with_context(|| format!("cannot listen on TCP ports {ports:?}; pass another --port"))
}

/// The clients by their places, once all have joined or the time is up.
fn accept(rendezvous: Rendezvous, own: &Hello) -> Result<BTreeMap<usize, Client>> {
    let mut clients = BTreeMap::new();
    if is_complete(rendezvous, own, &clients) {
        return Ok(clients);
    }
    let (listener, began) = (listen(rendezvous)?, Instant::now());
    let (greeted, arrivals) = mpsc::channel();
    let mut handshakes = 0;
    while !is_complete(rendezvous, own, &clients) && began.elapsed() < rendezvous.timeout {
        let incoming = listener.incoming().take(MOST_HANDSHAKES - handshakes);
        for stream in incoming.map_while(Result::ok) {
            let greeting = wire::greeting(rendezvous.job) + &wire::challenge()?;
            let (secret, greeted) = (*rendezvous.secret, greeted.clone());
            let handshake = move || drop(greeted.send(greet(stream, &greeting, &secret)));
            handshakes += usize::from(thread::Builder::new().spawn(handshake).is_ok());
        }
        let first = arrivals.recv_timeout(POLL);
        for arrival in first.into_iter().chain(arrivals.try_iter()) {
            handshakes -= 1;
            let is_listed =
                |client: &Client| (1..rendezvous.hosts.len()).contains(&client.hello.place);
            if let Some(client) = arrival.filter(is_listed) {
                clients.insert(client.hello.place, client);
            }
        }
    }
    Ok(clients)
}

fn greet(stream: TcpStream, greeting: &str, secret: &Secret) -> Option<Client> {
    wire::prepare(&stream).ok()?;
    wire::write_line(&stream, greeting).ok()?;
    let line = wire::read_line(&stream, wire::SHORT_LINE).ok()?;
    let Ok((hello, challenge)) = wire::open(secret, greeting, &line) else {
        let _ = wire::write_line(&stream, wire::WRONG_KEY);
        return None;
    };
    Some(Client {
        hello,
        challenge,
        stream,
    })
}
