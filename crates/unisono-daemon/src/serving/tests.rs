//! Decisions on a real page, each compared with what a reader gets.

use tempfile::TempDir;
use unisono_api::config::Config;
use unisono_client::counter::Counter;
use unisono_core::{Node, Startup};
use unisono_net::clock::{Calibration, Skew};
use unisono_net::system::SystemClock;

use super::*;

struct Rig(TempDir, Publisher, HostClock);

impl Rig {
    /// A daemon on a new page, which started `age` ago.
    fn started(age: i64) -> Self {
        let (dir, counter) = (tempfile::tempdir().unwrap(), Counter::MONOTONIC_RAW);
        let clock = HostClock::new(counter, Calibration::measure(counter), Skew::default());
        let page = PageWriter::open(dir.path(), counter).unwrap();
        let publisher = Publisher::new(page, true, &Settings::default(), clock.now() - age);
        Self(dir, publisher, clock)
    }

    /// The view of a lone root whose last refresh was `age` ago.
    fn view(&self, age: i64) -> View {
        let text = "version = 1\ncluster = 'c'\nkey_file = 'k'\nhosts = ['a']";
        let roster = Config::parse_without_key(text).unwrap().roster;
        let end = self.2.now() - age;
        let mut node = Node::new(roster, "a", Startup::default(), end - 5 * SECOND);
        for before in (0..=40).rev().map(|slices| slices * SECOND / 8) {
            node.refresh(end - before, Time::new((1 << 60) - before));
        }
        node.view().unwrap()
    }

    fn decide(&mut self, view: Option<View>) -> (Served, State, bool) {
        let decision = self.1.decide(Inputs {
            view,
            utc: Err(NoUtc::TooFew),
            system: SystemClock::new(self.2).sample(),
            adapters: &[],
            clock: &self.2,
            settings: &Settings::default(),
        });
        let read = unisono_client::Clock::open(self.0.path()).and_then(|clock| clock.now());
        let has_time = matches!(decision.served, Served::Time(_));
        assert_eq!(read.is_ok(), has_time, "{read:?}");
        (decision.served, decision.state, decision.is_withheld)
    }
}

#[test]
fn a_new_page_waits_for_time_and_for_the_readers_of_an_earlier_page() {
    let mut rig = Rig::started(-100 * SECOND);
    let (not_yet, view) = (Served::NotYet, rig.view(0));
    assert_eq!(rig.decide(None), (not_yet, State::Starting, false));
    assert_eq!(rig.decide(Some(view)), (not_yet, State::Stale, true));
}

#[test]
fn a_promise_is_served_until_it_expires() {
    let mut rig = Rig::started(2 * SECOND);
    let [fresh, old, expired] = [0, 10, 100].map(|seconds| rig.view(seconds * SECOND));
    assert_eq!(
        rig.decide(Some(fresh)),
        (Served::Time(fresh), State::Synced, false)
    );
    assert_eq!(
        rig.decide(Some(old)),
        (Served::Time(old), State::Holdover, false)
    );
    assert_eq!(
        rig.decide(Some(expired)),
        (Served::Withdrawn, State::Stale, false)
    );
}

#[test]
fn time_that_would_go_back_is_withheld() {
    let mut rig = Rig::started(2 * SECOND);
    let mut view = rig.view(0);
    assert_eq!(rig.decide(Some(view)).0, Served::Time(view));
    let map = &mut view.cpu.map;
    map.bound.earliest = map.bound.earliest - 100 * SECOND;
    map.bound.latest = map.bound.latest - 100 * SECOND;
    map.estimate = map.bound.middle().into();
    assert_eq!(
        rig.decide(Some(view)),
        (Served::Refused(view), State::Stale, true)
    );
}
