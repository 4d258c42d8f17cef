//! History, `convert` and `align`.
