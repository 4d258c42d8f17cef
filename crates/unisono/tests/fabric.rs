//! `unisono fabric`: alone, and on a simulated fabric under a real OpenSM, with saquery as judge.

use std::process::{Command, Output};

use serde_json::{Value, json};
use unisono_testkit::{program, rig};

fn fabric(args: &str) -> Output {
    Command::new(program())
        .arg("fabric")
        .args(args.split(' '))
        .output()
        .unwrap()
}

/// Runs `script` on `node`, where `fabric` is the command under test. A run of it that takes
/// 15 s, well past its own limits, ends with status 124.
fn on_fabric(node: &str, opensm_options: &[&str], script: &str) -> Output {
    let prelude = r#"set -e; fabric() { timeout 15 "$UNISONO" fabric "$@"; }"#;
    Command::new(rig("ibsim-run"))
        .args(["-n", node])
        .args(opensm_options.iter().flat_map(|option| ["-o", option]))
        .args(["bash", "-c", &format!("{prelude}\n{script}")])
        .env("UNISONO", program())
        .output()
        .unwrap()
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn object(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn assert_has(found: &Value, wanted: Value) {
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(found.get(key), Some(value), "{key} in {found}");
    }
}

#[track_caller]
fn assert_fails(output: Output, status: i32, words: &str) {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(words),
        "{output:?}"
    );
}

/// A field of saquery's dump, whose lines read `name......value`.
fn saquery_field(dump: &str, name: &str) -> u64 {
    let value = dump
        .lines()
        .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(".."));
    let value = value
        .unwrap_or_else(|| panic!("no {name} in {dump}"))
        .trim_start_matches('.');
    let (digits, radix) = value
        .strip_prefix("0x")
        .map_or((value, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).unwrap()
}

/// The name and LID of each host of the topology.
fn hosts() -> Vec<(String, u16)> {
    let topology = std::fs::read_to_string(rig("mixed.topo")).unwrap();
    let host = |text: &str| {
        let name = text.split('"').nth(1)?;
        let lid = text
            .split("# lid ")
            .nth(1)?
            .split(' ')
            .next()?
            .parse()
            .ok()?;
        Some((name.to_owned(), lid))
    };
    topology
        .split("\nHca ")
        .skip(1)
        .map(|text| host(text).unwrap())
        .collect()
}

#[test]
fn rate_explains_codes_bytes_and_links() {
    let rate = |args: &str| object(&stdout(fabric(&format!("rate {args} --json"))));
    assert_has(
        &rate("7"),
        json!({"rate_enum": 7, "nominal_gbps": 40.0, "data_gbps": 32.0}),
    );
    assert_eq!(rate("0x87"), rate("7"));
    assert_has(
        &rate("1xndr"),
        json!({"rate_enum": 16, "signaling_gbps": 106.25}),
    );
    assert_has(&rate("4xFDR10"), json!({"rate_enum": 7, "data_gbps": 40.0}));
    assert_has(
        &rate("40"),
        json!({"rate_enum": 40, "data_gbps": null, "links": []}),
    );
    assert_has(&rate("1xSDR --local 4xSDR"), json!({"ipd": 3}));
    assert_has(
        &rate("20 --max-rate-enum 22 --use-original-extended-sa-rates-only"),
        json!({"rate_enum": 20, "limited_rate_enum": 8}),
    );
    assert!(stdout(fabric("rate 21")).contains("8x HDR, 4x NDR, 2x XDR"));
}

#[test]
fn rate_lists_every_code_by_speed() {
    let all = object(&stdout(fabric("rate --json")));
    let rates = all["rates"].as_array().unwrap();
    assert_eq!(rates.len(), 24);
    assert!(rates.is_sorted_by_key(|rate| rate["data_gbps"].as_f64().unwrap()));
    assert_eq!(stdout(fabric("rate")).lines().count(), 25);
}

