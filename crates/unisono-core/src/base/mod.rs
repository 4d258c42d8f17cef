//! The values that every layer shares.

pub mod flow;
pub mod host;
pub mod key;
pub mod map;
mod named;
pub mod pace;
pub mod promise;
pub mod reference;
pub mod route;
pub mod section;
pub mod settings;
pub mod stamp;
pub mod time;
pub mod timeline;
