//! How a job's hosts agree on a clock. The first is a TCP server, and the others are its clients.
//!
//! Each client keeps its connection, and closes its half when its tasks are done. The server closes
//! the other halves when all have. So a host that is killed counts as done.

mod client;
mod members;
mod server;
mod wire;

pub use client::connect;
pub use members::{Agreement, Hello, Member, Members, Plan, Rendezvous, bind, run_name};
pub use server::serve;
