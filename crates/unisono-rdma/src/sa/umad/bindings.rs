//! What is used of <infiniband/umad.h>.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};

use crate::dynamic::library;

/// `umad_port_t`.
#[derive(Default)]
#[repr(C)]
pub struct UmadPort {
    pub ca_name: [c_char; 20],
    pub portnum: c_int,
    pub base_lid: c_uint,
    lmc: c_uint,
    pub sm_lid: c_uint,
    pub sm_sl: c_uint,
    pub state: c_uint,
    phys_state: c_uint,
    pub rate: c_uint,
    capmask: u32,
    gid_prefix: u64,
    port_guid: u64,
    pub pkeys_size: c_uint,
    pub pkeys: *mut u16,
    pub link_layer: [c_char; 20],
}

library!(Umad {
    umad_init: fn() -> c_int;
    umad_get_port: fn(*const c_char, c_int, *mut UmadPort) -> c_int;
    umad_release_port: fn(*mut UmadPort) -> c_int;
    umad_open_port: fn(*const c_char, c_int) -> c_int;
    umad_close_port: fn(c_int) -> c_int;
    umad_register: fn(c_int, c_int, c_int, u8, *mut c_long) -> c_int;
    umad_size: fn() -> usize;
    umad_status: fn(*mut c_void) -> c_int;
    umad_set_addr: fn(*mut c_void, c_int, c_int, c_int, c_int) -> c_int;
    umad_set_pkey: fn(*mut c_void, c_int) -> c_int;
    umad_send: fn(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int;
    umad_recv: fn(c_int, *mut c_void, *mut c_int, c_int) -> c_int;
});
