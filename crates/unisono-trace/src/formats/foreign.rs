//! Names the formats that users bring in place of those that `align` takes.

use std::path::Path;

use memchr::memmem::find;

const TAR_MAGIC_AT: usize = 257;

/// What the file that begins with `head` is, and what to do with it.
pub fn recognize(path: &Path, head: &[u8]) -> Option<&'static str> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    Some(match head[..] {
        _ if (head.get(TAR_MAGIC_AT..)).is_some_and(|it| it.starts_with(b"ustar")) => {
            "a tar archive; unpack it with `tar -xf`, and give the directory"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive; unpack it with `unzip`, and give the directory",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz; unpack it with `xz -d`",
        [b'B', b'Z', b'h', ..] => "compressed with bzip2; unpack it with `bzip2 -d`",
        [0x04, 0x22, 0x4d, 0x18, ..] => "compressed with lz4; unpack it with `lz4 -d`",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed twice; unpack it once",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            "text in UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`"
        }
        [0x80, 2..=5, ..] if find(head, b"pg_config").is_some() => {
            "a dump of PyTorch's flight recorder; read it with `torchfrtrace`, or record a trace with `torch.profiler`"
        }
        [0x80, 2..=5, ..] => {
            "a Python pickle, as of a flight recorder or a memory snapshot; record a trace with `torch.profiler`"
        }
        _ if head.starts_with(b"PERFILE2") => {
            "a recording of perf; print it with `perf script --ns`, and use `unisono convert --clock`"
        }
        _ if head.starts_with(b"NVIDIA Tegra Profiler Report") => {
            "a report of Nsight Systems; give its export, from `nsys export --type sqlite`"
        }
        [b'{', ..] if find(head, b"\"trace_id\": \"0x").is_some() => {
            "the output of OpenTelemetry's console exporter; use an OTLP file exporter"
        }
        _ if name.contains(".xplane.pb") => {
            "a profile of TensorFlow or JAX; give the trace.json.gz beside it"
        }
        // A Perfetto trace is a protobuf message whose first field repeats.
        [0x0a, ..] if !head.iter().all(is_text) => {
            "a Perfetto trace in protobuf; convert it with `traceconv json`, and pass --clock boottime"
        }
        _ => return None,
    })
}
