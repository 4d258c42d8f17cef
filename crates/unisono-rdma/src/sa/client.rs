//! The blocking client.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::exchange::ask;
use super::umad::Agent;
use super::wire::{Request, STATUS_NO_RECORDS};
use super::{Answer, DecodeError, Error, LocalPort, PathRecord, RetryPolicy, TimeCode};
use crate::rate::Rate;

const UNICAST_LIDS: RangeInclusive<u16> = 1..=0xbfff;

/// Where to ask from.
#[derive(Clone, Debug)]
pub struct Options {
    /// The name or path of libibumad.
    pub library: PathBuf,
    /// The device. By default, the first with an active InfiniBand port.
    pub device: Option<String>,
    /// The port, from 1. By default, the first active one.
    pub port: Option<u8>,
    /// The partition to find paths in. By default the administrator chooses.
    pub pkey: Option<u16>,
}

impl Options {
    /// The usual [`Self::library`].
    pub const DEFAULT_LIBRARY: &str = "libibumad.so.3";
}

/// Asks the subnet administrator, and waits up to [`RetryPolicy::MAX_TOTAL`] for each answer.
pub struct Client {
    agent: Agent,
    pkey: Option<u16>,
    policy: RetryPolicy,
}

impl Client {
    /// Loads the library and opens the port. Sends nothing.
    pub fn open(options: &Options) -> Result<Self, Error> {
        Ok(Self {
            agent: Agent::open(&options.library, options.device.as_deref(), options.port)?,
            pkey: options.pkey,
            policy: RetryPolicy::default(),
        })
    }

    /// The local port, as of the last query.
    pub fn port(&self) -> &LocalPort {
        self.agent.port()
    }

    /// Asks for the administrator's response time, and times later queries by it.
    pub fn response_time(&mut self) -> Result<TimeCode, Error> {
        self.agent.refresh()?;
        // The administrator may be a new one, and slower than the last.
        let patient = RetryPolicy::default();
        match ask(&mut self.agent, Request::ClassPortInfo, patient)? {
            Answer::ResponseTime(code) => {
                self.policy = RetryPolicy::for_response_time(code);
                Ok(code)
            }
            other => Err(unexpected(other)),
        }
    }

    /// Asks for the path to `dlid`.
    pub fn path(&mut self, dlid: u16) -> Result<PathRecord, Error> {
        if !UNICAST_LIDS.contains(&dlid) {
            return Err(Error::InvalidLid(dlid));
        }
        self.agent.refresh()?;
        let request = Request::Path {
            slid: self.port().lid,
            dlid,
            pkey: self.pkey,
        };
        match ask(&mut self.agent, request, self.policy)? {
            Answer::Path(record) if record.dlid == dlid => Ok(record),
            Answer::Failed(STATUS_NO_RECORDS) => Err(Error::NoPath(dlid)),
            other => Err(unexpected(other)),
        }
    }

    /// The local port's rate, for callers that have no verbs device open.
    ///
    /// It is the faster of the kernel's figure and the rate of the port's path to itself. A subnet
    /// manager's own limits lower the second, and a kernel older than the link misstates the first.
    pub fn local_rate(&mut self) -> Result<Rate, Error> {
        let reported = self.path(self.port().lid)?.rate;
        let faster = self.port().rate.filter(|&own| own > reported);
        Ok(faster.unwrap_or(reported))
    }
}

fn unexpected(answer: Answer) -> Error {
    match answer {
        Answer::Failed(status) => Error::Refused(status),
        _ => Error::Malformed(DecodeError::Mismatch),
    }
}
