//! `unisono convert` on the files that people have.
