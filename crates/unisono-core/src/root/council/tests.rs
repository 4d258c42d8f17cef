use super::*;
use crate::roster::Member;
use crate::settings::Settings;
use crate::wire::Key;

/// Three candidates, of which only one pair can talk at a time.
struct Trio {
    roster: Roster,
    seats: Vec<Council>,
    now: Time<Cpu>,
}

impl Trio {
    fn new(settings: Settings) -> Self {
        let members = ["a", "b", "c"].map(|name| Member::new(name, None));
        let roster = Roster::new(members.into(), settings, Key::new("", &[0; 32])).unwrap();
        let (seats, now) = (Vec::new(), Time::new(0));
        let mut trio = Self { roster, seats, now };
        trio.seats = Vec::from_iter((0..3).map(|place| trio.blank(place)));
        trio
    }

    fn id(&self, place: usize) -> HostId {
        self.roster.members()[place].id
    }

    fn blank(&self, place: usize) -> Council {
        Council::new(&self.roster, self.id(place), Ballot::default(), self.now).unwrap()
    }

    /// A slice passes for `pair`. The third is stalled.
    fn talk(&mut self, pair: [usize; 2]) {
        self.now = self.now + self.roster.settings().estimator.slice();
        pair.iter().for_each(|&one| self.seats[one].tick(self.now));
        for [from, to] in [pair, [pair[1], pair[0]]].repeat(8) {
            let (sender, recipient, seat) = (self.id(from), self.id(to), &mut self.seats[from]);
            seat.stored(seat.ballot());
            let motions = Vec::from_iter(seat.take_motions());
            for (_, motion) in motions.iter().filter(|(peer, _)| *peer == recipient) {
                self.seats[to].receive(sender, motion, self.now);
            }
        }
    }

    /// Has the wiped third candidate elect `place`, and gives the term.
    fn elect(&mut self, place: usize) -> u64 {
        self.seats[2] = self.blank(2);
        self.seats[place].stand_again();
        (0..12).for_each(|_| self.talk([place, 2]));
        let mandate = self.seats[place].mandate().unwrap();
        assert!(mandate.may_take_over(self.now, self.roster.settings().lease()));
        mandate.term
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
    assert!(trio.seats.iter().all(|seat| seat.mandate().is_none()));
}

#[test]
fn a_root_does_not_resume_after_another_came_between() {
    let mut trio = two_roots();
    let lease = trio.roster.settings().lease();
    for _ in 0..12 {
        trio.talk([0, 2]);
        let mandate = trio.seats[0].mandate();
        assert!(mandate.is_none_or(|mandate| mandate.lease_start(trio.now, lease).is_none()));
    }
    assert!(trio.seats[0].mandate().is_none());
}
