//! The verbs transport on the modeled adapter, and the model against its own description.
#![allow(unsafe_code)]

mod verbs_support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, fs, process, thread};

use unisono_rdma::rate::Rate;
use unisono_rdma::verbs::{
    ADDRESS_LEN, Endpoint, Error, LinkLayer, News, Options, PathHints, Port, TickUnwrapper,
};
use verbs_support::{
    Kind, build_double, collect, contract, datagram, endpoint_on, expect, first_port, join,
    open_first, poll_when_woken, read_clock, reliable,
};

const MILLI: i64 = 1_000_000;

/// Adapters are set up through the environment, so one test runs at a time.
static TURN: Mutex<()> = Mutex::new(());

/// A fabric of modeled adapters.
struct Fabric {
    directory: PathBuf,
    options: Options,
    _turn: MutexGuard<'static, ()>,
}

impl Fabric {
    fn new() -> Self {
        static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build_double("model_hca", &["-lm"]));
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let directory =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fabric-{}", process::id()));
        fs::create_dir_all(&directory).unwrap();
        Self {
            directory,
            options: Options {
                library: LIBRARY.clone(),
                ..Options::default()
            },
            _turn: turn,
        }
    }

    /// `settings` are NAME=VALUE words, without the prefix.
    fn port(&self, settings: &str) -> Port {
        let words = settings
            .split_whitespace()
            .map(|word| word.split_once('=').unwrap());
        let variables: Vec<_> = words
            .chain([("DIR", self.directory.to_str().unwrap())])
            .map(|(name, value)| (format!("MODEL_HCA_{name}"), value))
            .collect();
        for (name, value) in &variables {
            // SAFETY: C code reads the environment only on the thread whose turn it is.
            unsafe { env::set_var(name, value) };
        }
        let port = first_port(&self.options);
        for (name, _) in &variables {
            // SAFETY: as above.
            unsafe { env::remove_var(name) };
        }
        port.unwrap()
    }

    fn try_open(&self, settings: &str) -> Result<Endpoint, Error> {
        endpoint_on(&self.port(settings))
    }

    fn open(&self, settings: &str) -> Endpoint {
        self.try_open(settings).unwrap()
    }

    fn pair(&self, settings: &str) -> (Endpoint, Endpoint) {
        (
            self.open(&format!("LID=1 {settings}")),
            self.open(&format!("LID=2 {settings}")),
        )
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.directory).unwrap();
    }
}

/// True time.
fn now() -> i64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut now) };
    now.tv_sec * 1000 * MILLI + now.tv_nsec
}

fn sleep_until(instant: i64) {
    while now() < instant {
        thread::sleep(Duration::from_millis(1));
    }
}

fn mean(values: &[i64]) -> i64 {
    values.iter().sum::<i64>() / values.len() as i64
}

