//! The traps of the `raft` crate, in states that a running cluster passes through only briefly.

use fastrand::Rng;

use super::log::Vote;
use super::state::Election;
use super::turn::Health;
use crate::base::host::HostId;
use crate::base::key::Key;
use crate::base::settings::Settings;
use crate::base::time::{Cpu, Time};
use crate::membership::layout::Member;
use crate::membership::roster::Roster;
use crate::membership::rules::Rules;
use crate::membership::voters::{Change, Membership, VoterId};

fn voter(place: usize) -> VoterId {
    let (host, nonce) = (HostId::of(&place.to_string()), 1);
    VoterId { host, nonce }
}

struct Cluster {
    roster: Roster,
    first: Vote,
    hosts: Vec<Election>,
    now: Time<Cpu>,
    /// How many messages each host has sent.
    sent: Vec<usize>,
    /// Whether announcements get through, which would mend most of these states first.
    announces: bool,
}

impl Cluster {
    /// Voters that have all stored `entry`, and not committed it. The first one stands first.
    fn new(count: usize, entry: Change) -> Self {
        let members = Vec::from_iter((0..count).map(|it| Member::new(it.to_string(), None)));
        let roster = Roster::new(members, Settings::default(), Key::new("", &[0; 32])).unwrap();
        let membership = Membership {
            cluster: 1,
            rules: Rules::of(roster.settings()),
            index: 1,
            term: 1,
            voters: std::array::from_fn(|place| (place < count).then(|| voter(place))),
            ..Membership::default()
        };
        let mut cluster = Self {
            roster: roster.with_membership(Some(&membership)),
            first: Vote {
                term: 1,
                nonce: 1,
                membership: Some(membership),
                ..Vote::default()
            },
            hosts: Vec::new(),
            now: Time::new(0),
            sent: vec![0; count],
            announces: false,
        };
        let (mut vote, entries) = (cluster.first.clone(), vec![(1, entry)]);
        vote.entries = entries;
        cluster.hosts = Vec::from_iter((0..count).map(|it| cluster.start(it, vote.clone())));
        cluster
    }

    fn start(&self, place: usize, vote: Vote) -> Election {
        let (host, rng) = (voter(place).host, Rng::with_seed(place as u64));
        Election::new(&self.roster, host, vote, rng, self.now)
    }

    /// Runs for four seconds, and gives the hosts that had a lease at any time.
    fn run(&mut self) -> Vec<usize> {
        let (count, mut roots) = (self.hosts.len(), Vec::new());
        for _ in 0..32 {
            self.now = self.now + self.roster.settings().estimator.slice();
            for host in &mut self.hosts {
                host.tick((None, Health::default()), |_| None, &self.roster, self.now);
            }
            (0..count)
                .cycle()
                .take(8 * count)
                .for_each(|it| self.deliver(it));
            if self.announces {
                (0..count).for_each(|it| self.announce(it));
            }
            let has_lease = |&it: &usize| {
                let lease = self.hosts[it].lease();
                lease.is_some_and(|it| it.start(self.now).is_some())
            };
            roots.extend((0..count).filter(has_lease));
        }
        roots.dedup();
        roots
    }

    fn announce(&mut self, from: usize) {
        let announcement = self.hosts[from].announcement(self.now);
        for (_, host) in (self.hosts.iter_mut().enumerate()).filter(|it| it.0 != from) {
            host.hear(voter(from).host, announcement, &self.roster, self.now);
        }
    }

    fn deliver(&mut self, from: usize) {
        let host = &mut self.hosts[from];
        host.settle(&self.roster, self.now);
        host.vote_stored(host.vote().clone(), &self.roster);
        for (to, message) in Vec::from_iter(host.flush()) {
            self.sent[from] += 1;
            let to = self.roster.position(to).unwrap();
            self.hosts[to].receive(voter(from).host, &message, self.now);
        }
    }
}

#[test]
fn a_voter_whose_log_is_shorter_than_the_leader_believes_does_not_panic() {
    let mut cluster = Cluster::new(3, Change::Nothing);
    assert_eq!(cluster.run(), [0]);
    cluster.hosts[2] = cluster.start(2, cluster.first.clone());
    assert_eq!(cluster.run(), [0]);
}

#[test]
fn a_host_with_a_new_disk_answers_nothing_that_was_meant_for_its_old_one() {
    let mut cluster = Cluster::new(3, Change::Nothing);
    assert_eq!(cluster.run(), [0]);
    let mut vote = cluster.hosts[2].vote().clone();
    vote.nonce = 2;
    vote.membership.as_mut().unwrap().learner = Some(VoterId {
        nonce: 2,
        ..voter(2)
    });
    (cluster.hosts[2], cluster.sent[2]) = (cluster.start(2, vote), 0);
    assert_eq!((cluster.run(), cluster.sent[2]), (vec![0], 0));
}

#[test]
fn a_leader_that_commits_its_own_removal_gets_no_lease() {
    let roots = Cluster::new(4, Change::Remove(voter(0))).run();
    assert!(roots.len() == 1 && roots != [0], "{roots:?}");
}

/// Under its old nonce it could be made a voter again, with a log that it no longer has.
#[test]
fn a_voter_that_was_removed_is_a_new_host() {
    let mut cluster = Cluster::new(4, Change::Remove(voter(0)));
    cluster.run();
    let is_same = cluster.hosts.iter().map(|it| it.vote().nonce == 1);
    assert_eq!(Vec::from_iter(is_same), [false, true, true, true]);
}

/// With one voter left, the crate would confirm any leader without asking that voter.
#[test]
fn a_leader_that_leaves_a_single_voter_gets_no_lease() {
    let mut cluster = Cluster::new(2, Change::Remove(voter(0)));
    assert_eq!(cluster.run(), []);
    cluster.announces = true;
    assert_eq!(cluster.run(), [1]);
}

/// Before its start it may have confirmed another root, and the crate would ask nobody.
#[test]
fn a_single_voter_has_no_lease_while_another_may_rest_on_it() {
    let mut cluster = Cluster::new(1, Change::Nothing);
    assert_eq!(cluster.run(), [0]);
    let first_answer = cluster.hosts[0].lease().unwrap().first_answer;
    assert!(first_answer.nanos() > cluster.roster.settings().lease());
}
