//! Hands cluster time to programs that were written for ClockBound or chrony.
//!
//! Those programs read the real counter and the real system clock, so no skew applies here.

mod chrony;
mod clockbound;

use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;
use unisono_client::counter::Counter;
use unisono_client::writer::Publication;

use self::chrony::{Chrony, Standing};
use self::clockbound::ClockBound;
use super::Daemon;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Write the files that ClockBound's clients read into this directory, such as /run/clockbound
    #[arg(long, value_name = "DIR")]
    clockbound_dir: Option<PathBuf>,
    /// How far chrony or the like may change the system clock's rate within ten seconds. It
    /// widens the bound for ClockBound 1 and 2
    #[arg(
        long,
        value_name = "PPM",
        default_value_t = 500,
        value_parser = value_parser!(u32).range(1..=200_000),
        requires = "clockbound_dir"
    )]
    clockbound_slew_ppm: u32,
    /// Feed cluster time to the socket of a `refclock SOCK` in chrony, except while this host is
    /// the root
    #[arg(long, value_name = "PATH")]
    chrony_sock: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Exports {
    clockbound: Option<ClockBound>,
    chrony: Option<Chrony>,
}

impl Exports {
    /// Withdraws what an earlier daemon exported, unless it is of `timeline`, which this one continues.
    pub fn open(flags: &Flags, counter: Counter, timeline: Option<u64>) -> Result<Self> {
        let clockbound = |dir| ClockBound::open(dir, counter, flags.clockbound_slew_ppm, timeline);
        Ok(Self {
            clockbound: flags
                .clockbound_dir
                .as_deref()
                .map(clockbound)
                .transpose()?,
            chrony: flags.chrony_sock.as_deref().map(Chrony::new).transpose()?,
        })
    }
}

impl Daemon {
    /// Follows each publication on the page. `None` withdraws the time.
    pub(super) fn export(&mut self, publication: Option<&Publication>) {
        // The page withholds a publication that contradicts what its readers have seen.
        let served = publication.is_some() && self.page.is_serving();
        let view = self.node.view().filter(|_| served);
        let holdover = &self.config.roster.settings().holdover;
        if let Some(clockbound) = &mut self.exports.clockbound {
            clockbound.write(view.as_ref(), &self.clock, holdover, &mut self.warnings);
        }
        if let Some(chrony) = &mut self.exports.chrony {
            let own = self.config.roster.members()[self.place].id;
            let standing = Standing::of(view.as_ref(), own, self.clock.now(), holdover);
            chrony.feed(standing, &self.clock, &mut self.warnings);
        }
    }
}
