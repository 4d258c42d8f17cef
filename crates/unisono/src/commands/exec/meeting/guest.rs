//! The side of every host but the first.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::{Hello, Invitation, Meeting, Party, wire};

const RETRY: Duration = Duration::from_millis(100);

/// How far a visit got.
enum Answer {
    Met(Meeting),
    /// It may be another user's job of the same name, so the search goes on.
    WrongKey,
}

pub fn visit(invitation: Invitation, hello: Hello) -> Result<Meeting> {
    let (first, ports) = (&invitation.hosts[0], invitation.ports());
    let (name, began) = (&first.name, Instant::now());
    let (mut addresses, mut wrong_key) = (Err(anyhow!("not looked up")), false);
    loop {
        addresses = addresses.or_else(|_| Ok(first.address.look_up()?));
        for address in addresses.iter().flatten() {
            for &port in &ports {
                match knock(invitation, SocketAddr::new(address.ip(), port), &hello) {
                    Some(Answer::Met(meeting)) => return Ok(meeting),
                    Some(Answer::WrongKey) => wrong_key = true,
                    None => {}
                }
                if began.elapsed() > invitation.timeout {
                    break;
                }
            }
        }
        if began.elapsed() > invitation.timeout {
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
        "{name} did not take this host in, on TCP ports {ports:?}, within {}; give every host the same hosts and --job, \
         and pass a longer --timeout, or a --port that the firewall allows",
        humantime::format_duration(invitation.timeout)
    )
}

/// Sends nothing to a listener that is not this job's.
fn knock(invitation: Invitation, address: SocketAddr, hello: &Hello) -> Option<Answer> {
    let stream = TcpStream::connect_timeout(&address, wire::PATIENCE).ok()?;
    wire::prepare(&stream).ok()?;
    let greeting = wire::read_line(&stream, wire::SHORT_LINE).ok()?;
    greeting.strip_prefix(&wire::greeting(invitation.job))?;
    let ours = wire::challenge().ok()?;
    // The greeting names the job, so this seal is good for no other.
    let line = wire::seal(invitation.secret, &greeting, &(hello, &ours)).ok()?;
    wire::write_line(&stream, &line).ok()?;
    let patience = invitation.timeout + wire::PATIENCE;
    stream.set_read_timeout(Some(patience)).ok()?;
    let line = wire::read_line(&stream, wire::LONG_LINE).ok()?;
    if line == wire::WRONG_KEY {
        return Some(Answer::WrongKey);
    }
    Some(Answer::Met(Meeting {
        plan: wire::open(invitation.secret, &ours, &line).ok()?,
        party: Party::Guest(stream),
        warning: None,
    }))
}
