//! The client and the path service: without a library, on a stand-in for it, and on a simulated
//! fabric under a real OpenSM.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use unisono_rdma::sa::{Client, Error, Options, PathService};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Nobody looks this LID up, so it has an error only while every destination has.
const UNUSED_LID: u16 = 9999;

fn why_unavailable(service: &PathService) -> Error {
    eventually("a failure", || service.error(UNUSED_LID))
}

fn on_first_port(library: impl Into<PathBuf>) -> Options {
    Options {
        library: library.into(),
        device: None,
        port: None,
        pkey: None,
    }
}

/// Options for a fresh copy of umad_double.c, which behaves as `device` says.
fn double(device: &str) -> Options {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut options = on_first_port(directory.join(format!("umad-{device}.so")));
    options.device = Some(device.into());
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-o"])
        .arg(&options.library)
        .arg(format!("{CRATE}/tests/umad_double.c"))
        .status();
    assert!(built.unwrap().success());
    options
}

#[test]
fn a_missing_library_is_a_status_and_no_failure_to_start() {
    let service = PathService::start(on_first_port("/nonexistent/libibumad.so")).unwrap();
    assert!(matches!(why_unavailable(&service), Error::NoLibrary(_)));
    assert_eq!(service.lookup(40), None);
    assert!(matches!(service.error(40), Some(Error::NoLibrary(_))));
    assert!(
        why_unavailable(&service)
            .to_string()
            .contains("cannot load libibumad: /nonexistent/libibumad.so")
    );
}

#[test]
#[ignore = "needs libibumad-dev"]
fn the_status_says_why_there_is_no_answer() {
    for (device, words) in [
        (
            "roce",
            "roce port 1 runs Ethernet, which has no subnet administrator",
        ),
        ("down", "down port 1 is not active"),
        ("denied", "no permission"),
        ("silent", "at LID 11 did not answer"),
        ("refusing", "0x0700 (denied)"),
    ] {
        let service = PathService::start(double(device)).unwrap();
        let message = why_unavailable(&service).to_string();
        assert!(message.contains(words), "{device}: {message}");
        assert_eq!(service.lookup(40), None);
    }
}

#[test]
#[ignore = "needs libibumad-dev"]
fn the_service_reopens_an_adapter_that_was_reset() {
    let service = PathService::start(double("reset")).unwrap();
    assert!(matches!(
        why_unavailable(&service),
        Error::Device {
            errno: libc::ENODEV,
            ..
        }
    ));
    assert_eq!(
        eventually("the path", || service.lookup(40)).rate.code(),
        18
    );
}

#[test]
#[ignore = "needs libibumad-dev"]
fn the_client_follows_the_subnet_manager() {
    let mut client = Client::open(&double("moving")).unwrap();
    let first = client.port().administrator_lid;
    assert_eq!(client.response_time().unwrap().exponent(), 17);
    assert_eq!(client.path(40).unwrap().mtu, 2048);
    assert_eq!(client.port().administrator_lid, first + 2);
}

#[test]
#[ignore = "needs libibumad-dev"]
fn the_local_rate_is_not_lowered_by_the_subnet_managers_limit() {
    let mut client = Client::open(&double("limited")).unwrap();
    assert_eq!(client.path(12).unwrap().rate.code(), 18);
    assert_eq!(client.local_rate().unwrap().code(), 21);
    assert_eq!(client.path(0xc000), Err(Error::InvalidLid(0xc000)));
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn the_service_rides_out_faults_of_the_fabric() {
    // The simulator is a preload, so the test starts itself again inside the rig.
    let Ok(opensm) = env::var("OPENSM_PID") else {
        let output = Command::new(format!("{CRATE}/../../rigs/ibsim-run"))
            .args(["-n", "hdr4", "-t", "120"])
            .arg(env::current_exe().unwrap())
            .args([
                "--ignored",
                "--exact",
                "the_service_rides_out_faults_of_the_fabric",
            ])
            .output()
            .unwrap();
        let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
        assert!(output.status.success() && passed, "{output:?}");
        return;
    };
    let signal = |name: &str| {
        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -{name} {opensm}")])
            .env_remove("LD_PRELOAD");
        assert!(kill.status().unwrap().success());
    };
    let console = |line: &str| fs::write(env::var("IBSIM_CONSOLE").unwrap(), line).unwrap();

    let service = PathService::start(on_first_port(Options::DEFAULT_LIBRARY)).unwrap();
    assert_eq!(service.lookup(40), None);
    let far = eventually("the path", || service.lookup(40));
    assert_eq!(
        (far.rate.code(), far.mtu, far.pkey, far.rc_timeout()),
        (7, 2048, 0xffff, 19)
    );
    assert_eq!(service.error(UNUSED_LID), None);

    // A frozen administrator leaves lookups answered from the cache, and they wait for nothing.
    signal("STOP");
    eventually("every thread of OpenSM to stop", || {
        let mut threads = fs::read_dir(format!("/proc/{opensm}/task")).unwrap();
        let stat = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).unwrap();
        (threads.all(|thread| stat(thread.unwrap()).contains(") T "))).then_some(())
    });
    let mut lookups_while_asking = 0;
    eventually("a timeout", || {
        assert_eq!((service.lookup(15), service.lookup(40)), (None, Some(far)));
        lookups_while_asking += 1;
        service.error(15)
    });
    assert!(lookups_while_asking > 10);
    assert!(matches!(
        why_unavailable(&service),
        Error::Timeout { lid: 11, .. }
    ));
    signal("CONT");
    assert_eq!(
        eventually("recovery", || service.lookup(15)).rate.code(),
        16
    );

    console("Unlink \"far\"\n");
    eventually("the loss of the path", || {
        service.invalidate();
        let lost = || service.error(40) == Some(Error::NoPath(40));
        eventually("an answer", || {
            (service.lookup(40).is_some() || lost()).then_some(())
        });
        lost().then_some(())
    });
    console("ReLink \"far\"\n");
    assert_eq!(eventually("its return", || service.lookup(40)), far);
}
