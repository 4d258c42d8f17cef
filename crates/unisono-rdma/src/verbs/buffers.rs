//! Packet buffers that the adapter can read and write.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;

use super::device::Device;
use super::library::Owned;
use super::sys::*;
use super::{Error, MAX_PAYLOAD};

/// A datagram is received behind this many bytes, whether or not it had a global route header.
pub const ROUTE_HEADER_LEN: usize = 40;
pub const BUFFER_LEN: usize = ROUTE_HEADER_LEN + MAX_PAYLOAD;

#[repr(align(64))]
struct Buffer(UnsafeCell<[u8; BUFFER_LEN]>);

/// Registered buffers. No remote access is allowed to them.
pub struct Buffers {
    region: Owned<ibv_mr>,
    memory: Vec<Buffer>,
    _device: Arc<Device>,
}

impl Buffers {
    pub fn new(device: Arc<Device>, count: usize) -> Result<Self, Error> {
        let mut memory: Vec<_> = (0..count)
            .map(|_| Buffer(UnsafeCell::new([0; BUFFER_LEN])))
            .collect();
        let (start, length) = (memory.as_mut_ptr().cast(), size_of_val(memory.as_slice()));
        let (library, access) = (&device.library, IBV_ACCESS_LOCAL_WRITE as i32);
        // SAFETY: the memory never moves, and the fields' order drops the region before it and the device.
        let region = unsafe {
            let region = (library.ibv_reg_mr)(device.domain.as_ptr(), start, length, access);
            Owned::new(region, library.ibv_dereg_mr)
        }
        .map_err(|cause| Error::pinning("register packet buffers", cause))?;
        Ok(Self {
            region,
            memory,
            _device: device,
        })
    }

    /// Names the first `length` bytes of a buffer, for a work request.
    pub fn segment(&self, index: usize, length: usize) -> ibv_sge {
        ibv_sge {
            addr: self.memory[index].0.get().expose_provenance() as u64,
            length: length.min(BUFFER_LEN) as u32,
            // SAFETY: the region is alive.
            lkey: unsafe { (*self.region.as_ptr()).lkey },
        }
    }

    /// # Safety
    /// The buffer is not posted, so the adapter does not touch it.
    pub unsafe fn bytes(&mut self, index: usize) -> &mut [u8; BUFFER_LEN] {
        // SAFETY: `&mut self` rules out other references, and the caller rules out the adapter.
        unsafe { &mut *self.memory[index].0.get() }
    }
}
