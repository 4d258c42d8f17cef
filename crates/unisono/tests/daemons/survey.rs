//! `delays`, `status --all` and `ping`.
