//! Files that may be compressed. An output is compressed as its input was.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use unisono_output::Draft;

/// The fastest level whose output is near the usual size.
const GZIP_LEVEL: flate2::Compression = flate2::Compression::new(2);
const ZSTD_LEVEL: i32 = 3;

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
