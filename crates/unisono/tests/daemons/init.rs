//! `unisono init`, as `unisono check` reads its work back.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use unisono_api::config::{Config, host_name};
use unisono_testkit::command::unisono;
use unisono_testkit::input;

/// The name, address, port and parent of each host.
fn checked(directory: &Path, config: &str) -> Vec<String> {
    let table = unisono(directory, &["check", "--config", config]).succeeded();
    let row = |line: &str| Vec::from_iter(line.split_whitespace().take(4)).join(" ");
    table.stdout.lines().skip(1).map(row).collect()
}

fn initialized(args: &[&str], hostfile: &str) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("hosts"), hostfile).unwrap();
    unisono(directory.path(), &[&["init"], args].concat()).succeeded();
    checked(directory.path(), "cluster.toml")
}

#[test]
fn every_form_of_host() {
    let forms = ["z", "a=fd00::1", "b=[fd00::2]:9000", "gpu[009-010]"];
    let expected = [
        "z z 7477 -",
        "a fd00::1 7477 z",
        "b fd00::2 9000 z",
        "gpu009 gpu009 7477 z",
        "gpu010 gpu010 7477 z",
    ];
    assert_eq!(initialized(&forms, ""), expected);
    let file =
        "# hosts\r\na = fd00::1\r\na=fd00::1\r\n\r\nb=[fd00::2]:9000 slots=8\r\ngpu[009-010] # two";
    assert_eq!(initialized(&["--hostfile", "hosts", "z"], file), expected);
    assert_eq!(initialized(&["a=10.0.0.1"], ""), ["a 10.0.0.1 7477 -"]);
}

#[test]
fn every_launchers_host_file() {
    for (file, names) in [
        (
            "underscore",
            "gpu_01 shelf0_sled0 shelf0_sled1 shelf1_sled0 shelf1_sled1",
        ),
        ("mpich", "node1 node2"),
        ("gridengine", "node1 node2"),
        ("user-at", "node1 node2"),
        ("addresses", "10.77.0.1 10.77.0.2 10.77.0.3"),
    ] {
        let text = fs::read_to_string(input(&format!("hosts/{file}.hosts"))).unwrap();
        let first = names.split(' ').next().unwrap();
        let row = |name| {
            format!(
                "{name} {name} 7477 {}",
                if name == first { "-" } else { first }
            )
        };
        let expected = Vec::from_iter(names.split(' ').map(row));
        assert_eq!(initialized(&["--hostfile", "hosts"], &text), expected);
    }
}

#[test]
fn a_machine_finds_itself_by_an_address_that_stands_for_a_name() {
    let text = "version = 1\ncluster = 'c'\nkey_file = ''\nhosts = ['203.0.113.9', '127.0.0.1']";
    let config = Config::parse_without_key(text).unwrap();
    assert_eq!(config.find(&host_name()).unwrap().name, "127.0.0.1");
    assert!(config.find("mistyped").is_err());
}

#[test]
fn every_layout() {
    for (layout, count, parent) in [
        ("auto", 32, "n1"),
        ("auto", 34, "n2"),
        ("star", 128, "n1"),
        ("tree", 13, "n4"),
        ("mesh", 5, "n2"),
    ] {
        let hosts = initialized(&["--layout", layout, &format!("n[1-{count}]")], "");
        assert_eq!(hosts.len(), count);
        assert_eq!(hosts[count - 1], format!("n{count} n{count} 7477 {parent}"));
    }
}

#[test]
fn no_host_means_this_machine() {
    let name = rustix::system::uname().nodename().to_owned();
    let name = name.to_str().unwrap();
    assert_eq!(initialized(&[], ""), [format!("{name} {name} 7477 -")]);
}

#[test]
fn the_key_is_private_fresh_and_never_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let key = directory.join("etc/a.key");
    unisono(directory, &["init", "--out", "etc/a.toml", "a"]).succeeded();
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let secret = fs::read(&key).unwrap();

    unisono(directory, &["init", "--out", "etc/a.toml", "b"]).refused(&["--force"]);
    assert_eq!(checked(directory, "etc/a.toml"), ["a a 7477 -"]);
    unisono(directory, &["init", "--out", "etc/a.toml", "--force", "b"]).succeeded();
    assert_eq!(checked(directory, "etc/a.toml"), ["b b 7477 -"]);
    assert_eq!(fs::read(&key).unwrap(), secret);

    unisono(directory, &["init", "a"]).succeeded();
    assert_ne!(fs::read(directory.join("cluster.key")).unwrap(), secret);
}

#[test]
fn bad_hosts_leave_no_file() {
    let directory = tempfile::tempdir().unwrap();
    for (args, word) in [
        (&["init", "a", "A"][..], "twice"),
        (&["init", "a=10.0.0.1", "b=10.0.0.1"], "same address"),
        (&["init", "a=10.0.0.1:70000"], "65535"),
        (&["init", "a=10.0.0.1", "b", "c=fd00::3"], "one version"),
        (&["init", "g[5-1]"], "write 1-5"),
        (&["init", "r[1-2]g[1-3,09-07]"], "write 07-09"),
        (&["init", "gpu[1-"], "gpu[1-"),
        (&["init", "n[1-4000000000]"], "at most"),
        (&["init", "--hostfile", "absent"], "absent"),
    ] {
        unisono(directory.path(), args).refused(&[word]);
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn force_changes_only_what_is_given() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, path) = (directory.path(), directory.path().join("cluster.toml"));
    let before = "version = 1\ncluster = 'lab'\nkey_file = 'keys/lab'\n\
        # Ask first.\nhosts = ['a'] # all\nlayout.shape = 'tree'\n\n[network]\nport = 9000 # firewall\n";
    fs::write(&path, before).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let force = |args: &[&str]| unisono(directory, &[&["init", "--force"], args].concat());

    force(&["b", "c"]).succeeded();
    let after = before.replace("['a']", "[\n    \"b\",\n    \"c\",\n]");
    assert_eq!(fs::read_to_string(&path).unwrap(), after);
    force(&["--layout", "star"]).succeeded();
    let after = after.replace("'tree'", "\"star\"");
    assert_eq!(fs::read_to_string(&path).unwrap(), after);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(directory.read_dir().unwrap().count(), 1);

    for (more, cause) in [("[probes]\nrate = 0", "probes.rate"), ("[clock", "line 13")] {
        fs::write(&path, after.clone() + more).unwrap();
        force(&["d"]).refused(&["cluster.toml", "settings", cause]);
        assert_eq!(fs::read_to_string(&path).unwrap(), after.clone() + more);
    }
}

#[test]
fn a_fault_that_an_editor_hides_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for (content, cause) in [
        (
            "\r\nversion =\u{a0}1".as_bytes(),
            r"line 2, `version =\u{a0}1`",
        ),
        (b"\xff\xfev\0e\0", "save it as UTF-8"),
    ] {
        fs::write(directory.path().join("c.toml"), content).unwrap();
        unisono(directory.path(), &["check", "--config", "c.toml"]).refused(&["c.toml", cause]);
    }
}
