//! Waits for this host's address, which may come late, as from DHCP or IPv6's check for duplicates.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use unisono_api::config::hosts::Host;

/// After this the address is taken to be wrong.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK: Duration = Duration::from_millis(50);

/// Returns once the address can be bound, it is too late, or `stop` is set.
pub fn await_address(own: &Host, stop: &AtomicBool) {
    let Some(ip) = own.address.literal().map(|address| address.ip()) else {
        return;
    };
    let is_missing =
        || UdpSocket::bind((ip, 0)).is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable);
    if is_missing() {
        let (name, began) = (&own.name, Instant::now());
        tracing::warn!(
            "the address {ip} is not ready on this machine, so {name} waits up to {PATIENCE:?} for it; check --name and the address"
        );
        while is_missing() && began.elapsed() < PATIENCE && !stop.load(Ordering::Relaxed) {
            sleep(LOOK);
        }
    }
}
