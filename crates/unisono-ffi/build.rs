//! Names the library, so that a program that is linked to it by path does not keep that path.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libunisono.so");
}
