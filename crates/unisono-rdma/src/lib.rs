//! InfiniBand and RoCE for unisono. The system's libraries are loaded at run time,
//! so one binary runs on hosts with and without them.

mod dynamic;
pub mod rate;
pub mod sa;
pub mod verbs;
