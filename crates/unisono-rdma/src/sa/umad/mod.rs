//! A safe wrapper of libibumad: one port, with one agent for subnet administration.
#![allow(unsafe_code)]

mod bindings;

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io, ptr, slice};

use self::bindings::{Umad, UmadPort};
use super::Error;
use super::exchange::{Channel, Received};
use super::wire::{CLASS, CLASS_VERSION, MAD_BYTES};
use crate::rate::Rate;

const PORT_ACTIVE: u32 = 4;
const GENERAL_SERVICES_QP: c_int = 1;
const GENERAL_SERVICES_QKEY: u32 = 0x8001_0000;
/// The default partition, where the administrator listens: as a full, then as a limited member.
const DEFAULT_PKEYS: [u16; 2] = [0xffff, 0x7fff];

/// A local port, as the kernel describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPort {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port's number.
    pub number: u8,
    /// The port's base LID.
    pub lid: u16,
    /// The LID of the subnet manager, which hosts the administrator.
    pub administrator_lid: u16,
    /// The port's rate, if the kernel's figure is that of a known code.
    pub rate: Option<Rate>,
    administrator_service_level: u8,
    default_pkey_index: usize,
}

impl fmt::Display for LocalPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.number)
    }
}

/// Room for libibumad's header, which is 64 bytes today, and one datagram.
#[repr(C, align(8))]
struct Buffer([u8; 2 * MAD_BYTES]);

impl Buffer {
    const EMPTY: Self = Self([0; 2 * MAD_BYTES]);

    fn as_umad(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }
}

pub(super) struct Agent {
    umad: Umad,
    port: LocalPort,
    handle: c_int,
    id: c_int,
    header_bytes: usize,
    transaction: u32,
}

impl Agent {
    /// Without a device or a port, libibumad picks the first active InfiniBand one.
    pub(super) fn open(
        library: &Path,
        device: Option<&str>,
        port: Option<u8>,
    ) -> Result<Self, Error> {
        let umad = Umad::load(library).map_err(|error| Error::NoLibrary(error.to_string()))?;
        // SAFETY: it has no preconditions. Where it fails, opening the port fails with the cause.
        unsafe { (umad.umad_init)() };

        let port = describe(&umad, device, port)?;
        let name = c_name(&port.device)?;
        // SAFETY: `name` is a C string that outlives the call.
        let handle = unsafe { (umad.umad_open_port)(name.as_ptr(), port.number.into()) };
        if handle < 0 {
            return Err(match errno_of(handle) {
                libc::EACCES | libc::EPERM => Error::NoPermission(port.to_string()),
                errno => Error::Device {
                    port: port.to_string(),
                    call: "umad_open_port",
                    errno,
                },
            });
        }
        // SAFETY: it has no preconditions. Its result is settled once a port is open.
        let header_bytes = unsafe { (umad.umad_size)() };
        // From here on, dropping the agent closes the port.
        let mut agent = Self {
            umad,
            port,
            handle,
            id: -1,
            header_bytes,
            transaction: fastrand::u32(..),
        };
        if header_bytes > size_of::<Buffer>() - MAD_BYTES {
            return Err(Error::NoLibrary(format!(
                "its header of {header_bytes} bytes is too long"
            )));
        }
        let (class, version) = (CLASS.into(), CLASS_VERSION.into());
        // SAFETY: the handle is open, and a null method mask asks for replies only.
        agent.id = unsafe { (umad.umad_register)(handle, class, version, 0, ptr::null_mut()) };
        if agent.id < 0 {
            return Err(agent.failure("umad_register", errno_of(agent.id)));
        }
        Ok(agent)
    }

    pub(super) fn port(&self) -> &LocalPort {
        &self.port
    }

    /// Reads the port again: its LID and its subnet manager can change at any time.
    pub(super) fn refresh(&mut self) -> Result<(), Error> {
        self.port = describe(&self.umad, Some(&self.port.device), Some(self.port.number))?;
        Ok(())
    }

    fn failure(&self, call: &'static str, errno: i32) -> Error {
        Error::Device {
            port: self.port.to_string(),
            call,
            errno,
        }
    }
}

impl Channel for Agent {
    fn administrator_lid(&self) -> u16 {
        self.port.administrator_lid
    }

    fn next_transaction(&mut self) -> u32 {
        self.transaction = self.transaction.wrapping_add(1);
        self.transaction
    }

