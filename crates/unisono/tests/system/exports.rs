//! ClockBound's own clients, and chronyd.
