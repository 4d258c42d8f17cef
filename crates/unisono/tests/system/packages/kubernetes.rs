//! The manifests, with their commands run as a kubelet would run them. scripts/check-kubernetes uses real kubelets.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use unisono_testkit::cluster::Cluster;
use unisono_testkit::command::{Process, finish, succeed};
use unisono_testkit::network::{Network, in_namespace};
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
    for file in ["daemonset.yaml", "job.yaml", "reader.yaml"].map(manifest) {
        // The tool skips a resource whose schema it lacks, and still succeeds.
        let text = fs::read_to_string(&file).unwrap();
        let resources = text.matches("\nkind: ").count();
        let verdict = validate(&[file]).succeeded();
        let passed = verdict.stdout.matches("passed").count();
        assert_eq!(passed, resources, "{verdict:#?}");
    }

    let scratch = tempfile::tempdir().unwrap();
    let misspelled = scratch.path().join("misspelled.yaml");
    let text = fs::read_to_string(manifest("daemonset.yaml")).unwrap();
    fs::write(&misspelled, text.replace("hostNetwork", "hostNetwerk")).unwrap();
    let verdict = validate(&[misspelled]);
    assert!(verdict.code != Some(0) && verdict.stdout.contains("hostNetwerk"));
}

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn a_dead_node_loses_its_pod_and_gets_no_other() {
    let pod = &load("daemonset.yaml", "DaemonSet")["spec"]["template"]["spec"];
    let toleration = |key: &str, effect: &str| {
        let fits = |field: &Value, taint: &str| field.is_null() || field == taint;
        each(&pod["tolerations"]).find(|it| fits(&it["key"], key) && fits(&it["effect"], effect))
    };
    for key in [
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/not-ready",
    ] {
        assert_eq!(toleration(key, "NoSchedule"), None);
        let eviction = toleration(key, "NoExecute").unwrap();
        assert!(eviction["tolerationSeconds"].is_u64() && eviction["operator"] == "Equal");
    }
    assert_eq!(pod["terminationGracePeriodSeconds"], 0);
}

#[test]
#[ignore = "needs scripts/install-python-tools"]
fn a_quota_covers_the_daemons_priority() {
    let [daemons, quota] = ["DaemonSet", "ResourceQuota"].map(|kind| load("daemonset.yaml", kind));
    let priority = text(&daemons["spec"]["template"]["spec"]["priorityClassName"]);
    let scope = &quota["spec"]["scopeSelector"]["matchExpressions"][0];
    assert!(each(&scope["values"]).any(|it| it == priority));
    assert_eq!(
        quota["metadata"]["namespace"],
        daemons["metadata"]["namespace"]
    );
}

#[test]
#[ignore = "needs root and scripts/install-python-tools"]
fn an_unlisted_node_joins_and_shares_the_time_between_users() {
    let cluster = Cluster::new(Network::Testnet, 2).opened(1);
    let pod = &load("daemonset.yaml", "DaemonSet")["spec"]["template"]["spec"];
    let (init, container) = (&pod["initContainers"][0], &pod["containers"][0]);
    let [founder, joiner] = [0, 1].map(|place| Node::new(&cluster, place, pod));
    let probe = |node: &Node, name: &str| {
        let words = each(&container[name]["exec"]["command"]);
        finish(&mut node.command(pod, container, words)).code == Some(0)
    };
    let start = |node: &Node| {
        succeed(&mut node.container(pod, init));
        let daemon = Process(node.container(pod, container).spawn().unwrap());
        eventually("liveness", || probe(node, "livenessProbe").then_some(()));
        daemon
    };

    assert!(!probe(&joiner, "livenessProbe"));
    let mut daemon = start(&joiner);
    assert!(!probe(&joiner, "readinessProbe"));
    let founder_daemon = start(&founder);
    eventually("readiness", || {
        probe(&joiner, "readinessProbe").then_some(())
    });

    let reader = &load("reader.yaml", "Pod")["spec"];
    let read =
        |node: &Node| finish(&mut node.container(reader, &reader["containers"][0])).succeeded();
    let timeline = read(&founder).json()["timeline"].as_u64().unwrap();
    assert_eq!(read(&joiner).json()["timeline"], timeline);

    // A pod has no grace period, and the next one finds directories that belong to its user already.
    kill_process(Pid::from_child(&daemon.0), Signal::KILL).unwrap();
    daemon.wait();
    assert_eq!(read(&joiner).json()["timeline"], timeline);
    let mut daemon = start(&joiner);
    eventually("fresh time", || {
        probe(&joiner, "startupProbe").then_some(())
    });
    assert_eq!(read(&joiner).json()["timeline"], timeline);

    // A daemon that only inherits its time must not let a rollout go on.
    drop(founder_daemon);
    kill_process(Pid::from_child(&daemon.0), Signal::TERM).unwrap();
    assert_eq!(daemon.wait(), Some(0));
    let _daemon = start(&joiner);
    let delay = container["startupProbe"]["initialDelaySeconds"].as_u64();
    std::thread::sleep(Duration::from_secs(delay.unwrap()));
    assert!(probe(&joiner, "readinessProbe") && !probe(&joiner, "startupProbe"));
}

