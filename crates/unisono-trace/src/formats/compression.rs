//! Files that may be compressed. An output is compressed as its input was.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use unisono_output::Draft;

use super::error::{INTERRUPTION, read_failure};
use crate::progress::Progress;

/// The fastest level whose output is near the usual size.
const GZIP_LEVEL: flate2::Compression = flate2::Compression::new(2);
const ZSTD_LEVEL: i32 = 3;
const READ_BYTES: usize = 64 << 10;
/// Enough to tell a file's format.
const HEAD_BYTES: u64 = 1024;

/// Of several, a merge takes the last, since Perfetto opens that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Compression {
    #[default]
    None,
    Zstd,
    Gzip,
}

impl Compression {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Zstd => ".zst",
            Self::Gzip => ".gz",
        }
    }
}

/// A file whose reads are reported as progress.
struct Watched<'a> {
    file: File,
    progress: Progress<'a>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        ((self.progress)(length as u64).then_some(length)).ok_or(INTERRUPTION.into())
    }
}

/// A trace's content. Give its errors to [`read_failure`].
pub fn open<'a>(path: &Path, progress: Progress<'a>) -> anyhow::Result<Box<dyn Read + 'a>> {
    let file = File::open(path).map_err(read_failure)?;
    let reader = BufReader::with_capacity(READ_BYTES, Watched { file, progress });
    Ok(decode(reader).map_err(read_failure)?.1)
}

/// The file's content, whatever its name says.
pub fn decode<'a>(mut file: impl BufRead + 'a) -> io::Result<(Compression, Box<dyn Read + 'a>)> {
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => (Compression::Gzip, Box::new(MultiGzDecoder::new(file))),
        // The second is a frame to be skipped, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let decoder = zstd::Decoder::with_buffer(file)?;
            (Compression::Zstd, Box::new(decoder))
        }
        _ => (Compression::None, Box::new(file)),
    })
}

pub enum Encoder {
    None(Draft),
    Zstd(zstd::Encoder<'static, Draft>),
    Gzip(Box<GzEncoder<Draft>>),
}

impl Encoder {
    pub fn new(file: Draft, compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::None(file),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(file, ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            Compression::Gzip => Self::Gzip(Box::new(GzEncoder::new(file, GZIP_LEVEL))),
        })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(file) => file.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
        }
    }

    pub fn finish(self) -> io::Result<Draft> {
        match self {
            Self::None(file) => Ok(file),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }
}

/// The start of a file's content. What could be read before a failure still tells the format.
pub fn head(file: File) -> (Compression, Vec<u8>) {
    let mut head = Vec::new();
    let Ok((compression, content)) = decode(BufReader::new(file)) else {
        return Default::default();
    };
    let _ = content.take(HEAD_BYTES).read_to_end(&mut head);
    (compression, head)
}
