//! The whole cluster at a glance: every host's standing, and every link's delay and loss.

mod answer;

pub use answer::{Delay, HostRow, LinkRow, PathChange, Standing, Survey};
