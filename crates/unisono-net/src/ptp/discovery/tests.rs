use std::cell::{Cell, RefCell};

use libc::{HWTSTAMP_FILTER_PTP_V2_EVENT, HWTSTAMP_TX_ONESTEP_P2P, HWTSTAMP_TX_ONESTEP_SYNC};

use super::*;

/// Interfaces by index, with their clocks. The first two are the ports of one adapter.
const INTERFACES: [(&str, Option<u32>); 9] = [
    ("eth0", Some(0)),
    ("eth1", Some(1)),
    ("eth1.7", Some(1)),
    ("backup", Some(1)),
    ("backup.7", Some(1)),
    ("lacp", None),
    ("ib0", Some(2)),
    ("ib0.8001", Some(2)),
    ("tun0", None),
];

#[derive(Default)]
struct Double {
    stamping: Cell<Stamping>,
    changed: RefCell<Vec<String>>,
    only_ptp: bool,
    grants_less: bool,
    cannot_tell: bool,
    unprivileged: bool,
    clock_forbidden: bool,
}

fn index(name: &str) -> Option<u32> {
    let place = INTERFACES.iter().position(|&(known, _)| known == name);
    place.map(|place| place as u32)
}

fn fail_if(failing: bool, errno: i32) -> io::Result<()> {
    match failing {
        true => Err(io::Error::from_raw_os_error(errno)),
        false => Ok(()),
    }
}

impl Kernel for Double {
    type Clock = u32;

    fn index(&self, name: &str) -> io::Result<u32> {
        index(name).ok_or(ErrorKind::NotFound.into())
    }

    /// Interface N has the address 10.0.N.1.
    fn holder(&self, ip: IpAddr) -> Option<String> {
        let holds = |name| ip == IpAddr::from([10, 0, index(name).unwrap() as u8, 1]);
        let holder = INTERFACES.iter().find(|(name, _)| holds(name))?;
        Some(holder.0.into())
    }

    fn source_toward(&self, _: SocketAddr) -> Option<IpAddr> {
        Some([10, 0, 6, 1].into())
    }

    fn below(&self, name: &str) -> Option<Below> {
        Some(match name {
            "eth1.7" => Below::Carrier("eth1".into()),
            "backup" => Below::Member("eth1".into()),
            "backup.7" => Below::Carrier("backup".into()),
            "lacp" => Below::Several,
            _ => Below::Nothing,
        })
    }

    fn parent(&self, name: &str) -> Option<String> {
        name.split('.').next().map(Into::into)
    }

    fn capabilities(&self, name: &str) -> io::Result<Capabilities> {
        Ok(Capabilities {
            clock: INTERFACES[self.index(name)? as usize].1,
            stamps_both_ways: true,
            stamps_all: !self.only_ptp,
        })
    }

    fn stamping(&self, _: &str) -> io::Result<Stamping> {
        fail_if(self.cannot_tell, libc::EOPNOTSUPP).map(|()| self.stamping.get())
    }

    fn set_stamping(&self, name: &str, wanted: Stamping) -> io::Result<Stamping> {
        fail_if(self.unprivileged, libc::EPERM)?;
        self.changed.borrow_mut().push(name.into());
        if !self.grants_less {
            self.stamping.set(wanted);
        }
        Ok(self.stamping.get())
    }

    fn open_clock(&self, number: u32) -> io::Result<u32> {
        fail_if(self.clock_forbidden, libc::EACCES).map(|()| number)
    }
}

fn named(name: &str) -> Hints {
    Hints {
        interface: Some(name.into()),
        ..Hints::default()
    }
}

fn adapter(name: &str) -> Adapter {
    discover(&Double::default(), &named(name), true).unwrap().0
}

fn sent(port: &str) -> Origin {
    Origin::Sent { port: index(port) }
}

fn received(interface: &str, port: &str) -> Origin {
    Origin::Received {
        interface: index(interface),
        port: index(port),
    }
}

