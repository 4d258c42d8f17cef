//! The Go reader in `go/`, against the C library.

mod live;
mod probe;
mod recorded;
