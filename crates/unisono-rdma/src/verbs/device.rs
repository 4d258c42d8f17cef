//! An open device: its attributes, its counter and its asynchronous events.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use super::library::{Library, Owned, Zeroed, provided, status};
use super::sys::*;
use super::{ClockSpec, Error};

const EVENTS_PER_POLL: usize = 64;

/// The entry of the extended function table that the header's `verbs_get_ctx_op` would find.
macro_rules! extended {
    ($context:expr, $name:ident) => {{
        let context: *mut ibv_context = $context;
        let table = context
            .wrapping_byte_sub(offset_of!(verbs_context, context))
            .cast::<verbs_context>();
        // The table grows toward lower addresses, and `sz` says how much of it exists.
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, $name);
        let exists = (*context).abi_compat.addr() == usize::MAX && (*table).sz >= needed;
        provided(if exists { (*table).$name } else { None })
    }};
}

/// The host's InfiniBand and RoCE devices.
pub struct DeviceList {
    library: Library,
    list: *mut *mut ibv_device,
    devices: BTreeMap<String, *mut ibv_device>,
    /// The devices of other kinds, such as EFA and iWARP.
    pub others: Vec<String>,
}

/// What a device's events have said of one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// Its state, LID, GIDs, partitions or subnet manager may have changed.
    Port,
    /// The device has failed or is gone.
    Lost,
}

impl DeviceList {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let library = Library::load(path).map_err(|cause| Error::NoLibrary {
            path: path.into(),
            cause: cause.to_string(),
        })?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = unsafe { (library.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            let cause = io::Error::last_os_error();
            // ENOSYS means that the kernel has no RDMA modules loaded.
            return Err(match cause.raw_os_error() {
                Some(libc::ENOSYS) => Error::NoDevice,
                _ => Error::verb("list the RDMA devices")(cause),
            });
        }
        // SAFETY: the list holds `count` devices, whose names end in NUL, until it is freed.
        let (devices, others): (BTreeMap<_, _>, _) = unsafe {
            (0..count as usize)
                .map(|i| *list.add(i))
                .map(|device| {
                    let name = CStr::from_ptr((library.ibv_get_device_name)(device));
                    (name.to_string_lossy().into_owned(), device)
                })
                .partition(|&(_, device)| (*device).transport_type == IBV_TRANSPORT_IB)
        };
        Ok(Self {
            library,
            list,
            devices,
            others: others.into_keys().collect(),
        })
    }

    /// With mlx5_2 before mlx5_10.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.devices.keys().cloned());
        names.sort_by_key(String::len);
        names
    }

    pub fn open(&self, name: &str) -> Result<Device, Error> {
        let Some(&device) = self.devices.get(name) else {
            return Err(Error::UnknownDevice {
                name: name.into(),
                present: self.names(),
            });
        };
        let library = self.library;
        let failed = |cause| Error::OpenDevice {
            device: name.into(),
            cause,
        };
        // SAFETY: the device is of this list, and an open context keeps it alive afterwards.
        let context =
            unsafe { Owned::new((library.ibv_open_device)(device), library.ibv_close_device) }
                .map_err(failed)?;
        // SAFETY: the context is open, and `Device` drops the domain first.
        let domain = unsafe {
            let domain = (library.ibv_alloc_pd)(context.as_ptr());
            Owned::new(domain, library.ibv_dealloc_pd)
        }
        .map_err(failed)?;
        // SAFETY: the device is of this list, and its path ends in NUL.
        let directory = unsafe { CStr::from_ptr((*device).ibdev_path.as_ptr()) };
        let device = Device {
            directory: OsStr::from_bytes(directory.to_bytes()).into(),
            domain,
            context,
            library,
            name: name.into(),
        };
        set_nonblocking(device.event_fd()).map_err(failed)?;
        Ok(device)
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list came from ibv_get_device_list and is freed only here.
        unsafe { (self.library.ibv_free_device_list)(self.list) }
    }
}

/// An open device with its protection domain. Whatever is made from it holds it in an `Arc`.
pub struct Device {
    pub domain: Owned<ibv_pd>,
    pub context: Owned<ibv_context>,
    pub library: Library,
    pub name: String,
    /// Its directory in sysfs.
    pub directory: PathBuf,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub index: u8,
    pub bytes: [u8; 16],
    pub kind: ibv_gid_type,
}

impl Device {
    pub fn attributes(&self) -> Result<ibv_device_attr, Error> {
        let mut attributes = ibv_device_attr::zeroed();
        // SAFETY: the context is open and the attributes are writable.
        status(unsafe { (self.library.ibv_query_device)(self.context.as_ptr(), &mut attributes) })
            .map_err(Error::verb("query the device"))?;
        Ok(attributes)
    }

