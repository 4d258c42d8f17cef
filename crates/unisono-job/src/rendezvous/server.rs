//! The first host's side.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use socket2::Type;

use super::members::{
    Agreement, Application, Hello, Member, Members, Plan, Rendezvous, bind, run_name,
};
use super::wire;
use crate::job::MOST_HOSTS;
use crate::secret::Secret;

const POLL: Duration = Duration::from_millis(10);
/// Further clients wait in the listener's queue.
const MOST_HANDSHAKES: usize = 256;
const MOST_NAMED: usize = 8;

struct Client {
    application: Application,
    /// How far its system clock is from this host's.
    apart_ns: i64,
    stream: TcpStream,
}

/// In the order of the hosts. One that applies again replaces its earlier application.
type Clients = BTreeMap<(Option<usize>, Option<u32>, String, Option<IpAddr>), Client>;

pub fn serve(rendezvous: Rendezvous, own: Hello) -> Result<Agreement> {
    let clients = accept(rendezvous, &own)?;
    let warning = (!is_complete(rendezvous, &own, &clients)).then(|| absence(rendezvous, &clients));
    if let Some(absence) = warning.as_ref().filter(|_| clients.is_empty()) {
        bail!("{absence}");
    }
    let hellos = || std::iter::once(&own).chain(clients.values().map(|it| &it.application.hello));
    let without_domain = |hello: &Hello| hello.machine.split('.').next().map(str::to_lowercase);
    let mut plan = Plan {
        name: run_name(rendezvous.job)?,
        members: members(rendezvous, &own, &clients),
        place: 0,
        apart_ns: clients.values().map(|it| it.apart_ns).fold(0, i64::max),
        use_running: own.timeline.is_some() && hellos().map(|hello| hello.timeline).all_equal(),
        machines_differ: hellos().map(without_domain).all_unique(),
    };
    let mut streams = Vec::new();
    for client in clients.into_values() {
        plan.place += 1;
        let line = wire::seal(rendezvous.secret, &client.application.challenge, &plan)?;
        if wire::write_line(&client.stream, &line).is_ok() {
            streams.push(client.stream);
        }
    }
    Ok(Agreement {
        plan: Plan { place: 0, ..plan },
        members: Members::Server(streams),
        warning,
    })
}

/// Names may resolve differently on each host, or slowly, or not at all. So the daemons get numbers.
fn members(rendezvous: Rendezvous, own: &Hello, clients: &Clients) -> Vec<Member> {
    let reached = clients.values().flat_map(|it| it.stream.local_addr());
    let reached = reached.counts_by(|it| it.ip().to_canonical());
    let best = reached
        .iter()
        .max_by_key(|&(ip, count)| (!ip.is_loopback(), count, ip));
    let own_ip = best.map_or(Ipv4Addr::LOCALHOST.into(), |(&ip, _)| ip);
    // A client that came over loopback is on this machine.
    let usable = |ip: IpAddr| {
        if ip.is_loopback() && !own_ip.is_loopback() {
            own_ip
        } else {
            ip
        }
    };
    let others = clients
        .values()
        .map(|it| (&it.application.hello, usable(it.application.ip)));
    let mut taken = HashSet::new();
    let member = |(hello, met): (&Hello, IpAddr)| {
        let numbered = (2..).map(|number| format!("{:.56}-{number}", hello.name));
        let mut names = std::iter::once(hello.name.clone()).chain(numbered);
        Member {
            name: names
                .find(|it| taken.insert(it.to_lowercase()))
                .unwrap_or_default(),
            address: (
                rendezvous.address_of(hello.place).0.unwrap_or(met),
                hello.port,
            )
                .into(),
            rack: rendezvous
                .listed(hello.place)
                .and_then(|it| it.rack.clone()),
        }
    };
    [(own, own_ip)]
        .into_iter()
        .chain(others)
        .map(member)
        .collect()
}

/// A host file may name hosts that got no task, so the tasks are counted too.
fn is_complete(rendezvous: Rendezvous, own: &Hello, clients: &Clients) -> bool {
    let counts = clients.values().map(|it| it.application.hello.tasks);
    let tasks: u64 = counts.chain([own.tasks]).flatten().map(u64::from).sum();
    let job = rendezvous.job;
    // A scheduler's list need not be the one that the launcher was given.
    let counts_hosts = job.is_listed || job.all_tasks.is_none();
    counts_hosts && clients.len() + 1 >= job.count
        || job.all_tasks.is_some_and(|all| tasks >= all.into())
}

fn absence(rendezvous: Rendezvous, clients: &Clients) -> String {
    let present = HashSet::<_>::from_iter(clients.keys().flat_map(|key| key.0));
    let hosts = rendezvous.hosts.iter().enumerate().skip(1);
    let absent = Vec::from_iter(hosts.filter(|(place, _)| !present.contains(place)));
    let names = absent.iter().take(MOST_NAMED).map(|(_, host)| &*host.name);
    let more = (absent.len() > MOST_NAMED).then_some("...");
    let names = match rendezvous.job.is_listed {
        true => names.chain(more).join(", "),
        false => format!(
            "{} hosts came, but the launcher's variables promise more tasks; the rest",
            clients.len() + 1
        ),
    };
    format!(
        "{names} did not join within {}; see the warnings there, or pass a longer --timeout",
        humantime::format_duration(rendezvous.timeout)
    )
}

fn listen(rendezvous: Rendezvous) -> Result<TcpListener> {
    let open = |&port: &u16| {
        let socket = bind(rendezvous.address_of(Some(0)).0, port, Type::STREAM)?;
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

/// The clients, once all have joined or the time is up.
fn accept(rendezvous: Rendezvous, own: &Hello) -> Result<Clients> {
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
            let Some((application, stream)) = arrival else {
                continue;
            };
            let Hello {
                place, seat, name, ..
            } = &application.hello;
            if place.is_none_or(|it| (1..rendezvous.job.count).contains(&it)) {
                let key = (
                    *place,
                    *seat,
                    name.clone(),
                    place.is_none().then_some(application.ip),
                );
                let apart_ns =
                    (application.system_ns.saturating_sub(rendezvous.system_ns())).saturating_abs();
                clients.insert(
                    key,
                    Client {
                        application,
                        apart_ns,
                        stream,
                    },
                );
            }
        }
    }
    Ok(clients)
}

fn greet(stream: TcpStream, greeting: &str, secret: &Secret) -> Option<(Application, TcpStream)> {
    wire::prepare(&stream).ok()?;
    wire::write_line(&stream, greeting).ok()?;
    let line = wire::read_line(&stream, wire::SHORT_LINE).ok()?;
    let Ok(application) = wire::open(secret, greeting, &line) else {
        let _ = wire::write_line(&stream, wire::WRONG_KEY);
        return None;
    };
    Some((application, stream))
}
