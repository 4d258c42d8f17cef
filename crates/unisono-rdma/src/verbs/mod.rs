//! Timestamped packets over libibverbs.
