//! The verbs transport on the kernel's Soft-RoCE. One test runs itself again inside the rig's
//! guest, so that the guest boots once.

mod verbs_support;

use std::env;
use std::net::Ipv6Addr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use unisono_rdma::verbs::{
    Endpoint, Error, LinkLayer, News, Options, PathHints, Port, TickUnwrapper,
};
use verbs_support::{
    Kind, build_double, contract, datagram, endpoint_on, expect, join, open_first, read_clock,
    reliable, rig,
};

/// Set in the guest, to the path of the clock double.
const DOUBLE: &str = "VERBS_TEST_DOUBLE";

#[test]
#[ignore = "needs libibverbs-dev and the packages of rigs/softroce-run"]
fn softroce() {
    let Some(double) = env::var_os(DOUBLE) else {
        return run_in_guest();
    };
    let (mut a, mut b) = (open("192.0.2.1"), open("192.0.2.2"));
    devices_are_chosen_by_address(&a, &b);
    contract::datagrams_arrive_whole(&mut a, &mut b);
    contract::full_queues_refuse_and_recover(&mut a, &mut b);
    contract::reliable_connections_carry_fail_and_recover(&mut a, &mut b);
    contract::connections_are_limited(&mut a);
    a_reliable_connection_is_rebuilt_after_an_outage(&mut a, &mut b);
    stamps_are_sound_across_a_wrap(Options {
        library: double.into(),
        ..Options::default()
    });
    a_moved_gid_is_found_again(&mut a, &mut b);
    a_dead_link_is_named();
    a_low_memory_limit_is_named();
    println!("every step ran in the guest");
}

fn run_in_guest() {
    let double = build_double("fake_hca_clock", &["-Wl,--no-as-needed", "-libverbs"]);
    let output = Command::new(rig("softroce-run"))
        .args(["-e", &format!("{DOUBLE}={}", double.display())])
        .args([
            "-e",
            "FAKE_HCA_PPM=40",
            "-e",
            "FAKE_HCA_EPOCH_NS=open",
            "-e",
            "FAKE_HCA_START=-781250000",
        ])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", "softroce", "--nocapture"])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && log.contains("every step ran"),
        "{log}"
    );
}

fn at(ip: &str) -> Options {
    Options {
        ip: Some(ip.parse().unwrap()),
        ..Options::default()
    }
}

/// The port that sends from `ip`, if one does.
fn port_at(ip: &str) -> Option<Port> {
    let mut ports = Port::open_all(&at(ip), |_| false)
        .unwrap()
        .into_iter()
        .flatten();
    ports.find(|port| port.attachment().is_ok_and(|it| it.ip().to_string() == ip))
}

fn open(ip: &str) -> Endpoint {
    endpoint_on(&port_at(ip).unwrap()).unwrap()
}

fn refusal(options: Options) -> String {
    open_first(&options).unwrap_err().to_string()
}

fn run(command: &str) {
    let status = Command::new("sh")
        .args(["-ec", command])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .status();
    assert!(status.unwrap().success(), "{command}");
}

/// The kernel updates ports and GIDs some time after the network interface.
fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let found = (0..200).find_map(|_| {
        sleep(Duration::from_millis(50));
        attempt()
    });
    found.expect("the kernel never caught up")
}

fn devices_are_chosen_by_address(a: &Endpoint, b: &Endpoint) {
    assert_eq!(
        (&*a.describe().device, &*b.describe().device),
        ("rxe0", "rxe1")
    );
    assert_eq!(a.describe().link_layer, LinkLayer::RoceV2);
    assert_eq!(
        Ipv6Addr::from(b.describe().gid).to_string(),
        "::ffff:192.0.2.2"
    );
    assert!(
        a.describe()
            .no_clock_reason
            .as_ref()
            .unwrap()
            .contains("no clock")
    );
    assert!(a.clock().is_none());

    let named = |device: &str| Options {
        device: Some(device.into()),
        ..at("127.0.0.1")
    };
    assert_eq!(
        open_first(&named("rxe1")).unwrap().describe().gid,
        b.describe().gid
    );
    assert!(refusal(named("mlx5_0")).contains("rxe0, rxe1"));
    assert!(
        refusal(Options {
            port: Some(2),
            ..named("rxe0")
        })
        .contains("no port 2")
    );
    assert!(
        refusal(Options {
            gid_index: Some(9),
            ..named("rxe0")
        })
        .contains("index 9")
    );
    assert!(
        refusal(Options {
            partition_key: Some(7),
            ..named("rxe0")
        })
        .contains("partition 0x0007")
    );
}

