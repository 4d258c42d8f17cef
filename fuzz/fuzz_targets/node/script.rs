//! What the fuzzer chooses.

use arbitrary::Arbitrary;
use unisono_fuzz::Number;

use crate::tampering::{RelayChanges, Tampering};

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Setup {
    pub three_hosts: bool,
    pub rdma: bool,
    pub mode: u8,
    pub shape: u8,
}

/// Hosts are numbers that wrap.
#[derive(Arbitrary, Debug)]
pub enum Step {
    /// Lets some rounds pass.
    Run(u8),
    /// Lets this many milliseconds pass with nobody awake.
    Stall(u16),
    /// Sets what happens from now on to the packets of a host.
    Treat(u8, Treatment),
    /// Alters a host's packets from now on.
    Tamper(u8, Tampering),
    /// Ends every treatment and tampering.
    Heal,
    /// Delivers a packet that was held back.
    Release(u8),
    /// Moves a host's CPU counter forward.
    JumpCpu(u8, Number),
    JumpAdapter(u8, Number),
    JumpSystem(u8, Number),
    /// Makes a host's stamps wrong from now on, and states this slack.
    SkewStamps(u8, Number, u32),
    /// One read of the adapter: how long it took, and how wrong it is.
    ReadAdapter(u8, u32, Number),
    Restart {
        host: u8,
        keeps_vote: bool,
        keeps_time: bool,
        tampering: Option<RelayChanges>,
    },
    /// Gives a host a new roster.
    Reload {
        host: u8,
        shape: u8,
        rotation: u8,
        without: Option<u8>,
    },
    SetOffer {
        host: u8,
        udp: bool,
        rdma: Option<Option<u8>>,
    },
    DiscardProbes(u8, bool),
    RestartSession(u8, u8),
    /// Has a host begin to fetch telemetry, or read what has come.
    Telemetry(u8),
    ProbeOnDemand(u8, u8),
}

#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub enum Treatment {
    #[default]
    Deliver,
    Lose,
    LoseToward(u8),
    Duplicate,
    Hold,
    Unstamped,
}