    pub fn port(&self, port: u8) -> Result<ibv_port_attr, Error> {
        let context = self.context.as_ptr();
        let mut attributes = ibv_port_attr::zeroed();
        // SAFETY: the context is open. The exported function fills only the first fields.
        status(unsafe {
            match extended!(context, query_port) {
                Ok(query) => query(context, port, &mut attributes, size_of::<ibv_port_attr>()),
                Err(_) => (self.library.ibv_query_port)(context, port, &mut attributes),
            }
        })
        .map_err(Error::verb("query the port"))?;
        Ok(attributes)
    }

    /// Gives `None` for a hole in the table.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = ibv_gid_entry::zeroed();
        let (query, size) = (self.library._ibv_query_gid_ex, size_of::<ibv_gid_entry>());
        let context = self.context.as_ptr();
        // SAFETY: the context is open and the entry is writable for `size` bytes.
        status(unsafe { query(context, port.into(), index.into(), &mut entry, 0, size) }).ok()?;
        // SAFETY: both members of the union are plain bytes.
        let bytes = unsafe { entry.gid.raw };
        (bytes != [0; 16]).then_some(Gid {
            index,
            bytes,
            kind: entry.gid_type,
        })
    }

    pub fn partition_key(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut key = 0;
        // SAFETY: the context is open and the key is writable.
        status(unsafe {
            (self.library.ibv_query_pkey)(self.context.as_ptr(), port, index.into(), &mut key)
        })?;
        Ok(u16::from_be(key))
    }

    /// What the device says of its counter. Zeros mean that it has none.
    pub fn claimed_clock(&self) -> io::Result<ClockSpec> {
        let context = self.context.as_ptr();
        let mut attributes = ibv_device_attr_ex::zeroed();
        let size = size_of::<ibv_device_attr_ex>();
        // SAFETY: the context is open and the attributes are writable for `size` bytes.
        status(unsafe {
            extended!(context, query_device_ex)?(context, ptr::null(), &mut attributes, size)
        })?;
        Ok(ClockSpec {
            khz: attributes.hca_core_clock,
            mask: attributes.completion_timestamp_mask,
        })
    }

    /// The counter, not masked.
    #[inline]
    pub fn read_counter(&self) -> io::Result<u64> {
        let context = self.context.as_ptr();
        let mut values = ibv_values_ex {
            comp_mask: IBV_VALUES_MASK_RAW_CLOCK,
            ..Zeroed::zeroed()
        };
        // SAFETY: the context is open and the values are writable.
        status(unsafe { extended!(context, query_rt_values)?(context, &mut values) })?;
        if values.comp_mask & IBV_VALUES_MASK_RAW_CLOCK == 0 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // The field is a `timespec`, but providers put the whole tick count in `tv_nsec`.
        Ok(values.raw_clock.tv_nsec as u64)
    }

    pub fn create_extended_queue(
        &self,
        attributes: &mut ibv_cq_init_attr_ex,
    ) -> io::Result<Owned<ibv_cq>> {
        let context = self.context.as_ptr();
        // SAFETY: the context is open. An extended queue begins with a plain one and is destroyed as one.
        unsafe {
            let queue = extended!(context, create_cq_ex)?(context, attributes);
            Owned::new(queue.cast(), self.library.ibv_destroy_cq)
        }
    }

    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }

    /// Takes the waiting events, and gives the gravest that concerns `port`.
    pub fn take_news(&self, port: u8) -> Option<News> {
        let events = std::iter::from_fn(|| self.next_event(port)).take(EVENTS_PER_POLL);
        events.max().flatten()
    }

    /// Takes and acknowledges the next event, if one is waiting.
    fn next_event(&self, port: u8) -> Option<Option<News>> {
        let mut event = ibv_async_event::zeroed();
        // SAFETY: the context is open and the event is writable.
        match status(unsafe {
            (self.library.ibv_get_async_event)(self.context.as_ptr(), &mut event)
        }) {
            Ok(()) => {}
            Err(cause) if nothing_waits(&cause) => return None,
            // Reads fail once the device has been removed.
            Err(_) => return Some(Some(News::Lost)),
        }
        let news = match event.event_type {
            IBV_EVENT_PORT_ACTIVE
            | IBV_EVENT_PORT_ERR
            | IBV_EVENT_LID_CHANGE
            | IBV_EVENT_PKEY_CHANGE
            | IBV_EVENT_SM_CHANGE
            | IBV_EVENT_CLIENT_REREGISTER
            // SAFETY: these events carry a port number.
            | IBV_EVENT_GID_CHANGE => (port == unsafe { event.element.port_num } as u8).then_some(News::Port),
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR => Some(News::Lost),
            // Mostly errors of a queue pair, which also show as failed completions.
            _ => None,
        };
        // SAFETY: the event was just taken, and its object cannot be destroyed until this call.
        unsafe { (self.library.ibv_ack_async_event)(&mut event) };
        Some(news)
    }
}

pub fn nothing_waits(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

pub fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}
