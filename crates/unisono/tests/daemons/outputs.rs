//! What commands may replace, and what they may show.

mod escapes;
mod files;
mod key;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use unisono_testkit::command::{Outcome, unisono};
use unisono_testkit::{program, stored};

const CAPTURE: &str = include_str!("../../../unisono-core/tests/captures/idle.csv");
const HISTORY_OF_B: &str = "history/b/history/b@01798259723094375883.history";

/// A trace that the history covers.
fn trace(rank: u32, host: &str) -> String {
    format!(
        r#"{{"distributedInfo": {{"rank": {rank}}}, "host_name": "{host}", "baseTimeNanoseconds": 1798259740000000000,
        "traceEvents": [{{"ph": "X", "name": "work", "pid": 7, "tid": 7, "ts": 500000.0, "dur": 50.0}}]}}"#
    )
}

/// A user's directory: `cluster.toml` and its key, `history`, `capture.csv` and two traces.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run("init a=127.0.0.1").succeeded();
        let history_of_a = "history/a/history/a@01798259722970129966.history";
        for file in [history_of_a, HISTORY_OF_B] {
            folder.write(file, fs::read(stored(file)).unwrap());
        }
        let capture = String::from_iter(CAPTURE.split_inclusive('\n').take(400));
        folder.write("capture.csv", capture);
        folder.write("rank0.json", trace(0, "a"));
        folder.write("rank1.json", trace(1, "b"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect(name)
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Only spaces separate the arguments.
    #[track_caller]
    fn run(&self, line: &str) -> Outcome {
        unisono(self.0.path(), &Vec::from_iter(line.split(' ')))
    }

    /// With a file as standard input, and pipes as the outputs.
    fn pipe(&self, name: &str, line: &str) -> Outcome {
        let mut command = Command::new(program());
        command.current_dir(&self.0).args(line.split(' '));
        let output = command.stdin(File::open(self.path(name)).unwrap()).output();
        output.unwrap().into()
    }
}
