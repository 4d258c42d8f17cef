//! Queries to the InfiniBand subnet administrator, through libibumad loaded at run time.
//!
//! [`Client`] blocks and suits commands. [`PathService`] answers from a cache and suits the
//! probe loop.

mod cache;
mod client;
mod error;
mod exchange;
mod service;
mod time_code;
mod umad;
mod wire;

pub use client::{Client, Options};
pub use error::Error;
pub use exchange::RetryPolicy;
pub use service::PathService;
pub use time_code::TimeCode;
pub use umad::LocalPort;
pub use wire::{Answer, DecodeError, PathRecord, decode_reply, transaction};