/// A counter that shows true time, and stamps with neither noise nor delay.
const TRUE_TIME: &str = "KHZ=1000000 BITS=63 NOISE_NS=0 LATE_SENDS=0";

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_contract_holds_on_every_kind_of_port() {
    let fabric = Fabric::new();
    for settings in [
        "LINK=ib",
        "LINK=roce",
        "GRH_REQUIRED=1",
        "REFUSE=inline,static-rate,timestamp-cq",
    ] {
        let (mut a, mut b) = fabric.pair(settings);
        contract::datagrams_arrive_whole(&mut a, &mut b);
        contract::full_queues_refuse_and_recover(&mut a, &mut b);
        contract::reliable_connections_carry_fail_and_recover(&mut a, &mut b);
        contract::connections_are_limited(&mut a);
    }
    assert_eq!(
        fs::read_dir(&fabric.directory).unwrap().count(),
        0,
        "a queue pair leaked"
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn units_ticks_become_true_nanoseconds() {
    let fabric = Fabric::new();
    let a = fabric.open("KHZ=156250");
    assert!(a.describe().measured_khz.unwrap().abs_diff(156_250) < 1_563);
    let read = || (now(), read_clock(&a), now());
    let first = read();
    sleep_until(first.2 + 100 * MILLI);
    let last = read();
    let nanos = TickUnwrapper::new(a.clock().unwrap().spec, first.1).nanos(last.1);
    assert!((last.0 - first.2 - 7..=last.2 - first.0 + 7).contains(&nanos));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn units_a_rate_far_from_the_claim_is_refused() {
    let fabric = Fabric::new();
    for (real, claimed) in [
        (156_250_000, 156_250),
        (156_250, 156_250_000),
        (156_250, 156),
    ] {
        let (mut a, mut b) = fabric.pair(&format!("KHZ={real} CLAIMED_KHZ={claimed}"));
        let reason = a.describe().no_clock_reason.clone().unwrap();
        assert!(
            reason.contains(&format!("claims {claimed} kHz")),
            "{reason}"
        );
        assert!(a.describe().measured_khz.unwrap().abs_diff(real) < real / 100);
        assert_eq!(datagram(&mut a, &mut b, b"unstamped"), (None, None));
    }
    // mlx4 rounds its claim to whole megahertz.
    assert!(
        fabric
            .open("KHZ=427900 CLAIMED_KHZ=427000")
            .clock()
            .is_some()
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn wrap_stamps_follow_true_time_through_it() {
    let fabric = Fabric::new();
    let year = 365 * 86_400 * 1_000_000_000_u64;
    for (counter, wraps) in [
        ("KHZ=156250 BITS=48".into(), true),
        ("KHZ=1000000 BITS=63".into(), true),
        (format!("KHZ=1000000 BITS=63 START={year}"), false),
    ] {
        let epoch = now() + 800 * MILLI;
        let (mut a, mut b) =
            fabric.pair(&format!("{counter} LATE_SENDS=0 PPM=-40 EPOCH_NS={epoch}"));
        let first = read_clock(&a);
        let mut line = TickUnwrapper::new(a.clock().unwrap().spec, first);
        let at_epoch = line.clone().nanos(if wraps { 0 } else { year });
        let mut true_time = |ticks: Option<u64>| {
            epoch + ((line.nanos(ticks.unwrap()) - at_epoch) as f64 / (1.0 - 40e-6)) as i64
        };
        while now() < epoch + 50 * MILLI {
            let before = now();
            let (sent, received) = datagram(&mut a, &mut b, b"probe");
            let (received, sent) = (true_time(received), true_time(sent));
            assert!([before - 10, sent, received - 1_980, now()].is_sorted());
            assert!(received - sent < 20_000);
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(read_clock(&a) < first, wraps);
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn capability_a_lesser_device_runs_unstamped_and_says_why() {
    let mut fabric = Fabric::new();
    let check = |fabric: &Fabric, settings, cause| {
        let (mut a, mut b) = (fabric.open(settings), fabric.open(""));
        let reason = a.describe().no_clock_reason.clone().unwrap();
        assert!(reason.contains(cause), "{reason}");
        assert!(a.clock().is_none());
        let (sent, received) = datagram(&mut a, &mut b, b"probe");
        assert_eq!(
            (sent, received.is_some()),
            (None, fabric.options.hardware_timestamps)
        );
    };
    check(&fabric, "REFUSE=timestamp-cq", "refuses timestamped queues");
    check(&fabric, "REFUSE=timestamp-qp", "refuses timestamped queues");
    check(&fabric, "REFUSE=clock-read", "cannot be read");
    check(&fabric, "CLAIMED_KHZ=0", "no clock");
    check(&fabric, "BITS=24", "wraps every 107 ms");
    fabric.options.hardware_timestamps = false;
    check(&fabric, "", "turned off");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn capability_a_refused_rate_is_dropped() {
    let fabric = Fabric::new();
    let hints = PathHints {
        static_rate: Some(24),
        ..PathHints::default()
    };
    let (mut a, mut b) = (fabric.open("REFUSE=static-rate"), fabric.open(""));
    assert_eq!(
        a.connector()
            .connect(&b.address(), &hints)
            .unwrap()
            .static_rate(),
        None
    );
    assert_eq!(
        b.connector()
            .connect(&a.address(), &hints)
            .unwrap()
            .static_rate(),
        Some(24)
    );
    let (at_a, at_b) = join(&mut a, &mut b, &hints);
    assert_eq!((at_a.static_rate(), at_b.static_rate()), (None, Some(24)));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn addressing_the_gid_is_found_by_address_before_and_after_a_flap() {
    let mut fabric = Fabric::new();
    let mut open = |host: u8, more: &str| {
        let ip: Ipv6Addr = format!("2001:db8:1:2:3:4:5:{host:x}").parse().unwrap();
        fabric.options.ip = Some(ip.into());
        let port = fabric.port(&format!("LINK=roce GID_HOLES=1 IP={ip} {more}"));
        let endpoint = endpoint_on(&port).unwrap();
        assert_eq!(
            (endpoint.describe().gid, endpoint.describe().link_layer),
            (ip.octets(), LinkLayer::RoceV2)
        );
        (endpoint, port)
    };
    let flap_at = now() + 1000 * MILLI;
    let flap = format!("FLAP_AT_NS={flap_at} FLAP_NS={MILLI}");
    let ((mut a, port), (mut b, _), (mut c, _)) =
        (open(0x81, &flap), open(0x82, ""), open(0x83, ""));
    assert_eq!(a.describe().gid_index, 9);
    datagram(&mut a, &mut b, b"to b");
    datagram(&mut a, &mut c, b"to c");
    let old_peer = a
        .connector()
        .connect(&b.address(), &PathHints::default())
        .unwrap();

    sleep_until(flap_at + MILLI);
    assert_eq!(
        [port.take_news(), port.take_news()],
        [Some(News::Port), None]
    );
    a.send(&old_peer, b"from the old index").unwrap();
    a = open(0x81, &flap).0;
    assert_eq!(a.describe().gid_index, 13);
    assert!(matches!(
        a.send(&old_peer, b"stale"),
        Err(Error::StaleHandle)
    ));
    datagram(&mut a, &mut b, b"rebuilt");
    datagram(&mut c, &mut a, b"rebuilt");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn ports_are_described_or_refused_with_the_cause() {
    let mut fabric = Fabric::new();
    let a = fabric.open("LID=40 SPEED=64 WIDTH=16");
    let port = a.describe();
    assert_eq!(
        (port.link_layer, port.lid, port.rate),
        (LinkLayer::InfiniBand, 40, Some(Rate::from_code(16)))
    );
    let roce = fabric.open("LINK=roce").address();
    assert!(matches!(
        a.connector().connect(&roce, &PathHints::default()),
        Err(Error::LinkLayerMismatch { .. })
    ));
    let bad_level = PathHints {
        service_level: Some(16),
        ..PathHints::default()
    };
    assert!(matches!(
        a.connector().connect(&a.address(), &bad_level),
        Err(Error::OutOfRange { .. })
    ));
    assert!(
        fabric
            .try_open("PORT_STATE=1")
            .unwrap_err()
            .to_string()
            .contains("cable")
    );
    assert!(
        fabric
            .try_open("PORT_STATE=2")
            .unwrap_err()
            .to_string()
            .contains("subnet manager")
    );
    fabric.options.partition_key = Some(5);
    assert_eq!(fabric.open("").describe().partition_key, 0x8005);
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_root_takes_32_ms_of_32_children_without_polling() {
    let fabric = Fabric::new();
    let mut root = fabric.open("");
    let mut children: Vec<_> = (0..32).map(|_| fabric.open("")).collect();
    let mut connections = Vec::new();
    for child in &mut children {
        let peer = child
            .connector()
            .connect(&root.address(), &PathHints::default())
            .unwrap();
        let (at_child, at_root) = join(child, &mut root, &PathHints::default());
        for _ in 0..32 {
            child.send(&peer, b"datagram").unwrap();
            child.send_reliable(&at_child, b"reliable").unwrap();
            collect(child, 2);
        }
        connections.push((at_child, at_root));
    }
    let seen = collect(&mut root, 2048);
    assert_eq!(
        seen.iter()
            .filter(|seen| seen.kind == Kind::Received)
            .count(),
        1024
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_lossy_reliable_connection_keeps_its_order() {
    let fabric = Fabric::new();
    let (mut a, mut b) = fabric.pair("LOSS=0.1");
    let (at_a, _at_b) = join(
        &mut a,
        &mut b,
        &PathHints {
            timeout_exponent: Some(4),
            ..PathHints::default()
        },
    );
    for _ in 0..10 {
        (0..16).for_each(|i| a.send_reliable(&at_a, &[i]).unwrap());
        assert!(matches!(
            a.send_reliable(&at_a, b"one more"),
            Err(Error::QueueFull)
        ));
        for endpoint in [&mut a, &mut b] {
            assert!(
                collect(endpoint, 16)
                    .iter()
                    .map(|seen| seen.payload[0])
                    .eq(0..16)
            );
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_model_keeps_its_stated_delays() {
    let fabric = Fabric::new();
    let (mut a, mut b) = fabric.pair(&format!("{TRUE_TIME} RC_EXTRA_NS=110"));
    let (at_a, _at_b) = join(&mut a, &mut b, &PathHints::default());
    let gap = |(first, second): (Option<u64>, Option<u64>)| {
        second.unwrap() as i64 - first.unwrap() as i64
    };
    let forward: Vec<_> = (0..3000)
        .map(|_| gap(datagram(&mut a, &mut b, b"ud")))
        .collect();
    let back: Vec<_> = (0..3000)
        .map(|_| gap(reliable(&mut a, &at_a, &mut b, b"rc")))
        .collect();
    for (delays, floor) in [(forward, 2000), (back, 2110)] {
        assert!((floor..floor + 3).contains(delays.iter().min().unwrap()));
        assert!((floor + 460..floor + 540).contains(&mean(&delays)));
    }

    let mut late = fabric.open("KHZ=1000000 BITS=63");
    let overtaken = (0..3000).filter(|_| gap(datagram(&mut late, &mut b, b"ud")) < 0);
    assert!((25..90).contains(&overtaken.count()));

    let mut slow = fabric.open(&format!("{TRUE_TIME} DELAY_NS=20000000 JITTER_NS=0"));
    let (sent, received) = datagram(&mut slow, &mut b, b"slow");
    assert_eq!(gap((sent, received)), 20 * MILLI);
    assert!(
        now() >= received.unwrap() as i64,
        "delivered before its stamp"
    );
}

/// Runs itself again as the other host, which sends one datagram and is then killed.
#[test]
#[ignore = "needs libibverbs-dev"]
fn the_model_joins_processes() {
    let (library, address) = ("VERBS_TEST_LIBRARY", "VERBS_TEST_ADDRESS");
    if let (Some(library), Ok(address)) = (env::var_os(library), env::var(address)) {
        let mut endpoint = open_first(&Options {
            library: library.into(),
            ..Options::default()
        })
        .unwrap();
        let address: [u8; ADDRESS_LEN] =
            std::array::from_fn(|i| u8::from_str_radix(&address[2 * i..][..2], 16).unwrap());
        let peer = endpoint
            .connector()
            .connect(&address, &PathHints::default())
            .unwrap();
        endpoint.send(&peer, &endpoint.address()).unwrap();
        let sent = collect(&mut endpoint, 1)[0].ticks.unwrap();
        eprintln!("{sent}");
        return thread::sleep(Duration::from_secs(30));
    }
    let fabric = Fabric::new();
    let mut a = fabric.open(TRUE_TIME);
    let settings = [
        ("KHZ", "1000000"),
        ("BITS", "63"),
        ("NOISE_NS", "0"),
        ("JITTER_NS", "0"),
        ("LATE_SENDS", "0"),
        ("START", "777"),
    ];
    let mut child = Command::new(env::current_exe().unwrap())
        .args([
            "--ignored",
            "--exact",
            "the_model_joins_processes",
            "--nocapture",
        ])
        .envs(settings.map(|(name, value)| (format!("MODEL_HCA_{name}"), value)))
        .env("MODEL_HCA_DIR", &fabric.directory)
        .env(library, &fabric.options.library)
        .env(
            address,
            a.address().map(|byte| format!("{byte:02x}")).concat(),
        )
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let sent = BufReader::new(child.stderr.take().unwrap()).lines().next();
    child.kill().unwrap();
    child.wait().unwrap();
    let sent: u64 = sent.unwrap().unwrap().parse().unwrap();
    let seen = collect(&mut a, 1).remove(0);
    assert_eq!(seen.ticks, Some(sent - 777 + 2000));

    // Sending to a dead host is loss, not an error.
    let dead = a
        .connector()
        .connect(&seen.payload.try_into().unwrap(), &PathHints::default())
        .unwrap();
    a.send(&dead, b"lost").unwrap();
    expect(&mut a, Kind::Sent, b"lost");
    assert_eq!(
        poll_when_woken(&mut a, Duration::ZERO).unwrap_or_default(),
        []
    );
}

struct CountingAllocator;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
#[ignore = "needs libibverbs-dev"]
fn sending_and_polling_do_not_allocate() {
    let fabric = Fabric::new();
    let (mut a, mut b) = fabric.pair("");
    let peer = a
        .connector()
        .connect(&b.address(), &PathHints::default())
        .unwrap();
    let (at_a, _at_b) = join(&mut a, &mut b, &PathHints::default());
    let (before, mut completions) = (ALLOCATIONS.get(), 0);
    a.send(&peer, b"datagram").unwrap();
    a.send_reliable(&at_a, b"reliable").unwrap();
    sleep_until(now() + MILLI);
    for endpoint in [&mut a, &mut b] {
        endpoint.poll(|_| completions += 1).unwrap();
        read_clock(endpoint);
    }
    assert_eq!((completions, ALLOCATIONS.get()), (4, before));
}

#[test]
fn a_missing_or_wrong_library_is_named() {
    for library in ["/nonexistent/libibverbs.so.1", "libc.so.6"] {
        let _turn = TURN.lock();
        let message = open_first(&Options {
            library: library.into(),
            ..Options::default()
        })
        .unwrap_err()
        .to_string();
        assert!(
            message.contains(library) && message.contains("install libibverbs"),
            "{message}"
        );
    }
}
