#!/bin/sh
# Regenerates bindings.rs. Needs the Debian packages bindgen and libibumad-dev.
set -eu
cd "$(dirname "$0")"
bindgen /usr/include/infiniband/umad.h --output bindings.rs \
    --dynamic-loading Umad --dynamic-link-require-all \
    --allowlist-function 'umad_(init|get_port|release_port|open_port|close_port|register)' \
    --allowlist-function 'umad_(size|status|set_addr|set_pkey|send|recv)' \
    --size_t-is-usize --no-layout-tests --no-doc-comments --with-derive-default
rustfmt --edition 2024 bindings.rs
