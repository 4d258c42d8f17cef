//! The kernel's id of this boot.

use std::fs;
use std::path::Path;

use crate::error::Error;

const PATH: &str = "/proc/sys/kernel/random/boot_id";

/// A UUID that is drawn anew at each boot.
pub fn id() -> Result<String, Error> {
    let id = fs::read_to_string(PATH).map_err(Error::io(Path::new(PATH)))?;
    Ok(id.trim().into())
}
