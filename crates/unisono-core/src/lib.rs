//! The clock logic of unisono.
