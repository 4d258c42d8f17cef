//! The views: what daemons, histories, records and the fabric know, as text, HTML and SVG.

mod digest;
pub mod fabric;
pub mod html;
pub mod replay;
#[cfg(test)]
mod samples;
pub mod status;
pub mod stragglers;
pub mod tables;
pub mod top;
