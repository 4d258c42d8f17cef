//! `unisono exec`.
