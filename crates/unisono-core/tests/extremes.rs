//! Authentic packets with values that no sound host sends.

use std::sync::Arc;

use unisono_core::roster::{Member, Roster};
use unisono_core::route::{Offer, Stamps};
use unisono_core::settings::Settings;
use unisono_core::time::{MILLISECOND, SECOND, Time};
use unisono_core::wire::{Body, Header, Key, Packet, Relay};
use unisono_core::{LocalStamp, Node, State};

fn key() -> Key {
    Key::new("cluster", &[7; 32])
}

fn nodes(names: &[&str], seed: u64, now: i64) -> Vec<Node> {
    let members = names.iter().map(|&name| Member::new(name, None)).collect();
    let roster = Arc::new(Roster::new(members, Settings::default(), key()).unwrap());
    let offer = Offer {
        udp: Some(Stamps::Kernel),
        rdma: None,
    };
    let node = |place| {
        let seed = seed + place as u64;
        Node::new(roster.clone(), place, offer, seed, Time::new(now))
    };
    (0..names.len()).map(node).collect()
}

fn altered(packet: &Packet, alter: impl Fn(&mut Relay)) -> Packet {
    let (header, mut body) = key().open(packet).unwrap();
    if let Body::Relay(relay) = &mut body {
        alter(relay);
    }
    key().seal(&header, &body)
}

/// Runs one node or two for three seconds, on one clock.
fn run(nodes: &mut [Node], now: &mut i64, alter: impl Fn(&mut Relay)) {
    let mut burst = Vec::new();
    for turn in 0..3000 {
        *now += MILLISECOND;
        let (from, to) = (turn % nodes.len(), (turn + 1) % nodes.len());
        let (sent, received) = (Time::new(*now), Time::new(*now + 1000));
        let stamp = |time| LocalStamp::Cpu { time, slack: 0 };
        nodes[from].refresh(sent, Time::new(1_800_000_000 * SECOND + *now));
        while let Some(transmit) = nodes[from].poll_transmit(sent, &mut burst) {
            for packet in &burst {
                nodes[from].handle_sent(&Header::of_own(packet).unwrap(), stamp(sent));
                let packet = altered(packet, &alter);
                nodes[to].handle_packet(&packet, transmit.via, Some(stamp(received)), received);
            }
        }
    }
}

#[test]
fn a_testament_that_never_expires_is_taken_over() {
    let (mut old, mut now) = (nodes(&["a"], 1, 0), 0);
    run(&mut old, &mut now, |_| {});
    let testament = altered(&old[0].testament().unwrap(), |relay| {
        relay.observation.confirmed = Time::new(0);
        relay.observation.expires = Time::MAX;
    });
    let mut new = nodes(&["a"], 2, now);
    new[0].inherit(&testament, Time::new(now));
    run(&mut new, &mut now, |_| {});
    assert_eq!(new[0].state(Time::new(now)), State::Synced);
    let timeline = |node: &Node| node.view().unwrap().origin.timeline;
    assert_eq!(timeline(&new[0]), timeline(&old[0]));
}

#[test]
fn opposite_extreme_corrections_leave_the_view_well_formed() {
    let (mut nodes, mut now) = (nodes(&["a", "b"], 1, 0), 0);
    for extreme in [f32::MAX, f32::MIN] {
        run(&mut nodes, &mut now, |relay| {
            relay.root_correction = extreme
        });
        let map = nodes[1].view().unwrap().cpu.map;
        assert!(map.checked().is_some(), "{map:?}");
    }
}
