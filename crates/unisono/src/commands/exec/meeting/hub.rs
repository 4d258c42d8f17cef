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

use super::{Hello, Invitation, Meeting, Party, Plan, bind, run_name, wire};
use crate::commands::exec::job::MOST_HOSTS;
use crate::commands::exec::secret::Secret;

const POLL: Duration = Duration::from_millis(10);
/// Further callers wait in the listener's queue.
const MOST_AT_THE_DOOR: usize = 256;
const MOST_NAMED: usize = 8;

struct Guest {
    hello: Hello,
    challenge: String,
    stream: TcpStream,
}

pub fn gather(invitation: Invitation, own: Hello) -> Result<Meeting> {
    let mut guests = BTreeMap::new();
    if !is_complete(invitation, &own, &guests) {
        admit(invitation, &own, &mut guests)?;
    }
    let warning = (!is_complete(invitation, &own, &guests)).then(|| absence(invitation, &guests));
    if let Some(absence) = warning.as_ref().filter(|_| guests.is_empty()) {
        bail!("{absence}");
    }
    let hellos = || std::iter::once(&own).chain(guests.values().map(|guest| &guest.hello));
    let without_domain = |hello: &Hello| hello.machine.split('.').next().map(str::to_lowercase);
    let plan = Plan {
        name: run_name(invitation.job)?,
        ports: hellos().map(|hello| (hello.place, hello.port)).collect(),
        use_running: own.timeline.is_some() && hellos().map(|hello| hello.timeline).all_equal(),
        machines_differ: hellos().map(without_domain).all_unique(),
    };
    let mut streams = Vec::new();
    for guest in guests.into_values() {
        let line = wire::seal(invitation.secret, &guest.challenge, &plan)?;
        if wire::write_line(&guest.stream, &line).is_ok() {
            streams.push(guest.stream);
        }
    }
    Ok(Meeting {
        plan,
        party: Party::Hub(streams),
        warning,
    })
}

/// A host file may name hosts that got no task, so the tasks are counted too.
fn is_complete(invitation: Invitation, own: &Hello, guests: &BTreeMap<usize, Guest>) -> bool {
    let counts = guests.values().map(|guest| guest.hello.tasks);
    let tasks: u64 = counts.chain([own.tasks]).flatten().map(u64::from).sum();
    guests.len() + 1 == invitation.hosts.len()
        || (invitation.job.all_tasks).is_some_and(|all| tasks >= all.into())
}

fn absence(invitation: Invitation, guests: &BTreeMap<usize, Guest>) -> String {
    let hosts = invitation.hosts.iter().enumerate().skip(1);
    let absent = Vec::from_iter(hosts.filter(|(place, _)| !guests.contains_key(place)));
    let mut names = absent.iter().take(MOST_NAMED).map(|(_, host)| &host.name);
    let more = if absent.len() > MOST_NAMED {
        ", ..."
    } else {
        ""
    };
    format!(
        "{}{more} did not join within {}; see the warnings there, or pass a longer --timeout",
        names.join(", "),
        humantime::format_duration(invitation.timeout)
    )
}

fn listen(invitation: Invitation) -> Result<TcpListener> {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    let open = |&port: &u16| {
        let socket = bind(&invitation.hosts[0], port, Type::STREAM)?;
        socket.listen(MOST_HOSTS as i32)?;
        socket.set_nonblocking(true)?;
        anyhow::Ok(socket.into())
    };
    let ports = invitation.ports();
    let opened = ports.iter().map(open).find_or_last(Result::is_ok);
    opened
        .context("there is no port")?
        .with_context(|| format!("cannot listen on TCP ports {ports:?}; pass another --port"))
}

fn admit(invitation: Invitation, own: &Hello, guests: &mut BTreeMap<usize, Guest>) -> Result<()> {
    let (listener, began) = (listen(invitation)?, Instant::now());
    let (greeted, arrivals) = mpsc::channel();
    let mut at_the_door = 0;
    while !is_complete(invitation, own, guests) && began.elapsed() < invitation.timeout {
        let callers = listener.incoming().take(MOST_AT_THE_DOOR - at_the_door);
        for stream in callers.map_while(Result::ok) {
            let greeting = wire::greeting(invitation.job) + &wire::challenge()?;
            let (secret, greeted) = (*invitation.secret, greeted.clone());
            let door = move || drop(greeted.send(greet(stream, &greeting, &secret)));
            at_the_door += usize::from(thread::Builder::new().spawn(door).is_ok());
        }
        let first = arrivals.recv_timeout(POLL);
        for arrival in first.into_iter().chain(arrivals.try_iter()) {
            at_the_door -= 1;
            let is_listed =
                |guest: &Guest| (1..invitation.hosts.len()).contains(&guest.hello.place);
            if let Some(guest) = arrival.filter(is_listed) {
                guests.insert(guest.hello.place, guest);
            }
        }
    }
    Ok(())
}

fn greet(stream: TcpStream, greeting: &str, secret: &Secret) -> Option<Guest> {
    wire::prepare(&stream).ok()?;
    wire::write_line(&stream, greeting).ok()?;
    let line = wire::read_line(&stream, wire::SHORT_LINE).ok()?;
    let Ok((hello, challenge)) = wire::open(secret, greeting, &line) else {
        let _ = wire::write_line(&stream, wire::WRONG_KEY);
        return None;
    };
    Some(Guest {
        hello,
        challenge,
        stream,
    })
}
