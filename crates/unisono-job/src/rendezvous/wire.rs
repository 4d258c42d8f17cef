//! The three lines of a rendezvous: the server's greeting, a client's hello, and the plan.
//!
//! The last two are sealed with the user's key, over a random challenge from their reader, so that
//! neither can be replayed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};

use crate::job::Job;
use crate::secret::Secret;

/// The protocol's name and version.
const PROTOCOL: &str = "unisono-exec-3";
pub const SHORT_LINE: u64 = 2048;
/// Room for a plan of the most hosts.
pub const LONG_LINE: u64 = 2 << 20;
/// How long either side waits for a line that needs no other host.
pub const TIMEOUT: Duration = Duration::from_secs(2);
/// A host that has not answered for about two minutes counts as done.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// What a client hears in place of a plan, if its seal is wrong.
pub const WRONG_KEY: &str = "wrong key";

pub fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)
}

/// The start of the greeting. The challenge follows it.
pub fn greeting(job: &Job) -> String {
    format!("{PROTOCOL} {} ", hex::encode(job.id))
}

pub fn challenge() -> Result<String> {
    Ok(hex::encode(crate::secret::random()?))
}

pub fn write_line(mut stream: &TcpStream, line: &str) -> io::Result<()> {
    stream.write_all(format!("{line}\n").as_bytes())
}

/// The sides take turns, so nothing is read past the line.
pub fn read_line(stream: &TcpStream, limit: u64) -> Result<String> {
    let mut line = String::new();
    BufReader::new(stream.take(limit)).read_line(&mut line)?;
    ensure!(line.pop() == Some('\n'), "the connection was closed");
    Ok(line)
}

pub fn await_close(mut stream: &TcpStream) {
    let _ = stream
        .set_read_timeout(None)
        .and_then(|()| io::copy(&mut stream, &mut io::sink()));
}

fn tag(secret: &Secret, challenge: &str, json: &str) -> blake3::Hash {
    let key = blake3::derive_key("unisono exec rendezvous 2", secret);
    blake3::keyed_hash(&key, format!("{challenge}\n{json}").as_bytes())
}

pub fn seal(secret: &Secret, challenge: &str, message: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(message)?;
    Ok(format!("{} {json}", tag(secret, challenge, &json)))
}

pub fn open<T: DeserializeOwned>(secret: &Secret, challenge: &str, line: &str) -> Result<T> {
    let (seal, json) = line.split_once(' ').context("there is no seal")?;
    // Hashes compare in constant time.
    ensure!(
        blake3::Hash::from_hex(seal)? == tag(secret, challenge, json),
        "the seal is wrong"
    );
    Ok(serde_json::from_str(json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_holds_for_one_key_challenge_and_message() {
        let line = seal(&[1; 32], "a", &7).unwrap();
        assert_eq!(open::<u8>(&[1; 32], "a", &line).unwrap(), 7);
        assert!(open::<u8>(&[2; 32], "a", &line).is_err());
        assert!(open::<u8>(&[1; 32], "b", &line).is_err());
        assert!(open::<u8>(&[1; 32], "a", &line.replace(" 7", " 8")).is_err());
    }
}
