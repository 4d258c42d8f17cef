//! Packet captures, in pcap and pcapng. Both are read as pcapng's blocks.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use memchr::memmem::find;
use pcap_file::pcap::{PcapHeader, PcapReader, PcapTsResolution, PcapWriter, RawPcapPacket};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock as Interface, InterfaceDescriptionOption as InterfaceOption,
    InterfaceTsResolution as Resolution,
};
use pcap_file::pcapng::blocks::interface_statistics::InterfaceStatisticsOption::{
    IsbEndTime, IsbStartTime,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption::Comment;
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use pcap_file::pcapng::{Block, PcapNgReader, PcapNgWriter};
use unisono_core::time::nanos;

use super::compression::open;
use super::error::{CHANGED, failure, read_failure, while_reading};
use super::output::Output;
use super::part::{DATES_NS, MARK, Part, Placed, Source};
use crate::progress::Progress;

const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// For microseconds and for nanoseconds.
const PCAP: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
/// Where a pcap header has its accuracy, which nothing sets or reads.
const MARK_AT: usize = 12;
/// The start of the first comment of a pcapng output.
const COMMENT: &str = "unisono: in cluster time, on timeline";
/// The largest packet or block. Capturing programs keep at most 256 KiB of a packet.
const LARGEST: usize = 1 << 20;
/// A merge has all captures open at once.
const MOST_MERGED: usize = 512;

pub fn recognizes(head: &[u8]) -> bool {
    let is_pcap = |&magic| {
        PCAP.contains(&u32::from_le_bytes(magic)) || PCAP.contains(&u32::from_be_bytes(magic))
    };
    head.first_chunk()
        .is_some_and(|magic| *magic == PCAPNG || is_pcap(magic))
}

pub fn is_aligned(head: &[u8]) -> bool {
    let mark = head.get(MARK_AT..).and_then(|it| it.first_chunk());
    let is_marked = |it: &[u8; 4]| *it == MARK || it.iter().rev().eq(&MARK);
    recognizes(head)
        && (mark.is_some_and(is_marked)
            || head.starts_with(&PCAPNG) && find(head, COMMENT.as_bytes()).is_some())
}

enum Capture<'a> {
    /// With whether its one interface has been given.
    Pcap(PcapReader<Box<dyn Read + 'a>>, bool),
    Pcapng(PcapNgReader<Box<dyn Read + 'a>>),
}

impl<'a> Capture<'a> {
    fn open(path: &Path, progress: Progress<'a>) -> Result<Self> {
        let mut content = BufReader::new(open(path, progress)?);
        let is_pcapng = content
            .fill_buf()
            .map_err(read_failure)?
            .starts_with(&PCAPNG);
        let content: Box<dyn Read> = Box::new(content);
        Ok(match is_pcapng {
            true => Self::Pcapng(PcapNgReader::with_capacity(content, LARGEST).map_err(damage)?),
            false => Self::Pcap(
                PcapReader::with_capacity(content, LARGEST).map_err(damage)?,
                false,
            ),
        })
    }

    fn next(&mut self) -> Result<Option<Block<'_>>> {
        let (reader, is_described) = match self {
            Self::Pcapng(reader) => {
                return Ok(reader
                    .next_block()
                    .transpose()
                    .map_err(damage)?
                    .map(|it| it.0));
            }
            Self::Pcap(reader, is_described) => (reader, is_described),
        };
        let header = reader.header();
        let resolution = match header.ts_resolution {
            PcapTsResolution::MicroSecond => Resolution::MICRO,
            PcapTsResolution::NanoSecond => Resolution::NANO,
        };
        if !std::mem::replace(is_described, true) {
            let mut interface = Interface::new(header.datalink, header.snaplen);
            interface
                .options
                .push(InterfaceOption::IfTsResol(resolution));
            return Ok(Some(Block::InterfaceDescription(interface)));
        }
        let Some(packet) = reader.next_raw_packet().transpose().map_err(damage)? else {
            return Ok(None);
        };
        let fraction = resolution.decode_timestamp(packet.ts_frac.into());
        ensure!(
            fraction.as_secs() == 0 && packet.incl_len <= packet.orig_len,
            "it is damaged: a packet has an impossible time or length; copy or record it again"
        );
        Ok(Some(Block::EnhancedPacket(EnhancedPacketBlock {
            interface_id: 0,
            timestamp: Duration::from_secs(packet.ts_sec.into()) + fraction,
            original_len: packet.orig_len,
            data: packet.data,
            options: Vec::new(),
        })))
    }
}

fn damage(error: impl Into<Error>) -> Error {
    let error = error.into();
    match error.chain().find_map(|it| it.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => anyhow!(
            "it is truncated, or has a packet larger than the limit of {} MiB; copy it again, or keep its whole packets with `tcpdump -r FILE -w WHOLE`",
            LARGEST >> 20
        ),
        Some(cause) => read_failure(io::Error::new(cause.kind(), cause.to_string())),
        None => anyhow!("it is damaged: {error:#}; copy or record it again"),
    }
}

fn packet_time<'a>(block: &'a mut Block) -> Option<&'a mut Duration> {
    match block {
        Block::EnhancedPacket(packet) => Some(&mut packet.timestamp),
        Block::Packet(packet) => Some(&mut packet.timestamp),
        _ => None,
    }
}

