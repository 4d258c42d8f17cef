//! Why a query has no answer.

use std::time::Duration;

use super::DecodeError;

/// Why a query has no answer. Each message names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)] // The messages say what each variant and field means.
pub enum Error {
    #[error("cannot load libibumad: {0}; install it (Debian: libibumad3), or give its path")]
    NoLibrary(String),

    #[error("found no {0}; `ibstat` lists this host's devices and ports")]
    NoPort(String),

    #[error(
        "{port} runs {link_layer}, which has no subnet administrator; \
         only InfiniBand has one, and RoCE needs none"
    )]
    NoAdministrator { port: String, link_layer: String },

    #[error("{0} is not active; check its cable, and that a subnet manager runs")]
    PortInactive(String),

    #[error(
        "no permission to open the management device of {0}; \
         run as root, or grant access to /dev/infiniband/umad* with a udev rule"
    )]
    NoPermission(String),

    #[error(
        "{call} failed on {port}: {}; check that the adapter is up and the module ib_umad is loaded",
        std::io::Error::from_raw_os_error(*errno)
    )]
    Device {
        port: String,
        call: &'static str,
        errno: i32,
    },

    #[error(
        "the subnet administrator at LID {lid} did not answer {attempts} queries of {timeout:.0?} \
         each; check the subnet manager with `sminfo`, and this port's link"
    )]
    Timeout {
        lid: u16,
        attempts: u32,
        timeout: Duration,
    },

    #[error("the subnet administrator is too busy to answer; try again later")]
    Busy,

    #[error("{0} is not a unicast LID; give one from 1 to 49151")]
    InvalidLid(u16),

    #[error(
        "the subnet administrator knows no path to LID {0}; \
         check that a port has this LID, is plugged in and shares a partition with this one"
    )]
    NoPath(u16),

    #[error(
        "the subnet administrator refused the query with status {:#06x} ({}); \
         see the subnet manager's log",
        .0, super::wire::status_in_words(*.0)
    )]
    Refused(u16),

    #[error("the subnet administrator's reply is unusable: {0}; compare with `saquery`")]
    Malformed(DecodeError),
}
