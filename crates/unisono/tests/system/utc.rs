//! The bound to UTC from real chronyd processes. Their server's free clock is the machine's, which is the truth.

use unisono_testkit::chronyd::Chronyd;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::network::Network;
use unisono_testkit::{SECOND, eventually};

const TARGET_NS: i64 = 200_000;
const LEAF: usize = 3;

/// Four hosts, and a fifth that is no host of the cluster and runs only the NTP server.
fn with_server(settings: &str) -> (Cluster, Chronyd) {
    let cluster = Cluster::new(Network::Testnet, 5);
    let entries = cluster.hosts[..4]
        .iter()
        .map(|it| format!("{}={}", it.name, it.address));
    cluster.configure(&format!("hosts = {:?}", Vec::from_iter(entries)));
    let settings = format!("local stratum 1\nallow\n{settings}");
    let server = Chronyd::start(cluster.hosts[4].command("unshare"), &settings);
    (cluster, server)
}

/// A chronyd that polls the host at `server` four times a second.
fn client(cluster: &Cluster, [place, server]: [usize; 2], more: &str) -> Chronyd {
    let server = cluster.hosts[server].address.ip();
    let settings = format!("port 0\nserver {server} minpoll -2 maxpoll -2 maxsamples 8 {more}");
    Chronyd::start(cluster.hosts[place].command("unshare"), &settings)
}

#[test]
#[ignore = "needs root, iproute2 and chrony"]
fn a_leaf_has_utc_from_three_references_of_which_one_lies() {
    let (mut cluster, _server) = with_server("");
    cluster.hosts[..4].iter_mut().for_each(|it| it.start());
    cluster.hosts[LEAF].await_no_utc("each of h0, h1, h2 gets no answer from chronyd");
    let liar = client(&cluster, [1, 4], "offset 3");
    cluster.hosts[LEAF].await_no_utc("each of h0, h2 gets no answer from chronyd");
    let _honest = [0, 2].map(|place| client(&cluster, [place, 4], ""));
    // A busy machine widens any bound, so one stretch within the target is enough.
    let assert_narrow = |leaf: &unisono_testkit::host::Host, case: &str| {
        let widest = eventually("a narrow bound", || {
            Some(leaf.watch_utc(5 * SECOND)).filter(|&it| it <= TARGET_NS)
        });
        println!("{case}: the widest half-width in 5 s was {widest} ns");
    };
    assert_narrow(&cluster.hosts[LEAF], "a lie of 3 s");
    cluster.hosts[1].await_warning("is outvoted");

    let honest_ns = cluster.hosts[LEAF].status()["references"][0]["bound_ns"]
        .as_f64()
        .unwrap();
    drop(liar);
    let _liar = client(
        &cluster,
        [1, 4],
        &format!("offset {}", 1.5 * honest_ns / 1e9),
    );
    assert_narrow(&cluster.hosts[LEAF], "a lie that meets the others");
    cluster.hosts[0].kill();
    assert_narrow(&cluster.hosts[LEAF], "a failover");
}

#[test]
#[ignore = "needs root, iproute2 and chrony"]
fn a_real_chronyd_is_refused_unless_it_follows_an_outside_server() {
    let (mut cluster, _server) = with_server("smoothtime 400 0.001");
    cluster.configure("utc.references = ['h0']");
    cluster.hosts[..4].iter_mut().for_each(|it| it.start());
    let (own, leaf) = (
        |it| Chronyd::start(cluster.hosts[0].command("unshare"), it),
        &cluster.hosts[LEAF],
    );
    for (settings, words) in [
        ("port 0", "is not synchronized"),
        ("port 0\nlocal", "`local` mode"),
    ] {
        let _chronyd = own(settings);
        leaf.await_no_utc(words);
    }
    let _inside = Chronyd::start(leaf.command("unshare"), "local stratum 1\nallow");
    let looped = client(&cluster, [0, LEAF], "");
    leaf.await_no_utc("may be a loop");
    drop(looped);
    let _smoothing = client(&cluster, [0, 4], "\nsmoothtime 400 0.001");
    leaf.watch_utc(SECOND);
}

#[test]
#[ignore = "needs root, iproute2 and chrony"]
fn one_chrony_conf_keeps_references_on_ntp_and_takes_a_follower_back_to_it() {
    let (mut cluster, _server) = with_server("");
    let mut chronyds = Vec::new();
    for place in 0..4 {
        let socket = cluster.hosts[place]
            .directory
            .join("samples")
            .display()
            .to_string();
        cluster.hosts[place]
            .flag(format!("--chrony-sock={socket}"))
            .start();
        let refclock = format!("\nrefclock SOCK {socket} refid UNIS poll 0 prefer trust");
        chronyds.push(client(&cluster, [place, 4], &refclock));
    }
    let follows = |place: usize| chronyds[place].ask("sources").contains("#,*,UNIS,");
    eventually("the leaf to follow", || follows(LEAF).then_some(()));
    cluster.hosts[LEAF].watch_utc(SECOND);
    assert!(!(0..3).any(follows));
    cluster.hosts[LEAF].kill();
    eventually("NTP again", || chronyds[LEAF].ask("sources").find("^,*,"));
}