pub fn read(path: &Path, progress: Progress) -> Result<Part> {
    let (mut capture, mut part) = (Capture::open(path, progress)?, Part::empty());
    while let Some(mut block) = capture.next()? {
        match (packet_time(&mut block).map(|it| nanos(*it)), block) {
            (Some(ns @ DATES_NS..), _) => {
                part.include(ns);
                part.events += 1;
            }
            (Some(_), _) | (_, Block::SystemdJournalExport(_)) => part.strays += 1,
            (_, Block::InterfaceDescription(it)) => {
                part.digit_ns = part
                    .digit_ns
                    .max(nanos(it.ts_resolution().decode_timestamp(1)));
            }
            _ => {}
        }
    }
    ensure!(
        part.events > 0,
        "it has no packet whose time is a date; leave it out"
    );
    part.events += part.strays;
    Ok(part)
}

/// A capture whose blocks come out in cluster time.
struct Moved<'a> {
    capture: Capture<'a>,
    path: &'a Path,
    placed: &'a Placed,
    events: u64,
}

impl<'a> Moved<'a> {
    fn open<T>(source: &Source<'a, T>, progress: Progress<'a>) -> Result<Self> {
        let path = source.path;
        let capture = Capture::open(path, progress).map_err(|it| while_reading(path, it))?;
        Ok(Self {
            capture,
            path,
            placed: &source.parts[0],
            events: 0,
        })
    }

    fn next(&mut self) -> Result<Option<Block<'_>>> {
        let (placed, events) = (self.placed, &mut self.events);
        let next = self.capture.next().and_then(|mut next| {
            match &mut next {
                Some(block) => *events += u64::from(retime(block, placed)?),
                None => ensure!(*events == placed.part.events, CHANGED),
            }
            Ok(next)
        });
        next.map_err(|cause| while_reading(self.path, cause))
    }
}

/// Returns whether the block counts as an event.
fn retime(block: &mut Block, placed: &Placed) -> Result<bool> {
    let shift = |time: &mut Duration| {
        if nanos(*time) >= DATES_NS {
            *time = Duration::from_nanos(placed.moved(nanos(*time)).max(0) as u64);
        }
    };
    if let Some(time) = packet_time(block) {
        ensure!(
            nanos(*time) < DATES_NS || placed.part.extent().contains(&nanos(*time)),
            CHANGED
        );
        shift(time);
        return Ok(true);
    }
    match block {
        Block::SectionHeader(section) => section.section_length = -1,
        Block::InterfaceDescription(Interface { options, .. }) => {
            options.retain(|it| {
                !matches!(
                    it,
                    InterfaceOption::IfTsResol(_) | InterfaceOption::IfTsOffset(_)
                )
            });
            options.push(InterfaceOption::IfTsResol(Resolution::NANO));
        }
        Block::InterfaceStatistics(statistics) => {
            shift(&mut statistics.timestamp);
            for option in &mut statistics.options {
                if let IsbStartTime(time) | IsbEndTime(time) = option {
                    shift(time);
                }
            }
        }
        _ => {}
    }
    Ok(matches!(block, Block::SystemdJournalExport(_)))
}

fn marked<'a>(mut section: SectionHeaderBlock<'a>, placed: &Placed) -> SectionHeaderBlock<'a> {
    let comment = format!("{COMMENT} {}", placed.run.timeline());
    section
        .options
        .insert(0, SectionHeaderOption::Common(Comment(comment.into())));
    SectionHeaderBlock {
        section_length: -1,
        ..section
    }
}

fn cannot_write<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| failure(path)(io::Error::other(format!("{:#}", error.into())))
}

