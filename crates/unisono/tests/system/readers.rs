//! Readers in other namespaces.
