//! Hands cluster time to programs that were written for ClockBound or chrony.
//!
//! Those programs read the real counter and the real system clock, so no skew applies here.

mod chrony;
mod clockbound;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use unisono_client::counter::Counter;
use unisono_client::writer::Publication;
use unisono_core::View;

use self::chrony::{Chrony, Standing};
use self::clockbound::{ClockBound, Directory, StepAlarm};
use super::{Daemon, stored};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Write the files that ClockBound's clients read into this directory on a tmpfs, such as /run/clockbound
    #[arg(long, value_name = "DIR")]
    clockbound_dir: Option<PathBuf>,
    /// Serve ClockBound 1 and 2 too, whose time is the system clock. This states that nothing steps
    /// that clock, or changes its rate by more than PPM within ten seconds
    #[arg(
        long,
        value_name = "PPM",
        value_parser = value_parser!(u32).range(1..=200_000),
        requires = "clockbound_dir"
    )]
    clockbound_slew_ppm: Option<u32>,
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

/// The files that an earlier daemon may have written, locked.
#[derive(Debug)]
pub struct Claim<'a> {
    flags: &'a Flags,
    clockbound: Option<Directory>,
}

impl Flags {
    /// Withdraws what an earlier daemon exported, unless it is of `timeline`, which this one continues.
    pub fn claim(&self, timeline: Option<u64>) -> Result<Claim<'_>> {
        let open = |dir| Directory::open(dir, timeline);
        Ok(Claim {
            flags: self,
            clockbound: self.clockbound_dir.as_deref().map(open).transpose()?,
        })
    }
}

impl Claim<'_> {
    pub fn open(self, state_dir: &Path, host: &str, counter: Counter) -> Result<Exports> {
        let (flags, ceiling) = (self.flags, stored::path(state_dir, host, "clockbound"));
        let open = |dir| ClockBound::open(dir, ceiling, counter, flags.clockbound_slew_ppm);
        Ok(Exports {
            clockbound: self.clockbound.map(open).transpose()?,
            chrony: flags.chrony_sock.as_deref().map(Chrony::new).transpose()?,
        })
    }
}

impl Exports {
    /// What the loop must wake for.
    pub fn step_alarm(&self) -> Option<&StepAlarm> {
        self.clockbound.as_ref()?.step_alarm()
    }
}

impl Daemon {
    /// Follows each publication on the page. `None` withdraws the time.
    pub(super) fn export(&mut self, publication: Option<&Publication>) {
        let view = publication.and_then(|_| self.served_view());
        self.write_clockbound(view);
        if let Some(chrony) = &mut self.exports.chrony {
            let holdover = &self.config.roster.settings().holdover;
            let own = self.config.roster.members()[self.place].id;
            let standing = Standing::of(view.as_ref(), own, self.clock.now(), holdover);
            chrony.feed(standing, &self.clock, &mut self.warnings);
        }
    }

    /// Runs at every turn of the loop, since a step of the system clock makes records false.
    pub(super) fn tend_exports(&mut self) {
        let is_overtaken = |files: &ClockBound| files.is_overtaken(&self.clock, &mut self.warnings);
        if self.exports.clockbound.as_ref().is_some_and(is_overtaken) {
            self.write_clockbound(self.served_view());
        }
    }

    fn write_clockbound(&mut self, view: Option<View>) {
        let holdover = &self.config.roster.settings().holdover;
        if let Some(clockbound) = &mut self.exports.clockbound {
            clockbound.write(view.as_ref(), &self.clock, holdover, &mut self.warnings);
        }
    }

    /// The page withholds a publication that contradicts what its readers have seen.
    fn served_view(&self) -> Option<View> {
        self.node.view().filter(|_| self.page.is_serving())
    }
}
