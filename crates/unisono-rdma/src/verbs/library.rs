//! libibverbs, loaded at run time, and its two ways of reporting failure.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;

use libc::{c_char, c_int, c_uint};

use super::sys::*;
use crate::dynamic::library;

library!(Library {
    ibv_get_device_list: fn(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list: fn(*mut *mut ibv_device);
    ibv_get_device_name: fn(*mut ibv_device) -> *const c_char;
    ibv_open_device: fn(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device: fn(*mut ibv_context) -> c_int;
    ibv_query_device: fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port: fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex: fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_query_pkey: fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event: fn(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event: fn(*mut ibv_async_event);
    ibv_alloc_pd: fn(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd: fn(*mut ibv_pd) -> c_int;
    ibv_reg_mr: fn(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel: fn(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel: fn(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq: fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq: fn(*mut ibv_cq) -> c_int;
    ibv_get_cq_event: fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events: fn(*mut ibv_cq, c_uint);
    ibv_create_qp: fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp: fn(*mut ibv_qp) -> c_int;
    ibv_create_ah: fn(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah: fn(*mut ibv_ah) -> c_int;
});

/// An object of the library, destroyed on drop. Its owner drops it before whatever it was made from.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs locks its own objects, and none is made with a single-threaded flag.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for Send.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that returns null and sets errno on failure.
    ///
    /// # Safety
    /// `object` is null, or newly made and fit for `destroy`.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destroy })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller matched the function to the object, which is destroyed only here.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// Reads the result of a call that returns an errno value, or -1 with errno set.
pub fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

/// Reads an entry of a provider's function table.
pub fn provided<F>(entry: Option<F>) -> io::Result<F> {
    entry.ok_or_else(|| io::Error::from_raw_os_error(libc::EOPNOTSUPP))
}

/// C structures for which all zero bytes are a valid value, and the one that means "unset".
pub trait Zeroed {
    fn zeroed() -> Self;
}

macro_rules! zeroed {
    ($($name:ty),*) => {$(
        impl Zeroed for $name {
            fn zeroed() -> Self {
                // SAFETY: the structure holds only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

zeroed!(
    ibv_ah_attr,
    ibv_async_event,
    ibv_cq_init_attr_ex,
    ibv_device_attr,
    ibv_device_attr_ex,
    ibv_gid_entry,
    ibv_port_attr,
    ibv_qp_attr,
    ibv_qp_init_attr,
    ibv_send_wr,
    ibv_values_ex,
    ibv_wc
);
