//! The commit-wait example.