#[test]
fn resp_time_converts_both_ways() {
    let convert = |value: &str| object(&stdout(fabric(&format!("resp-time {value} --json"))));
    assert_has(
        &convert("0"),
        json!({"resp_time_value": 0, "resp_time_ns": 4096}),
    );
    assert_has(
        &convert("0x1f"),
        json!({"resp_time_ns": 8_796_093_022_208_u64}),
    );
    assert_has(
        &convert("200ms"),
        json!({"resp_time_value": 16, "saturated": false}),
    );
    assert_has(
        &convert("5us"),
        json!({"resp_time_value": 1, "opensm_resp_time_value": 8}),
    );
    assert_has(
        &convert("3h"),
        json!({"resp_time_value": 31, "saturated": true}),
    );
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_remedy() {
    for (args, words) in [
        ("path", "--dlid"),
        ("path --dlid 0", "from 1 to 49151"),
        ("path --dlid 0xc000", "from 1 to 49151"),
        ("path --dlid 4 --max-rate-enum 1", "from 2 to 25"),
        ("path --dlid 4 --max-rate-enum 300", "from 2 to 25"),
        ("path --dlid 4 --pkey 0x8000", "partition key"),
        ("sa --port 0", "--port"),
    ] {
        assert_fails(
            fabric(&format!("{args} --umad-library /nonexistent/umad.so")),
            2,
            words,
        );
    }
    assert_fails(fabric("rate 100"), 2, "such as 4xNDR");
    assert_fails(fabric("rate 12xXDR"), 2, "has no rate code");
    assert_fails(fabric("resp-time 32"), 2, "from 0 to 31");
}

#[test]
fn a_missing_library_exits_with_1() {
    for command in ["sa", "path --dlid 4"] {
        let output = fabric(&format!(
            "{command} --json --umad-library /nonexistent/umad.so"
        ));
        assert_fails(output, 1, "cannot load libibumad");
    }
}

#[test]
#[ignore = "needs ibsim-utils, opensm and infiniband-diags"]
fn path_agrees_with_saquery_between_all_hosts() {
    let hosts = hosts();
    assert_eq!(hosts.len(), 20);
    let lids = hosts
        .iter()
        .map(|(_, lid)| lid.to_string())
        .collect::<Vec<_>>()
        .join(" ");
    for (node, slid) in &hosts {
        let script = format!(
            "for lid in {lids}; do
                 fabric path --dlid $lid --json; saquery -p --src-to-dst {slid}:$lid; echo @
             done"
        );
        let text = stdout(on_fabric(node, &[], &script));
        let answers: Vec<_> = text.split_terminator("@\n").collect();
        assert_eq!(answers.len(), hosts.len());
        for answer in answers {
            let (ours, dump) = answer.split_once('\n').unwrap();
            let theirs = |name| saquery_field(dump, name);
            let wanted = json!({
                "slid": theirs("slid"),
                "dlid": theirs("dlid"),
                "rate_enum": theirs("rate") & 0x3f,
                "mtu": 128 << (theirs("mtu") & 0x3f),
                "sl": theirs("sl"),
                "pkey": theirs("pkey"),
                "packet_lifetime_ns": 4096_u64 << (theirs("pkt_life") & 0x3f),
            });
            assert_has(&object(ours), wanted);
        }
    }
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn path_gives_the_delay_that_the_topology_and_the_limits_call_for() {
    for (node, args, rate_enum, data_gbps, ipd) in [
        ("hdr4", "--dlid 11", 17, 200.0, 0),
        ("hdr4", "--dlid 0x28", 7, 32.0, 6),
        ("hdr4", "--dlid 25", 2, 2.0, 99),
        ("hdr2", "--dlid 14", 20, 50.0, 1),
        ("sdr4", "--dlid 25", 2, 2.0, 3),
        ("sdr1", "--dlid 12", 2, 2.0, 0),
        ("hdr4", "--dlid 11 --max-rate-enum 16", 16, 100.0, 1),
        ("hdr4", "--dlid 14 --max-rate-enum 18", 8, 48.0, 4),
        (
            "hdr12a",
            "--dlid 27 --use-original-extended-sa-rates-only",
            18,
            300.0,
            1,
        ),
    ] {
        let found = object(&stdout(on_fabric(
            node,
            &[],
            &format!("fabric path --json {args}"),
        )));
        assert_has(
            &found,
            json!({"rate_enum": rate_enum, "data_gbps": data_gbps, "ipd": ipd}),
        );
    }
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn the_packet_lifetime_follows_the_subnet_timeout() {
    for (lifetime, ns, rc_timeout) in [(0, 4096, 14), (20, 1 << 32, 21), (31, 1_u64 << 43, 31)] {
        let option = format!("subnet_timeout {lifetime}");
        let found = object(&stdout(on_fabric(
            "hdr4",
            &[&option],
            "fabric path --dlid 40 --json",
        )));
        assert_has(
            &found,
            json!({"packet_lifetime_ns": ns, "rc_timeout_value": rc_timeout}),
        );
    }
}

#[test]
#[ignore = "needs ibsim-utils, opensm and infiniband-diags"]
fn sa_agrees_with_saquery_for_a_range_of_timeouts() {
    for ms in [1, 2, 3, 100, 134, 135, 200, 268, 269, 1000, 5000, 9_000_000] {
        let option = format!("transaction_timeout {ms}");
        let text = stdout(on_fabric(
            "hdr4",
            &[&option],
            "fabric sa --json; saquery -c",
        ));
        let (ours, dump) = text.split_once('\n').unwrap();
        let value = saquery_field(dump, "Response time value");
        let wanted =
            json!({"resp_time_value": value, "resp_time_ns": 4096_u64 << value, "sm_lid": 11});
        assert_has(&object(ours), wanted);
        let predicted = object(&stdout(fabric(&format!("resp-time {ms}ms --json"))));
        assert_has(&predicted, json!({"opensm_resp_time_value": value}));
    }
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn a_frozen_administrator_is_a_timeout() {
    for command in ["sa", "path --dlid 40"] {
        let script = format!("kill -STOP $OPENSM_PID; fabric {command} --json");
        assert_fails(
            on_fabric("hdr4", &[], &script),
            1,
            "at LID 11 did not answer",
        );
    }
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn an_unknown_lid_partition_device_or_port_is_named() {
    let run = |args: &str| on_fabric("hdr4", &[], &format!("fabric path {args}"));
    assert_fails(run("--dlid 999"), 1, "no path to LID 999");
    assert_fails(run("--dlid 40 --pkey 0x8001"), 1, "shares a partition");
    assert_fails(
        run("--dlid 40 --device absent0"),
        1,
        "a device named \"absent0\"",
    );
    assert_fails(
        run("--dlid 40 --device ibsim0 --port 2"),
        1,
        "no InfiniBand port 2",
    );
    let text = stdout(run("--dlid 40 --device ibsim0 --port 1 --pkey 0xffff"));
    assert!(text.contains("40 Gb/s (code 7)"), "{text}");
}

#[test]
#[ignore = "needs ibsim-utils and opensm"]
fn an_unplugged_node_is_an_error_at_either_end() {
    // The path stays until the simulator has acted and OpenSM has swept.
    let script = r#"
        fabric path --dlid 40 >/dev/null
        echo 'Unlink "far"' >"$IBSIM_CONSOLE"
        for _ in $(seq 100); do fabric path --dlid 40 &>/dev/null || break; sleep 0.1; done
        fabric path --dlid 40"#;
    assert_fails(on_fabric("hdr4", &[], script), 1, "no path to LID 40");
    assert_fails(
        on_fabric("far", &[], script),
        1,
        "ibsim0 port 1 is not active",
    );
}

#[test]
#[ignore = "needs libibumad3 and the packages of rigs/softroce-run"]
fn roce_has_no_administrator() {
    let mut guest = Command::new(rig("softroce-run"));
    let output = guest
        .args(["--", program(), "fabric", "sa"])
        .output()
        .unwrap();
    assert_fails(
        output,
        1,
        "runs Ethernet, which has no subnet administrator",
    );
}
