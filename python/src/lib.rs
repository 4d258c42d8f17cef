//! The module `unisono._native`. `unisono/_native.pyi` has its types.

mod clock;
mod error;
mod time;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::clock::{Clock, now, now_utc, wait_until_past};
    #[pymodule_export]
    use crate::time::{SystemInterval, Time};

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