pub fn rewrite<T>(source: &Source<T>, out: &mut Output, progress: Progress) -> Result<()> {
    let (mut moved, path) = (Moved::open(source, progress)?, out.path.clone());
    match &moved.capture {
        Capture::Pcapng(reader) => {
            let section = marked(reader.section().clone(), moved.placed);
            let mut writer =
                PcapNgWriter::with_section_header(out, section).map_err(cannot_write(&path))?;
            while let Some(block) = moved.next()? {
                writer.write_block(&block).map_err(cannot_write(&path))?;
            }
        }
        Capture::Pcap(reader, _) => {
            let header = PcapHeader {
                ts_resolution: PcapTsResolution::NanoSecond,
                ts_accuracy: u32::from_be_bytes(MARK),
                ..reader.header()
            };
            let mut writer = PcapWriter::with_header(out, header).map_err(cannot_write(&path))?;
            while let Some(block) = moved.next()? {
                let Block::EnhancedPacket(packet) = block else {
                    continue;
                };
                let packet = RawPcapPacket {
                    ts_sec: packet.timestamp.as_secs().try_into()?,
                    ts_frac: packet.timestamp.subsec_nanos(),
                    incl_len: packet.data.len().try_into()?,
                    orig_len: packet.original_len,
                    data: packet.data,
                };
                writer
                    .write_raw_packet(&packet)
                    .map_err(cannot_write(&path))?;
            }
        }
    }
    Ok(())
}

/// One capture of a merge.
struct Share<'a> {
    moved: Moved<'a>,
    /// The merged file's number for each interface of the present section.
    interfaces: Vec<u32>,
    waiting: Option<Block<'static>>,
}

impl Share<'_> {
    /// Writes the packet that waited and all up to the next, whose time it gives.
    fn advance(
        &mut self,
        writer: &mut PcapNgWriter<&mut Output>,
        path: &Path,
    ) -> Result<Option<Duration>> {
        if let Some(packet) = self.waiting.take() {
            writer.write_block(&packet).map_err(cannot_write(path))?;
        }
        let (source, host) = (self.moved.path, &self.moved.placed.aligned.host);
        while let Some(mut block) = self.moved.next()? {
            let renumbered = |own: u32| self.interfaces.get(own as usize).copied().context(CHANGED);
            match &mut block {
                Block::SectionHeader(_) => {
                    self.interfaces.clear();
                    continue;
                }
                Block::InterfaceDescription(interface) => {
                    label(interface, host);
                    self.interfaces.push(writer.interfaces().len().try_into()?);
                }
                Block::EnhancedPacket(it) => it.interface_id = renumbered(it.interface_id)?,
                Block::Packet(it) => {
                    it.interface_id = renumbered(it.interface_id.into())?.try_into()?
                }
                Block::InterfaceStatistics(it) => it.interface_id = renumbered(it.interface_id)?,
                Block::SimplePacket(_) => {
                    bail!(
                        "{}: it has packets with no time; leave out --merge",
                        source.display()
                    )
                }
                _ => {}
            }
            if let Some(&mut time) = packet_time(&mut block) {
                self.waiting = Some(block.into_owned());
                return Ok(Some(time));
            }
            writer.write_block(&block).map_err(cannot_write(path))?;
        }
        Ok(None)
    }
}

/// Names an interface after its host. libpcap wants one snapshot length for all, and 0 is no limit.
fn label(interface: &mut Interface, host: &str) {
    let mut name = host.to_owned();
    interface.options.retain(|option| match option {
        InterfaceOption::IfName(own) => {
            name = format!("{host}:{own}");
            false
        }
        _ => true,
    });
    interface
        .options
        .insert(0, InterfaceOption::IfName(Cow::Owned(name)));
    interface.snaplen = 0;
}

/// Each capture keeps its own order, and the earliest packet of any comes next.
pub fn merge<T>(sources: &[Source<T>], out: &mut Output, progress: Progress) -> Result<()> {
    ensure!(
        sources.len() <= MOST_MERGED,
        "--merge takes at most {MOST_MERGED} captures; join the outputs with `mergecap`"
    );
    let (section, path) = (
        marked(Default::default(), &sources[0].parts[0]),
        out.path.clone(),
    );
    let mut writer =
        PcapNgWriter::with_section_header(out, section).map_err(cannot_write(&path))?;
    let (mut shares, mut order) = (Vec::new(), BinaryHeap::new());
    for (index, source) in sources.iter().enumerate() {
        let moved = Moved::open(source, progress)?;
        shares.push(Share {
            moved,
            interfaces: Vec::new(),
            waiting: None,
        });
        order.push(Reverse((Duration::ZERO, index)));
    }
    while let Some(Reverse((_, index))) = order.pop() {
        let next = shares[index].advance(&mut writer, &path)?;
        order.extend(next.map(|time| Reverse((time, index))));
    }
    Ok(())
}
