//! Readers of a page that is stale, foreign or deleted.
