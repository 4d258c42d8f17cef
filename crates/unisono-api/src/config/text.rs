//! Reads small text files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

/// The most bytes of a configuration, a key or a host file.
pub const LARGEST_FILE: u64 = 16 << 20;

pub fn read_any_text(path: &Path) -> Result<String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| shown.to_string())?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "{shown} is larger than the limit of 16 MiB"
    );
    String::from_utf8(bytes).map_err(|_| anyhow!("{shown} is not UTF-8 text; save it as UTF-8"))
}

/// Those that are not blank, trimmed and without `#` comments.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text[unisono_output::text::bom_len(text)..].split(['\n', '\r']);
    let lines = lines.map(|line| line.split('#').next().unwrap_or(line).trim());
    lines.filter(|line| !line.is_empty())
}
