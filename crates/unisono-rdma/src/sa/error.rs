//! Why a query has no answer.

use std::time::Duration;

use super::DecodeError;

/// Why a query has no answer. Each message names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libibumad is missing or lacks a function.
    #[error("cannot load libibumad: {0}; install it (Debian: libibumad3), or give its path")]
    NoLibrary(String),
    /// No port matches the options.
    #[error("found no {0}; `ibstat` lists this host's devices and ports")]
    NoPort(String),
    /// The port is not InfiniBand.
    #[error(
        "{port} runs {link_layer}, which has no subnet administrator; \
         only InfiniBand has one, and RoCE needs none"
    )]
    NoAdministrator {
        /// The local port.
        port: String,
        /// Its link layer.
        link_layer: String,
    },
    /// The port is down, or no subnet manager has set it up.
    #[error("{0} is not active; check its cable, and that a subnet manager runs")]
    PortInactive(String),
    /// The port's management device may not be opened.
    #[error(
        "no permission to open the management device of {0}; \
         run as root, or grant access to /dev/infiniband/umad* with a udev rule"
    )]
    NoPermission(String),
    /// A call into libibumad failed.
    #[error(
        "{call} failed on {port}: {}; check that the adapter is up and the module ib_umad is loaded",
        std::io::Error::from_raw_os_error(*errno)
    )]
    Device {
        /// The local port.
        port: String,
        /// The function.
        call: &'static str,
        /// The system's error number.
        errno: i32,
    },
    /// Every attempt went unanswered.
    #[error(
        "the subnet administrator at LID {lid} did not answer {attempts} queries of {timeout:.0?} \
         each; check the subnet manager with `sminfo`, and this port's link"
    )]
    Timeout {
        /// Where the queries went.
        lid: u16,
        /// How many were sent.
        attempts: u32,
        /// How long each was given.
        timeout: Duration,
    },
    /// The administrator said that it was busy whenever it answered.
    #[error("the subnet administrator is too busy to answer; try again later")]
    Busy,
    /// The destination cannot be a port's address.
    #[error("{0} is not a unicast LID; give one from 1 to 49151")]
    InvalidLid(u16),
    /// The administrator has no record of a path.
    #[error(
        "the subnet administrator knows no path to LID {0}; \
         check that a port has this LID, is plugged in and shares a partition with this one"
    )]
    NoPath(u16),
    /// The administrator answered with an error.
    #[error(
        "the subnet administrator refused the query with status {:#06x} ({}); \
         see the subnet manager's log",
        .0, super::wire::status_in_words(*.0)
    )]
    Refused(u16),
    /// The administrator's answer made no sense.
    #[error("the subnet administrator's reply is unusable: {0}; compare with `saquery`")]
    Malformed(DecodeError),
}
