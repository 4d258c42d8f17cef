//! Reads ClockBound files through AWS's own clients, from one thread, so that the order is known.
//!
//!     clockbound-clients DIR...
//!
//! Each line of input starts a round, in which every client of every directory is read, forward and
//! then backward. The answer is a line for each read, `PLACE VERSION STATUS EARLIEST LATEST`, and an
//! empty one. The files are opened once, as by any program that uses these clients.

use std::io::{BufWriter, Result, Write, stdin, stdout};

/// Gives the status, and the two ends in nanoseconds.
type Client = Box<dyn FnMut() -> (i32, [i64; 2])>;

/// The three clients have the same interface, but share no type.
macro_rules! open {
    ($client:ty, $dir:expr, $file:literal) => {{
        let mut client = <$client>::new_with_path(&format!("{}/{}", $dir, $file)).unwrap();
        Box::new(move || {
            let now = client.now().unwrap();
            let ends = [now.earliest, now.latest];
            let nanos = ends.map(|end| end.tv_sec() * 1_000_000_000 + end.tv_nsec());
            (now.clock_status as i32, nanos)
        })
    }};
}

fn main() -> Result<()> {
    let mut clients: Vec<(usize, u8, Client)> = Vec::new();
    for (place, dir) in std::env::args().skip(1).enumerate() {
        clients.push((place, 1, open!(v1::ClockBoundClient, dir, "shm")));
        clients.push((place, 2, open!(v2::ClockBoundClient, dir, "shm0")));
        clients.push((place, 3, open!(v3::client::ClockBoundClient, dir, "shm1")));
    }
    // The narrowest intervals are read back to back, where a wrong one shows soonest.
    clients.sort_by_key(|&(_, version, _)| version);

    let mut out = BufWriter::new(stdout());
    for _ in stdin().lines() {
        let order = (0..clients.len()).chain((0..clients.len()).rev());
        let reads = Vec::from_iter(order.map(|index| (index, clients[index].2())));
        for (index, (status, [earliest, latest])) in reads {
            let (place, version, _) = clients[index];
            writeln!(out, "{place} {version} {status} {earliest} {latest}")?;
        }
        writeln!(out)?;
        out.flush()?;
    }
    Ok(())
}