    fn send(&mut self, mad: &[u8; MAD_BYTES], timeout: Duration) -> Result<(), Error> {
        let mut buffer = Buffer::EMPTY;
        buffer.0[self.header_bytes..][..MAD_BYTES].copy_from_slice(mad);
        let umad = buffer.as_umad();
        // SAFETY: the buffer is aligned and holds a header and a datagram. The handle is open.
        let result = unsafe {
            (self.umad.umad_set_addr)(
                umad,
                self.port.administrator_lid.into(),
                GENERAL_SERVICES_QP,
                self.port.administrator_service_level.into(),
                GENERAL_SERVICES_QKEY as c_int,
            );
            (self.umad.umad_set_pkey)(umad, self.port.default_pkey_index as c_int);
            (self.umad.umad_send)(
                self.handle,
                self.id,
                umad,
                MAD_BYTES as c_int,
                millis(timeout),
                0,
            )
        };
        if result < 0 {
            return Err(self.failure("umad_send", errno_of(result)));
        }
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<Received, Error> {
        let mut buffer = Buffer::EMPTY;
        let mut length = MAD_BYTES as c_int;
        // SAFETY: the buffer is aligned and has room for a header and `length` bytes.
        let result = unsafe {
            (self.umad.umad_recv)(self.handle, buffer.as_umad(), &mut length, millis(timeout))
        };
        if result < 0 {
            return match errno_of(result) {
                libc::ETIMEDOUT | libc::EINTR | libc::EAGAIN => Ok(Received::Nothing),
                errno => Err(self.failure("umad_recv", errno)),
            };
        }
        let length = length.clamp(0, MAD_BYTES as c_int) as usize;
        let mad = buffer.0[self.header_bytes..][..length].to_vec();
        // SAFETY: the buffer is aligned and starts with the header just received.
        Ok(match unsafe { (self.umad.umad_status)(buffer.as_umad()) } {
            0 => Received::Datagram(mad),
            _ => Received::Unanswered(mad),
        })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: the handle is open and is not used again. Closing it unregisters the agent.
        unsafe { (self.umad.umad_close_port)(self.handle) };
    }
}

/// Describes a port, unless no administrator can be reached through it.
fn describe(umad: &Umad, device: Option<&str>, number: Option<u8>) -> Result<LocalPort, Error> {
    let name = device.map(c_name).transpose()?;
    let name = name.as_deref().map_or(ptr::null(), |name| name.as_ptr());
    let mut raw = UmadPort::default();
    // SAFETY: `name` is null or a live C string, and `raw` is writable.
    if unsafe { (umad.umad_get_port)(name, number.unwrap_or(0).into(), &mut raw) } < 0 {
        return Err(no_port(device, number));
    }
    let pkeys = if raw.pkeys.is_null() {
        Vec::new()
    } else {
        // SAFETY: the library allocated `pkeys_size` keys, which live until the release below.
        unsafe { slice::from_raw_parts(raw.pkeys, raw.pkeys_size as usize) }.to_vec()
    };
    let link_layer = text(&raw.link_layer);
    let active = raw.state == PORT_ACTIVE;
    let port = LocalPort {
        device: text(&raw.ca_name),
        number: raw.portnum as u8,
        lid: raw.base_lid as u16,
        administrator_lid: raw.sm_lid as u16,
        // libibumad cuts the kernel's figure to whole Gb/s.
        rate: Rate::known().find(|rate| rate.nominal_mbps().map(|m| m / 1000) == Some(raw.rate)),
        administrator_service_level: raw.sm_sl as u8,
        default_pkey_index: DEFAULT_PKEYS
            .iter()
            .find_map(|wanted| pkeys.iter().position(|key| key == wanted))
            .unwrap_or(0),
    };
    // SAFETY: `raw` was filled by `umad_get_port`, and is released once.
    unsafe { (umad.umad_release_port)(&mut raw) };

    if !matches!(link_layer.as_str(), "InfiniBand" | "IB") {
        Err(Error::NoAdministrator {
            port: port.to_string(),
            link_layer,
        })
    } else if !active || port.administrator_lid == 0 {
        Err(Error::PortInactive(port.to_string()))
    } else {
        Ok(port)
    }
}

fn no_port(device: Option<&str>, number: Option<u8>) -> Error {
    let number = number.map_or(String::new(), |number| format!(" {number}"));
    let device = device.map_or(String::new(), |device| {
        format!(" on a device named {device:?}")
    });
    Error::NoPort(format!("InfiniBand port{number}{device}"))
}

fn c_name(device: &str) -> Result<CString, Error> {
    CString::new(device).map_err(|_| no_port(Some(device), None))
}

fn text(chars: &[c_char]) -> String {
    let bytes = chars
        .iter()
        .map(|c| c.to_ne_bytes()[0])
        .take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

/// Rounds up, because 0 means "expect no reply" to a send and "do not poll" to a receive.
fn millis(duration: Duration) -> c_int {
    duration
        .as_micros()
        .div_ceil(1000)
        .clamp(1, c_int::MAX as u128) as c_int
}

/// The cause of a call's negative `result`; to be taken right after the call. Where a system call
/// failed, libibumad returns a blanket `-EIO` or `-EPERM` and leaves the cause in `errno`.
fn errno_of(result: c_int) -> i32 {
    match (
        result.saturating_neg(),
        io::Error::last_os_error().raw_os_error(),
    ) {
        (libc::EIO | libc::EPERM, Some(errno @ 1..)) => errno,
        (returned, _) => returned,
    }
}