fn a_reliable_connection_is_rebuilt_after_an_outage(a: &mut Endpoint, b: &mut Endpoint) {
    let (at_a, _at_b) = join(a, b, &PathHints::default());
    reliable(a, &at_a, b, b"before");
    run("tc qdisc add dev veth1 root netem loss 100%");
    a.send_reliable(&at_a, b"never acknowledged").unwrap();
    expect(b, Kind::ReceivedReliable, b"never acknowledged");
    expect(a, Kind::Failed(at_a.id()), b"");
    run("tc qdisc del dev veth1 root");
    let (at_a, _at_b) = join(a, b, &PathHints::default());
    reliable(a, &at_a, b, b"after");
}

/// Both endpoints share the double's counter, so all their stamps must fall in causal order.
fn stamps_are_sound_across_a_wrap(options: Options) {
    let [mut a, mut b] = ["rxe0", "rxe1"].map(|name| {
        open_first(&Options {
            device: Some(name.into()),
            ..options.clone()
        })
        .unwrap()
    });
    assert_eq!(a.describe().no_clock_reason, None);
    let spec = a.clock().unwrap().spec;
    assert_eq!((spec.khz, spec.mask), (156_250, (1 << 48) - 1));
    let (start, first) = (Instant::now(), read_clock(&a));
    assert!(
        first > spec.mask / 2,
        "the counter wrapped before the test began"
    );
    let mut line = TickUnwrapper::new(spec, first);
    let peer = a
        .connector()
        .connect(&b.address(), &PathHints::default())
        .unwrap();
    let mut rounds_after_the_wrap = 0;
    while rounds_after_the_wrap < 10 {
        let before = read_clock(&a);
        a.send(&peer, b"probe").unwrap();
        let posted = read_clock(&a);
        let received = expect(&mut b, Kind::Received, b"probe").unwrap();
        let sent = expect(&mut a, Kind::Sent, b"probe").unwrap();
        let ticks = [before, sent, posted, received, read_clock(&a)];
        assert!(ticks.iter().all(|&ticks| ticks <= spec.mask));
        let nanos = ticks.map(|ticks| line.nanos(ticks));
        assert!(nanos.is_sorted(), "{nanos:?}");
        assert!((0.0..start.elapsed().as_secs_f64() * 1.001).contains(&(nanos[0] as f64 / 1e9)));
        rounds_after_the_wrap += usize::from(before < first);
        sleep(Duration::from_millis(5));
    }
    contract::full_queues_refuse_and_recover(&mut a, &mut b);
}

fn a_moved_gid_is_found_again(a: &mut Endpoint, b: &mut Endpoint) {
    let old = a.describe().clone();
    let ports = ["192.0.2.1", "192.0.2.2"].map(|ip| port_at(ip).unwrap());
    // Two other addresses take the next places, and the second leaves a hole before ours.
    run("ip address del 192.0.2.1/24 dev veth0");
    eventually(|| port_at("192.0.2.1").is_none().then_some(()));
    for ip in ["198.51.100.1", "203.0.113.1", "192.0.2.1"] {
        run(&format!("ip address add {ip}/24 dev veth0"));
        eventually(|| port_at(ip));
    }
    run("ip address del 203.0.113.1/24 dev veth0");
    eventually(|| port_at("203.0.113.1").is_none().then_some(()));
    assert_eq!(ports.map(|it| it.take_news()), [Some(News::Port), None]);

    *a = open("192.0.2.1");
    assert_eq!(
        (a.describe().gid, a.describe().gid_index),
        (old.gid, old.gid_index + 2)
    );
    datagram(a, b, b"moved");
    datagram(b, a, b"moved");
}

fn a_dead_link_is_named() {
    let rxe0 = Options {
        device: Some("rxe0".into()),
        ..Options::default()
    };
    run("ip link set veth0 down");
    eventually(|| matches!(open_first(&rxe0), Err(Error::PortDown { .. })).then_some(()));
    run("ip link set veth0 up");
    eventually(|| open_first(&rxe0).ok());
}

/// Comes last, as it gives up root, whom the limit does not bind.
#[allow(unsafe_code)]
fn a_low_memory_limit_is_named() {
    let set_limit = |bytes| {
        let limit = libc::rlimit {
            rlim_cur: bytes,
            rlim_max: 8 << 20,
        };
        // SAFETY: the limit is readable.
        let code = unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) };
        assert_eq!(code, 0);
    };
    run("chmod 666 /dev/infiniband/uverbs*");
    set_limit(8 << 20);
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::setuid(65534) }, 0);
    open("192.0.2.2");
    for bytes in [64 << 10, 0] {
        set_limit(bytes);
        assert!(refusal(at("192.0.2.2")).contains("ulimit -l"));
    }
}
