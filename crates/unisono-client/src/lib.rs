//! Reads the cluster clock that the unisono daemon publishes on this host.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! let clock = unisono_client::Clock::open_default()?;
//! let commit = clock.now()?;
//! // Once this returns, every later read on any host has `latest_ns` above the commit's.
//! clock.wait_until_past(&commit, Duration::from_secs(1))?;
//! # Ok::<(), unisono_client::Error>(())
//! ```

pub mod boot;
mod clock;
mod convert;
pub mod counter;
mod curve;
mod error;
mod fit;
mod hash;
mod history;
mod identity;
mod mapping;
mod page;
mod record;
mod run_dir;
mod sequenced;
mod time;
pub mod time_namespace;
#[cfg(feature = "writer")]
pub mod writer;

pub use clock::Clock;
pub use error::Error;
pub use run_dir::{check_run_dir, default_run_dir};
pub use time::{Stamp, SystemInterval, Time};
