//! Reads a page through a `libunisono.so`, as a C program does.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libloading::Library;
use unisono_client::Time;

type Open = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int;
type Now = unsafe extern "C" fn(*const c_void, *mut Time) -> c_int;

/// The library stays loaded, and the clock open, until the process ends.
pub struct CReader {
    clock: *const c_void,
    now: Now,
}

// SAFETY: unisono.h lets threads share a clock.
unsafe impl Send for CReader {}

impl CReader {
    #[track_caller]
    pub fn open(library: &Path, run_dir: &Path) -> Self {
        let run_dir = CString::new(run_dir.as_os_str().as_bytes()).unwrap();
        let mut clock = std::ptr::null_mut();
        // SAFETY: the library is this project's, the types are those of unisono.h, and it stays loaded.
        let now = unsafe {
            let library = Library::new(library).expect("libunisono.so should be built");
            let library = Box::leak(Box::new(library));
            let open = library.get::<Open>(b"unisono_open").unwrap();
            assert_eq!(open(run_dir.as_ptr(), &raw mut clock), 0);
            *library.get::<Now>(b"unisono_now").unwrap()
        };
        Self { clock, now }
    }

    /// The error is a result code of unisono.h.
    #[inline]
    pub fn now(&self) -> Result<Time, c_int> {
        let mut time = MaybeUninit::uninit();
        // SAFETY: the clock is open, and `time` has room for the result.
        match unsafe { (self.now)(self.clock, time.as_mut_ptr()) } {
            // SAFETY: a call that succeeds fills `time`.
            0 => Ok(unsafe { time.assume_init() }),
            code => Err(code),
        }
    }
}
