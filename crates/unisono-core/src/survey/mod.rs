//! The whole cluster at a glance: every host's standing, and every link's delay and loss.
//!
//! A follower measures both directions of its edges. Its summaries ride toward the root in the
//! spare room of probes, and any host fetches the root's table when it is asked to.

mod answer;
mod desk;
mod fetch;
mod findings;
mod gauge;
mod offset;
mod pace;
mod table;
mod ticket;
mod window;

pub use answer::{Delay, HostRow, LinkRow, PathChange, Standing, Survey};
pub use findings::Findings;

pub(crate) use desk::Desk;
pub(crate) use fetch::{FIRST_SUBJECT, Fetch};
pub(crate) use findings::{delays, host_row, merit};
pub(crate) use gauge::Gauge;
pub(crate) use offset::Clocks;
pub(crate) use pace::Pace;
pub(crate) use table::{Held, Table};
pub(crate) use ticket::Tickets;
