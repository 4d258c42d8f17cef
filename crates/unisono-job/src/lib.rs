//! Daemons that last as long as one job: `unisono exec`, and the [`demo`].
//!
//! A launcher starts one [`task`] for each rank. The first on a host starts the host [`agent`], which
//! finds the other hosts' agents at a rendezvous, runs the daemon, and stays until every host is done.
//! Agents and daemons are further processes of the running `unisono` program.

pub mod agent;
mod clock;
mod credentials;
pub mod demo;
mod directory;
mod job;
mod launcher;
mod local;
mod monitor;
mod notes;
mod options;
mod processes;
mod rendezvous;
mod scheduler;
mod secret;
mod signals;
mod source;
pub mod task;
mod variables;

pub use job::Placement;
pub use options::Options;
pub use signals::END_OF_JOB;
