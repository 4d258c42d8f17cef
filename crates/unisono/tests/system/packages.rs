//! The Debian package, the wheel and the manifests.
