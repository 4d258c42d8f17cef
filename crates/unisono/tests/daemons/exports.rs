//! ClockBound files and chrony samples.
