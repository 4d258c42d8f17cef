//! Puts the references and the system clock into words, each fault with its mend.

use itertools::Itertools;
use unisono_api::status::ReferenceStatus;
use unisono_api::units::span;
use unisono_core::reference::{Refusal, is_wrong};
use unisono_core::{NoUtc, ReferenceState, State};

use crate::host::ThisHost;
use crate::serving::{Decision, Served};

fn off_by(ahead_ns: i64) -> String {
    let side = if ahead_ns < 0 { "behind" } else { "ahead of" };
    format!("{} {side}", span(ahead_ns.saturating_abs()))
}

fn fault(state: ReferenceState) -> Option<String> {
    let text = match state {
        ReferenceState::Counted(_) => return None,
        ReferenceState::Outvoted(by) => {
            return Some(format!(
                "is outvoted, being {} the others (check its sources)",
                off_by(by)
            ));
        }
        ReferenceState::Disputed(by) => return Some(format!("reads {} cluster time", off_by(by))),
        ReferenceState::Silent => {
            "is silent (start its daemon, or name another in `utc.references`)"
        }
        ReferenceState::Refuses(refusal) => match refusal {
            Refusal::NoChronyd => {
                "gets no answer from chronyd (start it, with its `cmdport` open to loopback)"
            }
            Refusal::Denied => {
                "gets no tracking report from chronyd (allow that under `opencommands`)"
            }
            Refusal::Unsynchronized => {
                "has a chronyd that is not synchronized (see `chronyc sources`)"
            }
            Refusal::Local => "has a chronyd in `local` mode (give it a server)",
            Refusal::Loop => {
                "has a chronyd that follows this cluster or a host of it, which may be a loop (give it an outside server)"
            }
            Refusal::Refclock => {
                "has a chronyd that follows a refclock (state its error in `utc.refclock_error`)"
            }
            Refusal::Outdated => {
                "has a chronyd whose sources have long been silent (see `chronyc sources`)"
            }
        },
    };
    Some(text.into())
}

pub fn references(host: &ThisHost) -> Vec<ReferenceStatus> {
    let describe = |(id, state)| ReferenceStatus {
        name: host.config.reference_name(id).into(),
        bound_ns: match state {
            ReferenceState::Counted(bound) => Some(bound),
            _ => None,
        },
        problem: fault(state),
    };
    host.node
        .status()
        .references(host.now())
        .map(describe)
        .collect()
}

/// Why there is no bound to UTC.
pub fn problem(decision: &Decision, host: &ThisHost) -> Option<String> {
    let cause =
        match decision.utc.err()? {
            _ if !matches!(decision.served, Served::Time(_)) => "this host has no cluster time",
            NoUtc::InDoubt => "a clock has just broken an assumption",
            NoUtc::Waiting => return Some(
                "no majority of the references has been heard yet; wait with `unisono wait --utc`"
                    .into(),
            ),
            NoUtc::TooFew => "no majority of the references gives it",
            NoUtc::Disputed => "no majority of the references agrees, so check their sources",
        };
    let faults = references(host)
        .into_iter()
        .filter_map(|it| Some((it.problem?, it.name)));
    let alike = faults.into_group_map().into_iter().sorted();
    let faults = alike.map(|(fault, names)| match &names[..] {
        [name] => format!("{name} {fault}"),
        _ => format!("each of {} {fault}", names.join(", ")),
    });
    Some([cause.into()].into_iter().chain(faults).join("; "))
}

/// How far cluster time is ahead of UTC.
pub fn offset(decision: &Decision, host: &ThisHost) -> Option<i64> {
    let (now, view, utc) = (host.now(), host.node.view()?, decision.utc.ok()?);
    let cluster_ns = view.cpu.map.estimate_at(now).whole.nanos();
    Some(cluster_ns.saturating_sub(utc.map.estimate_at(now).whole.nanos()))
}

#[derive(Debug, Default)]
pub struct ClockWarnings {
    /// A cluster that has never had UTC may not want it.
    had_utc: bool,
}

impl ClockWarnings {
    pub fn observe(&mut self, decision: &Decision, host: &ThisHost) {
        let (node, warnings, now) = (&host.node, &host.warnings, host.now());
        let has_time = matches!(decision.state, State::Synced | State::Holdover);
        if !has_time || decision.utc == Err(NoUtc::Waiting) {
            return;
        }
        if let Some(error) = node.status().diagnosis(now).wrong_clock_ns() {
            let right = match decision.utc {
                Ok(_) => "UTC; check its NTP or PTP",
                Err(_) => {
                    "cluster time; check its NTP or PTP, or if most hosts say so, cluster time is wrong"
                }
            };
            let message = format_args!("this host's system clock is {} {right}", off_by(error));
            warnings.observe("system clock", None, message);
        }
        self.had_utc |= decision.utc.is_ok();
        let is_wanted = self.had_utc || host.config.utc.references.is_some();
        match decision.utc {
            Ok(utc) => {
                let bound = utc.bound_at(now).map_or(i64::MAX, |it| it.half_width());
                let is_far = |it: &i64| is_wrong(*it, bound);
                if let Some(ahead) = offset(decision, host).filter(is_far) {
                    let message = format_args!(
                        "cluster time is {} UTC, and closes that at {} ppm; if that is too slow, stop every daemon for `holdover.max_age`, which starts a new timeline",
                        off_by(ahead),
                        host.settings().clock.max_steer_ppm
                    );
                    warnings.observe("far from utc", None, message);
                }
                let own = node.status().references(now).find(|it| it.0 == host.id);
                if let Some(fault) = own.and_then(|it| fault(it.1)) {
                    warnings.observe(
                        "reference",
                        None,
                        format_args!("this reference for UTC {fault}"),
                    );
                }
            }
            Err(_) => {
                if let Some(problem) = is_wanted.then(|| problem(decision, host)).flatten() {
                    warnings.observe(
                        "utc",
                        None,
                        format_args!("there is no bound to UTC: {problem}"),
                    );
                }
                if node.status().system_clocks_disagree() {
                    let message = "the candidates' system clocks disagree, so cluster time may be far from UTC; see `unisono status --all`, and check their NTP";
                    warnings.observe("system clocks", None, message);
                }
            }
        }
    }
}
