//! The manifests. No cluster is at hand, so their commands run as a kubelet would run them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish, succeed};
use unisono_testkit::network::Network;
use unisono_testkit::{checkout, eventually, program};

fn manifest(name: &str) -> PathBuf {
    checkout().join("packaging/kubernetes").join(name)
}

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn the_manifests_fit_the_schema() {
    let validate = |files: &[PathBuf]| {
        finish(
            Command::new("kubernetes-validate")
                .arg("--strict")
                .args(files),
        )
    };
    let verdict = validate(&["daemonset.yaml", "reader.yaml"].map(manifest)).succeeded();
    assert_eq!(verdict.stdout.matches("passed").count(), 2, "{verdict:#?}");

    let scratch = tempfile::tempdir().unwrap();
    let misspelled = scratch.path().join("misspelled.yaml");
    let text = fs::read_to_string(manifest("daemonset.yaml")).unwrap();
    fs::write(&misspelled, text.replace("hostNetwork", "hostNetwerk")).unwrap();
    let verdict = validate(&[misspelled]);
    assert!(verdict.code != Some(0) && verdict.stdout.contains("hostNetwerk"));
}

#[test]
#[ignore = "needs root and scripts/install-python-tools"]
fn the_pods_commands_share_the_time_between_users() {
    let cluster = Cluster::new(Network::Loopback, 1);
    let node = Node(tempfile::tempdir().unwrap());
    let pod = &load("daemonset.yaml")["spec"]["template"]["spec"];
    let (init, container) = (&pod["initContainers"][0], &pod["containers"][0]);
    node.lay_out(pod, &[cluster.config(), cluster.key()]);
    let probe = |name: &str| {
        let words = &container[name]["exec"]["command"];
        finish(&mut node.command(pod, container, words)).code == Some(0)
    };

    // The init container must also work when the directories belong to the daemon's user already.
    for _ in 0..2 {
        succeed(&mut node.command(pod, init, &init["command"]));
    }
    assert!(!probe("livenessProbe") && !probe("readinessProbe"));
    let daemon = node.command(pod, container, &container["command"]).spawn();
    let mut daemon = Process(daemon.unwrap());
    eventually("readiness", || probe("readinessProbe").then_some(()));
    assert!(probe("livenessProbe"));

    let pod = &load("reader.yaml")["spec"];
    let reader = &pod["containers"][0];
    let now = finish(&mut node.command(pod, reader, &reader["command"])).succeeded();
    let clock = unisono_client::Clock::open(node.0.path().join("run/unisono")).unwrap();
    assert_eq!(now.json()["timeline"], clock.now().unwrap().timeline);
    kill_process(Pid::from_child(&daemon.0), Signal::TERM).unwrap();
    assert_eq!(daemon.wait(), Some(0));
}

fn load(name: &str) -> Value {
    let script = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
    let mut python = Command::new(checkout().join("target/tools/python/bin/python"));
    serde_json::from_str(&succeed(python.args(["-c", script]).arg(manifest(name)))).unwrap()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A directory that stands for a node's root. The secret is in `secret`, and the image's program in `bin`.
struct Node(tempfile::TempDir);

impl Node {
    fn lay_out(&self, pod: &Value, secrets: &[PathBuf]) {
        for volume in each(&pod["volumes"]) {
            let directory = self.source_of(volume);
            fs::create_dir_all(&directory).unwrap();
            let Some(mode) = volume["secret"]["defaultMode"].as_u64() else {
                continue;
            };
            let group = pod["securityContext"]["fsGroup"].as_u64().unwrap();
            for secret in secrets {
                let copy = directory.join(secret.file_name().unwrap());
                fs::copy(secret, &copy).unwrap();
                fs::set_permissions(&copy, Permissions::from_mode(mode as u32)).unwrap();
                chown(copy, None, Some(group as u32)).unwrap();
            }
        }
        fs::create_dir(self.0.path().join("bin")).unwrap();
        fs::copy(program(), self.0.path().join("bin/unisono")).unwrap();
    }

    fn source_of(&self, volume: &Value) -> PathBuf {
        let path = volume["hostPath"]["path"].as_str().unwrap_or("secret");
        self.0.path().join(path.trim_start_matches('/'))
    }

    /// Runs `words` with a container's mounts, user and capabilities, in a mount namespace of its own.
    fn command(&self, pod: &Value, container: &Value, words: &Value) -> Command {
        let mut script = String::from(
            "for hidden in /run /var/lib /etc; do mount -n -t tmpfs -o mode=755 tmpfs $hidden; done
            mount -n --bind bin /usr/local/bin\n",
        );
        for mount in each(&container["volumeMounts"]) {
            let volume = each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let (source, target) = (self.source_of(volume.unwrap()), text(&mount["mountPath"]));
            let access = if mount["readOnly"] == true {
                "ro"
            } else {
                "rw"
            };
            let source = source.display();
            script += &format!("mkdir {target}; mount -n -o bind,{access} '{source}' {target}\n");
        }
        let context = &container["securityContext"];
        let id = |key| context.get(key).unwrap_or(&pod["securityContext"][key]);
        let added = each(&context["capabilities"]["add"]).map(|name| format!(",+{}", text(name)));
        script += &format!(
            "cd /; exec setpriv --reuid={} --regid={} --clear-groups --no-new-privs --pdeathsig=KILL --bounding-set=-all{} \"$@\"",
            id("runAsUser"),
            id("runAsGroup"),
            String::from_iter(added).to_lowercase(),
        );
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "sh", "-ec", &script, "sh"])
            .args(each(words).map(|word| text(word).replace("$(NODE_NAME)", "h0")))
            .current_dir(&self.0)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }
}
