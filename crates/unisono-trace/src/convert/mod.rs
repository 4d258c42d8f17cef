//! Replaces the timestamp at the start of each line of a text, or in a column, by cluster time.

mod column;
pub(crate) mod date;
pub(crate) mod labels;
pub(crate) mod line;
mod stamp;
mod text;

pub use date::Calendar;
pub use jiff::tz::TimeZone;
pub use stamp::{Comma, Unit};
pub use text::{Format, convert};
