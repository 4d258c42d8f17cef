//! Chrome's top-level `samples`, whose members have times as events do.

use anyhow::{Result, anyhow};

use super::event::{Event, Fields};
use super::json;

pub const KEY: &[u8] = b"samples";

/// Visits each sample of the field's `value`, with the bytes since the last one, and gives the
/// bytes that are left. Some other tool's field of this name has none.
pub fn visit(value: &[u8], mut visit: impl FnMut(&[u8], Event) -> Result<()>) -> Result<&[u8]> {
    let (mut visited, mut next) = (0, json::expect(value, 0, b'['));
    while let Ok(member) = next.and_then(|at| json::value(value, at, 0)) {
        let bytes = &value[member.clone()];
        if let Ok((fields, _)) = Fields::find(bytes) {
            let offset = member.start as u64;
            let sample = Event {
                bytes,
                fields,
                offset,
            };
            visit(&value[visited..member.start], sample)
                .map_err(|cause| anyhow!("in `samples`, {cause}"))?;
            visited = member.end;
        }
        next = json::expect(value, member.end, b',');
    }
    Ok(&value[visited..])
}