#[test]
fn the_device_beats_the_address_which_beats_the_route() {
    let clock = |hints: &Hints| discover(&Double::default(), hints, true).map(|found| found.1);
    let mut hints = Hints {
        addresses: vec![[192, 0, 2, 1].into(), [10, 0, 1, 1].into()],
        peer: Some(([10, 0, 6, 2], 1).into()),
        ..named("eth0")
    };
    assert_eq!(clock(&hints).unwrap(), 0);
    hints.interface = None;
    assert_eq!(clock(&hints).unwrap(), 1);
    hints.addresses.pop();
    assert_eq!(clock(&hints).unwrap(), 2);
    hints.peer = None;
    assert!(matches!(clock(&hints), Err(Unavailable::NoInterface)));
}

#[test]
fn stamps_of_the_other_port_or_of_no_known_port_are_refused() {
    let adapter = adapter("eth1");
    assert!(adapter.made(sent("eth1")));
    assert!(adapter.made(received("eth1", "eth1")) && adapter.made(received("eth1", "unknown")));
    for foreign in [
        sent("eth0"),
        sent("unknown"),
        received("eth0", "eth0"),
        received("eth0", "unknown"),
        received("eth1", "eth0"),
        received("unknown", "eth1"),
    ] {
        assert!(!adapter.made(foreign), "{foreign:?}");
    }
}

#[test]
fn stacked_interfaces_use_the_port_below() {
    for name in ["eth1.7", "backup", "backup.7"] {
        let double = Double::default();
        let (adapter, clock) = discover(&double, &named(name), true).unwrap();
        assert_eq!((clock, double.changed.take()), (1, vec!["eth1".into()]));
        assert!(adapter.made(sent("eth1")) && adapter.made(received(name, "eth1")));
        assert!(!adapter.made(sent("eth0")) && !adapter.made(received(name, "eth0")));
        // A bond may have failed over since discovery.
        assert_eq!(adapter.made(received(name, "unknown")), name == "eth1.7");
    }
}

#[test]
fn an_ipoib_child_receives_through_its_parent() {
    let adapter = adapter("ib0.8001");
    assert!(adapter.made(sent("ib0.8001")) && adapter.made(received("ib0.8001", "ib0")));
    assert!(!adapter.made(received("ib0.8001", "eth0")));
}

#[test]
fn stamping_is_only_widened_and_then_needs_no_privilege() {
    for (transmit, kept) in [
        (HWTSTAMP_TX_OFF, HWTSTAMP_TX_ON),
        (HWTSTAMP_TX_ONESTEP_SYNC, HWTSTAMP_TX_ONESTEP_SYNC),
        (HWTSTAMP_TX_ONESTEP_P2P, HWTSTAMP_TX_ONESTEP_P2P),
    ] {
        let mut double = Double::default();
        let receive = HWTSTAMP_FILTER_PTP_V2_EVENT;
        double.stamping.set(Stamping { transmit, receive });
        let waiting = discover(&double, &named("eth0"), false);
        assert!(matches!(waiting, Err(Unavailable::NotStampingAll(_))));
        discover(&double, &named("eth0"), true).unwrap();
        let Stamping { transmit, receive } = double.stamping.get();
        assert_eq!((transmit, receive), (kept, HWTSTAMP_FILTER_ALL));
        double.unprivileged = true;
        discover(&double, &named("eth0"), true).unwrap();
    }
}

#[test]
fn each_cause_is_named_and_leaves_the_adapter_alone() {
    type Fault = fn(&mut Double);
    let cases: [(_, Fault, _); 8] = [
        ("tun0", |_| {}, "tun0 has no PTP clock"),
        ("lacp", |_| {}, "lacp spreads packets"),
        ("gone", |_| {}, "cannot learn how gone"),
        ("eth1", |it| it.only_ptp = true, "only some packets"),
        ("eth1", |it| it.clock_forbidden = true, "read /dev/ptp1;"),
        ("eth1", |it| it.cannot_tell = true, "cannot learn how eth1"),
        ("eth1", |it| it.unprivileged = true, "-i eth1 -t 1 -r 1"),
        ("eth1", |it| it.grants_less = true, "eth1 refuses"),
    ];
    for (name, fault, reason) in cases {
        let mut double = Double::default();
        fault(&mut double);
        let cause = discover(&double, &named(name), true)
            .unwrap_err()
            .to_string();
        assert!(cause.contains(reason), "{cause}");
        assert_eq!(double.changed.take().len(), usize::from(double.grants_less));
    }
}
