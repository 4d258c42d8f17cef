//! The side of every host but the first.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use unisono_api::config::hosts::{Address, Host};

use super::members::{Agreement, Application, Hello, Members, Rendezvous};
use super::wire;
use crate::launcher::slurm_addresses;

const RETRY: Duration = Duration::from_millis(100);

/// The server's reply to a hello.
enum Answer {
    Agreed(Agreement),
    /// It may be another user's job of the same name, so the search goes on.
    WrongKey,
}

pub fn connect(rendezvous: Rendezvous, hello: Hello) -> Result<Agreement> {
    let (first, ports) = (&rendezvous.hosts[0], rendezvous.ports());
    let (name, began) = (&first.name, Instant::now());
    let (mut addresses, mut wrong_key) = (Err(anyhow!("not looked up")), false);
    loop {
        addresses = addresses.or_else(|_| look_up(first));
        for address in addresses.iter().flatten() {
            for &port in &ports {
                match handshake(rendezvous, SocketAddr::new(address.ip(), port), &hello) {
                    Some(Answer::Agreed(agreement)) => return Ok(agreement),
                    Some(Answer::WrongKey) => wrong_key = true,
                    None => {}
                }
                if began.elapsed() > rendezvous.timeout {
                    break;
                }
            }
        }
        if began.elapsed() > rendezvous.timeout {
            break;
        }
        std::thread::sleep(RETRY.max(began.elapsed() / 10).min(10 * RETRY));
    }
    addresses.with_context(|| format!("cannot look up {name}; pass --hosts NAME=ADDRESS"))?;
    if wrong_key {
        bail!(
            "{name} has another key; where hosts share no home directory, give all the same UNISONO_KEY or --key-file"
        );
    }
    bail!(
        "{name} did not take this host in, on TCP ports {ports:?}, within {}; the first host must run a task. Give every host the same hosts and --job, \
         and pass a longer --timeout, or a --port that the firewall allows",
        humantime::format_duration(rendezvous.timeout)
    )
}

fn look_up(host: &Host) -> Result<Vec<SocketAddr>> {
    host.address.look_up().or_else(|error| {
        let others = slurm_addresses(&host.name).into_iter();
        let found = others.flat_map(|host| Address { host, port: 0 }.look_up());
        let found = Vec::from_iter(found.flatten());
        if found.is_empty() {
            Err(error.into())
        } else {
            Ok(found)
        }
    })
}

/// Sends nothing to a listener that is not this job's.
fn handshake(rendezvous: Rendezvous, address: SocketAddr, hello: &Hello) -> Option<Answer> {
    let stream = TcpStream::connect_timeout(&address, wire::TIMEOUT).ok()?;
    wire::prepare(&stream).ok()?;
    let greeting = wire::read_line(&stream, wire::SHORT_LINE).ok()?;
    greeting.strip_prefix(&wire::greeting(rendezvous.job))?;
    let application = Application {
        hello: hello.clone(),
        ip: stream.local_addr().ok()?.ip().to_canonical(),
        system_ns: rendezvous.system_ns(),
        challenge: wire::challenge().ok()?,
    };
    // The greeting names the job, so this seal is good for no other.
    let line = wire::seal(rendezvous.secret, &greeting, &application).ok()?;
    wire::write_line(&stream, &line).ok()?;
    let timeout = rendezvous.timeout + wire::TIMEOUT;
    stream.set_read_timeout(Some(timeout)).ok()?;
    let line = wire::read_line(&stream, wire::LONG_LINE).ok()?;
    if line == wire::WRONG_KEY {
        return Some(Answer::WrongKey);
    }
    Some(Answer::Agreed(Agreement {
        plan: wire::open(rendezvous.secret, &application.challenge, &line).ok()?,
        members: Members::Client(stream),
        warning: None,
    }))
}
