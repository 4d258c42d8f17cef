//! The programs that the exports are for: AWS's ClockBound clients, and Debian's chronyd.

mod chronyd;
mod clockbound;