#[test]
#[ignore = "needs root and scripts/install-python-tools"]
fn the_jobs_pods_get_one_clock() {
    let job = load("job.yaml", "Job");
    let pod = &job["spec"]["template"]["spec"];
    let count = job["spec"]["completions"].as_u64().unwrap() as usize;
    assert_eq!(job["spec"]["parallelism"], count);
    let cluster = Cluster::new(Network::Testnet, count);
    let service = load("job.yaml", "Service");
    assert_eq!(pod["subdomain"], service["metadata"]["name"]);
    let first = format!(
        "{}-0.{}",
        text(&job["metadata"]["name"]),
        text(&pod["subdomain"])
    );
    let key = fs::read_to_string(cluster.key()).unwrap();

    let run = |place: usize| {
        let node = Node::new(&cluster, place, pod);
        fs::write(node.path("hosts"), format!("10.77.0.1 {first}\n")).unwrap();
        succeed(&mut node.container(pod, &pod["initContainers"][0]));
        let mut task = node.container(pod, &pod["containers"][0]);
        task.env("JOB_COMPLETION_INDEX", place.to_string())
            .env("UNISONO_KEY", key.trim());
        let timeline = finish(&mut task).succeeded().json()["timeline"]
            .as_u64()
            .unwrap();
        let run = fs::read_dir(node.path("clocks"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        assert!(
            run.path()
                .join(format!("h{place}/ranks/{place}.json"))
                .exists()
        );
        timeline
    };
    let timelines = std::thread::scope(|scope| {
        let tasks = Vec::from_iter((0..count).map(|place| scope.spawn(move || run(place))));
        Vec::from_iter(tasks.into_iter().map(|task| task.join().unwrap()))
    });
    assert_eq!(timelines, vec![timelines[0]; count]);
}

fn load(name: &str, kind: &str) -> Value {
    let script =
        "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1])))))";
    let mut python = Command::new(checkout().join("target/tools/python/bin/python"));
    let objects =
        serde_json::from_str(&succeed(python.args(["-c", script]).arg(manifest(name)))).unwrap();
    each(&objects)
        .find(|it| it["kind"] == kind)
        .unwrap()
        .clone()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A host of the test network, with a directory for its volumes. The image's program is in `bin`.
struct Node {
    name: String,
    namespace: String,
    directory: tempfile::TempDir,
}

impl Node {
    fn new(cluster: &Cluster, place: usize, pod: &Value) -> Self {
        let node = Self {
            name: format!("h{place}"),
            namespace: cluster.testnet().namespace(place),
            directory: tempfile::tempdir().unwrap(),
        };
        let give_to_group = |path: &Path, mode: u64| {
            let group = pod["securityContext"]["fsGroup"].as_u64().unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode as u32)).unwrap();
            chown(path, None, Some(group as u32)).unwrap();
        };
        for volume in each(&pod["volumes"]) {
            let directory = node.source_of(volume);
            fs::create_dir_all(&directory).unwrap();
            if let Some(mode) = volume["secret"]["defaultMode"].as_u64() {
                for secret in [cluster.config(), cluster.key()] {
                    let copy = directory.join(secret.file_name().unwrap());
                    fs::copy(secret, &copy).unwrap();
                    give_to_group(&copy, mode);
                }
            } else if volume["hostPath"].is_null() {
                give_to_group(&directory, 0o775);
            }
        }
        fs::create_dir(node.path("bin")).unwrap();
        fs::copy(program(), node.path("bin/unisono")).unwrap();
        fs::write(node.path("hosts"), "").unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name.trim_start_matches('/'))
    }

    fn source_of(&self, volume: &Value) -> PathBuf {
        self.path(
            volume["hostPath"]["path"]
                .as_str()
                .unwrap_or(text(&volume["name"])),
        )
    }

    fn container(&self, pod: &Value, container: &Value) -> Command {
        self.command(
            pod,
            container,
            each(&container["command"]).chain(each(&container["args"])),
        )
    }

    /// Runs `words` with a container's mounts, user, capabilities and plain variables, in a root of its own.
    fn command<'a>(
        &self,
        pod: &Value,
        container: &Value,
        words: impl Iterator<Item = &'a Value>,
    ) -> Command {
        let mut script = format!(
            "hostname {}; mkdir -p root; mount -n -t tmpfs -o mode=755 tmpfs root
            for shared in bin dev lib lib64 proc sys usr; do
                [ ! -e /$shared ] || {{ mkdir root/$shared; mount -n --rbind /$shared root/$shared; }}
            done
            mount -n -t tmpfs tmpfs root/dev/shm; mount -n --bind bin root/usr/local/bin
            mkdir root/etc; cp hosts root/etc; echo 'hosts: files' >root/etc/nsswitch.conf\n",
            self.name,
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
            script += &format!(
                "mkdir -p root{target}; mount -n -o bind,{access} '{source}' root{target}\n"
            );
        }
        let context = &container["securityContext"];
        let id = |key| context.get(key).unwrap_or(&pod["securityContext"][key]);
        let added = each(&context["capabilities"]["add"]).map(|name| format!(",+{}", text(name)));
        script += &format!(
            "exec chroot root setpriv --reuid={} --regid={} --clear-groups --no-new-privs --pdeathsig=KILL --bounding-set=-all{} \"$@\"",
            id("runAsUser"),
            id("runAsGroup"),
            String::from_iter(added).to_lowercase(),
        );
        let variables = each(&container["env"])
            .filter_map(|it| Some((text(&it["name"]), it["value"].as_str()?)));
        let mut command = in_namespace(&self.namespace, "unshare");
        command
            .args(["--mount", "--uts", "sh", "-ec", &script, "sh"])
            .args(words.map(|word| text(word).replace("$(NODE_NAME)", &self.name)))
            .current_dir(&self.directory)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
            .envs(variables);
        command
    }
}
