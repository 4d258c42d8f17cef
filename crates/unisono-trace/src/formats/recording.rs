//! A file of any format: the one interface that commands use.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use unisono_output::Whole;

use super::activity::Activity;
use super::chrome::{self, Rewriter, TraceInfo};
use super::compression::{Compression, head};
use super::error::{ALIGNED_ALREADY, NoTrace, read_failure};
use super::output::Output;
use super::part::{Hints, Part, Source};
use super::work::Work;
use super::{foreign, nsight, otlp, pcap};
use crate::progress::Progress;

/// A file after its first pass.
#[derive(Debug)]
pub struct Recording {
    pub compression: Compression,
    /// Those of its ranks, if the hints asked for them.
    pub activities: Vec<Activity>,
    format: Format,
}

#[derive(Debug)]
enum Format {
    Chrome(Box<TraceInfo>),
    Nsight(nsight::Export),
    Pcap,
    Otlp,
}

impl Recording {
    /// The first pass. Fails with [`NoTrace`] if nothing in the file makes it one.
    pub fn read(path: &Path, hints: Hints, progress: Progress) -> Result<(Self, Vec<Part>)> {
        let (compression, head) = head(File::open(path).map_err(read_failure)?);
        let is_capture = pcap::recognizes(&head);
        let (format, parts, activities) = if is_marked(&head) && !hints.may_be_aligned {
            bail!(ALIGNED_ALREADY)
        } else if nsight::recognizes(&head) {
            let (export, part, activities) = nsight::read(path, hints, progress)?;
            (Format::Nsight(export), vec![part], activities)
        } else if hints.wants_activity && (is_capture || otlp::recognizes(&head)) {
            bail!(NoTrace(
                "its format has no collectives; pass traces of PyTorch or Nsight Systems".into()
            ))
        } else if is_capture {
            (Format::Pcap, vec![pcap::read(path, progress)?], Vec::new())
        } else if otlp::recognizes(&head) {
            (Format::Otlp, otlp::read(path, progress)?, Vec::new())
        } else {
            let (mut info, part) = TraceInfo::read(path, hints, progress).map_err(|cause| {
                let known = foreign::recognize(path, &head).filter(|_| cause.is::<NoTrace>());
                known.map_or(cause, |it| NoTrace(format!("it is {it}")).into())
            })?;
            let activity = std::mem::take(&mut info.activity);
            (Format::Chrome(info.into()), vec![part], vec![activity])
        };
        Ok((
            Self {
                compression,
                activities,
                format,
            },
            parts,
        ))
    }

    /// Reads it again, and shows all the work of its ranks.
    pub fn visit(&self, path: &Path, progress: Progress, visit: impl FnMut(&Work)) -> Result<()> {
        match &self.format {
            Format::Chrome(info) => info.visit(path, progress, visit),
            Format::Nsight(export) => nsight::visit(path, export.start_ns, progress, visit),
            Format::Pcap | Format::Otlp => Ok(()),
        }
    }

    /// The name of the file into which it merges with others of its format, if they can be merged.
    pub fn merged_name(&self) -> Option<&'static str> {
        match self.format {
            Format::Chrome(_) => Some("merged.json"),
            Format::Nsight(_) => None,
            Format::Pcap => Some("merged.pcapng"),
            Format::Otlp => Some("merged.jsonl"),
        }
    }
}

/// The second pass: of one file, or of all that have one [`Recording::merged_name`].
pub fn write(
    sources: &[Source<Recording>],
    is_merged: bool,
    rewriter: &Rewriter,
    mut out: Output,
    progress: Progress,
) -> Result<Whole> {
    let first = &sources[0];
    match &first.kept.format {
        Format::Chrome(_) if is_merged => {
            let traces = sources.iter().filter_map(|it| match &it.kept.format {
                Format::Chrome(info) => Some(it.with(&**info)),
                _ => None,
            });
            chrome::merge(rewriter, &traces.collect_vec(), &mut out, progress)
        }
        Format::Chrome(info) => rewriter.rewrite(&first.with(info), &mut out, progress),
        Format::Nsight(export) => nsight::rewrite(&first.with(export), &mut out, progress),
        Format::Pcap if is_merged => pcap::merge(sources, &mut out, progress),
        Format::Pcap => pcap::rewrite(first, &mut out, progress),
        Format::Otlp => sources
            .iter()
            .try_for_each(|it| otlp::rewrite(it, &mut out, progress)),
    }?;
    out.finish()
}

/// Whether `align` wrote it.
pub fn is_aligned(file: File) -> bool {
    is_marked(&head(file).1)
}

fn is_marked(head: &[u8]) -> bool {
    chrome::is_aligned(head)
        || nsight::is_aligned(head)
        || pcap::is_aligned(head)
        || otlp::is_aligned(head)
}
