//! What is shipped, built here and used outside the source tree.

mod debian;
mod kubernetes;
mod rpm;
mod wheel;
