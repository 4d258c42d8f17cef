//! What an operator can tell a daemon to do about its part in the election.

use itertools::Itertools;
use unisono_api::control::Progress::{self, Done, Refused, Waiting};
use unisono_core::State;

use crate::host::ThisHost;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// To the host of this name, or to any if it is empty.
    HandOver(String),
    Retire,
}

impl Order {
    pub fn carry_out(&self, host: &mut ThisHost) -> Progress {
        match self {
            Self::HandOver(name) => hand_over(host, name),
            Self::Retire => retire(host),
        }
    }
}

fn hand_over(host: &mut ThisHost, name: &str) -> Progress {
    let (roster, root, now) = (host.config.roster.clone(), host.node.root(), host.now());
    let names = roster.candidates().map(|id| roster.name(id)).join(", ");
    let wanted = host.config.find(name).ok().map(|it| it.id());
    if !name.is_empty() && !wanted.is_some_and(|it| roster.is_candidate(it)) {
        return Refused(format!("{name:?} is not a candidate; name one of {names}"));
    }
    let (root_name, is_synced) = (roster.name(root), host.node.state(now) == State::Synced);
    if is_synced && wanted.map_or(root != host.id, |it| it == root) {
        return Done(format!("the root is {root_name}"));
    }
    if roster.candidates().len() == 1 {
        return Refused(format!(
            "{names} is the only candidate; failover needs three listed hosts, and `failover.candidates` above 1"
        ));
    }
    if is_synced && root != host.id {
        return Refused(format!("the root is {root_name}; run this there"));
    }
    host.node.hand_over(wanted, now);
    Waiting(format!(
        "no other root has taken over; see that the candidates {names} are synced"
    ))
}

fn retire(host: &mut ThisHost) -> Progress {
    let (roster, name) = (&host.config.roster, host.name().to_owned());
    let is_candidate = roster.is_candidate(host.id);
    if is_candidate && (roster.members().len() <= 3 || roster.candidates().len() == 1) {
        return Refused(format!(
            "no host can take the place of {name}; the cluster needs at least four hosts, and `failover.candidates` above 1"
        ));
    }
    host.node.retire();
    match is_candidate {
        true => Waiting(format!(
            "{name} is still a candidate; see that the cluster has a root, and three other hosts that are synced"
        )),
        false => Done(format!(
            "{name} is no candidate, and will not become one until its daemon restarts"
        )),
    }
}
