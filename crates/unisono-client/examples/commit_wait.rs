//! Commit wait: timestamps that keep the order of cause and effect across hosts.
//!
//!     commit_wait listen  ADDRESS:PORT [SKEW_MS]     on one host
//!     commit_wait connect ADDRESS:PORT [SKEW_MS]     on another
//!
//! The two take turns. Each commits a transaction after it has heard of the other's last one, and
//! stamps it twice: with its system clock, and with unisono. An effect whose stamp is not later
//! than that of its cause is an anomaly. SKEW_MS makes the system clock wrong, for trials on one machine.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use unisono_client::{Clock, Time};

const TURNS: usize = 200;
const USAGE: &str = "usage: commit_wait listen|connect ADDRESS:PORT [SKEW_MS]";

/// The part to copy. The commit's timestamp is `latest_ns`. Tell nobody of the commit, and hold its
/// locks, until this returns: from then on, any commit on any host gets a later one.
fn commit(clock: &Clock) -> Result<Time, unisono_client::Error> {
    let time = clock.now()?;
    // A database writes its log here, which usually takes longer than the wait.
    clock.wait_until_past(&time, Duration::from_secs(1))?;
    Ok(time)
}

fn main() -> ExitCode {
    let Err(error) = take_turns() else {
        return ExitCode::SUCCESS;
    };
    eprintln!("commit_wait: {error}");
    ExitCode::FAILURE
}

fn take_turns() -> Result<(), Box<dyn Error>> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let (role, address, skew_ms): (_, _, i32) = match &args[..] {
        [role, address] => (role, address, 0),
        [role, address, skew] => (role, address, skew.parse().map_err(|_| USAGE)?),
        _ => return Err(USAGE.into()),
    };
    let clock = Clock::open_default()?;
    let mut peer = match role.as_str() {
        "listen" => {
            let listener = TcpListener::bind(address)?;
            println!("listening on {}", listener.local_addr()?);
            listener.accept()?.0
        }
        "connect" => TcpStream::connect(address)?,
        _ => return Err(USAGE.into()),
    };
    let mut news = BufReader::new(peer.try_clone()?).lines();

    let (mut system_anomalies, mut unisono_anomalies) = (0, 0);
    // The side that connects commits once more, to begin with.
    for turn in usize::from(role == "listen")..=TURNS {
        let cause = match turn {
            0 => None,
            _ => Some(news.next().ok_or("the other side left")??),
        };
        let system_ns = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as i64
            + i64::from(skew_ms) * 1_000_000;
        let time = commit(&clock)?;
        peer.write_all(format!("{system_ns} {} {}\n", time.latest_ns, time.timeline).as_bytes())?;

        let Some(cause) = cause else { continue };
        let [system, unisono, timeline] = Vec::from_iter(cause.split(' '))[..] else {
            return Err("the other side is not this example".into());
        };
        if time.timeline != timeline.parse::<u64>()? {
            return Err("the hosts are on different timelines, whose times do not compare".into());
        }
        system_anomalies += usize::from(system_ns <= system.parse()?);
        unisono_anomalies += usize::from(time.latest_ns <= unisono.parse()?);
    }
    println!("system clock: {system_anomalies} of {TURNS} commits came before their cause");
    println!("unisono: {unisono_anomalies} of {TURNS} commits came before their cause");
    Ok(())
}
