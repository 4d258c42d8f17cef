//! Histories under a stepped or slewed clock.
