//! The command line.

mod align;
mod candidates;
mod check;
mod convert;
mod delays;
mod demo;
mod doctor;
mod exec;
mod fabric;
mod init;
mod logs;
mod manual;
mod now;
mod ping;
mod replay;
mod report;
mod run;
mod selftest;
mod shared;
mod sim;
mod status;
mod stragglers;
mod top;
mod traces;
mod wait;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

/// The commands, by the user's job.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Try it", &["demo", "sim"]),
    (
        "Find out why a job was slow",
        &["exec", "stragglers", "logs", "align", "convert"],
    ),
    (
        "Run a cluster's clock",
        &["init", "check", "run", "hand-over", "retire"],
    ),
    ("Read the time", &["wait", "now"]),
    (
        "Watch the clock and the network",
        &["status", "top", "report", "delays", "ping"],
    ),
    ("Find a fault", &["doctor", "selftest", "fabric", "replay"]),
];

/// One clock for every host of a cluster, with a guaranteed error bound.
#[derive(Debug, clap::Parser)]
#[command(name = "unisono", bin_name = "unisono", version)]
pub enum Command {
    /// Run daemons with wrong clocks here, and show their errors or a job's slow rank
    Demo(demo::Args),
    /// Write the configuration and the key that all hosts share
    Init(init::Args),
    /// Check a configuration and its key, and show who follows whom
    Check(check::Args),
    /// Run this host's daemon
    Run(run::Args),
    /// Wait until the time can be read
    Wait(wait::Args),
    /// Print cluster time and its bound
    Now(now::Args),
    /// Show the daemon's state; fails unless it is synced or in holdover
    Status(status::Args),
    /// Have another candidate become the root, as before maintenance of this host
    HandOver(candidates::HandOver),
    /// Have another host take this one's place as a candidate, before it goes for good
    Retire(candidates::Retire),
    /// Show the one-way delay and loss of every probed link
    Delays(delays::Args),
    /// Measure the delay to a host and back, each way apart
    Ping(ping::Args),
    /// Watch every host and the worst links
    Top(top::Args),
    /// Write one HTML file about a cluster, its history or a simulation
    Report(report::Args),
    /// Run a command with a clock that lasts as long as its job
    Exec(exec::Args),
    /// Turn timestamps on standard input into cluster time
    Convert(convert::Args),
    /// Rewrite the traces of a job's ranks in cluster time
    Align(align::Args),
    /// Say which rank or link held a job up, from its traces
    Stragglers(stragglers::Args),
    /// Merge the logs of many hosts in the order of cluster time
    Logs(logs::Args),
    /// Examine this host, its devices and its peers, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Test this host's RDMA adapters against each other, with no cluster
    Selftest(selftest::Args),
    /// Run a record or a CSV of probes through the estimator, and draw it
    Replay(replay::Args),
    /// Simulate a cluster, and show its true errors
    Sim(sim::Args),
    /// Ask the InfiniBand subnet administrator, or explain its codes
    Fabric(fabric::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

impl Command {
    /// From the process's arguments.
    pub fn read() -> Result<Self, clap::Error> {
        // clap lists subcommands only under one heading.
        let mut command = Self::command();
        let style = *command.get_styles().get_header();
        let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
        for (heading, names) in GROUPS {
            template += &format!("\n{style}{heading}:{style:#}\n");
            for it in names.iter().flat_map(|name| command.find_subcommand(name)) {
                template += &format!(
                    "  {:12}{}\n",
                    it.get_name(),
                    it.get_about().unwrap_or_default()
                );
            }
        }
        command = command.help_template(template + &format!("\n{style}Options:{style:#}\n{{options}}\n\n`unisono COMMAND --help` lists a command's flags."));
        Self::from_arg_matches(&command.try_get_matches()?)
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Init(args) => init::run(args),
            Self::Check(args) => check::run(args),
            Self::Run(args) => run::run(args),
            Self::Wait(args) => wait::run(args),
            Self::HandOver(args) => candidates::hand_over(args),
            Self::Retire(args) => candidates::retire(args),
            Self::Now(args) => now::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Align(args) => align::run(args),
            Self::Stragglers(args) => stragglers::run(args),
            Self::Logs(args) => logs::run(args),
            Self::Delays(args) => delays::run(args),
            Self::Ping(args) => ping::run(args),
            Self::Top(args) => top::run(args),
            Self::Report(args) => report::run(args),
            Self::Manual(args) => manual::run(args, &Self::command()),
            Self::Doctor(args) => doctor::run(args),
            Self::Selftest(args) => selftest::run(args),
            Self::Status(args) => status::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Sim(args) => sim::run(args),
            Self::Fabric(args) => fabric::run(args),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_help_lists_every_command() {
        let command = Command::command();
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        let grouped = GROUPS.iter().flat_map(|it| it.1).copied();
        assert_eq!(
            BTreeSet::from_iter(shown.map(|it| it.get_name())),
            grouped.collect()
        );
    }
}
