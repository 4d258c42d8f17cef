use super::*;
use crate::base::key::Key;
use crate::base::settings::Settings;
use crate::membership::layout::Member;

/// Three candidates, of which only one pair can talk at a time.
struct Trio {
    roster: Roster,
    voters: Vec<Voter>,
    now: Time<Cpu>,
}

impl Trio {
    fn new(settings: Settings) -> Self {
        let members = ["a", "b", "c"].map(|name| Member::new(name, None));
        let roster = Roster::new(members.into(), settings, Key::new("", &[0; 32])).unwrap();
        let (voters, now) = (Vec::new(), Time::new(0));
        let mut trio = Self {
            roster,
            voters,
            now,
        };
        trio.voters = Vec::from_iter((0..3).map(|place| trio.blank(place)));
        trio
    }

    fn id(&self, place: usize) -> HostId {
        self.roster.members()[place].id
    }

    fn blank(&self, place: usize) -> Voter {
        Voter::new(&self.roster, self.id(place), Vote::default(), self.now).unwrap()
    }

    /// A slice passes for `pair`. The third is stalled.
    fn talk(&mut self, pair: [usize; 2]) {
        self.now = self.now + self.roster.settings().estimator.slice();
        pair.iter()
            .for_each(|&one| self.voters[one].tick(Health::default(), self.now));
        for [from, to] in [pair, [pair[1], pair[0]]].repeat(8) {
            let (sender, recipient, voter) = (self.id(from), self.id(to), &mut self.voters[from]);
            voter.stored(voter.vote());
            let messages = Vec::from_iter(voter.take_messages());
            for (_, message) in messages.iter().filter(|(peer, _)| *peer == recipient) {
                self.voters[to].receive(sender, message, self.now);
            }
        }
    }

    /// Has the wiped third candidate elect `place`, and gives the term.
    fn elect(&mut self, place: usize) -> u64 {
        self.voters[2] = self.blank(2);
        self.voters[place].stand_again();
        (0..12).for_each(|_| self.talk([place, 2]));
        let lease = self.voters[place].lease().unwrap();
        assert!(lease.may_take_over(self.now, self.roster.settings().lease()));
        lease.term
    }
}

/// Roots outlast a stall, and both are elected in one term.
fn two_roots() -> Trio {
    let mut settings = Settings::default();
    settings.failover.election_timeout = Some(std::time::Duration::from_secs(30));
    let mut trio = Trio::new(settings);
    assert_eq!(trio.elect(0), trio.elect(1));
    trio
}

#[test]
fn two_roots_that_meet_both_step_down() {
    let mut trio = two_roots();
    trio.talk([0, 1]);
    assert!(trio.voters.iter().all(|voter| voter.lease().is_none()));
}

#[test]
fn a_root_does_not_resume_after_another_came_between() {
    let mut trio = two_roots();
    let length = trio.roster.settings().lease();
    for _ in 0..12 {
        trio.talk([0, 2]);
        let lease = trio.voters[0].lease();
        assert!(lease.is_none_or(|lease| lease.start(trio.now, length).is_none()));
    }
    assert!(trio.voters[0].lease().is_none());
}
