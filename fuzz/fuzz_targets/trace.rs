//! Aligns any bytes as a trace, alone and merged, with a stored history.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use unisono_trace::align::{Alignment, Request};
use unisono_trace::progress::UNWATCHED;
use unisono_trace::traces::Subject;

const HISTORY: &str = "../crates/unisono/tests/inputs/0.1.0/history/b";

static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir_in("/dev/shm").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (input, mut request) = (DIRECTORY.path().join("trace"), Request::default());
    fs::write(&input, bytes).unwrap();
    request.inputs.hosts = vec![(Subject::File(input.clone()), "b".into())];
    request.inputs.histories = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join(HISTORY)];
    (request.inputs.traces, request.out) = (vec![input], DIRECTORY.path().join("out"));
    request.merge = bytes.len() % 2 == 1;
    let align = |request: &Request| Alignment::new(request, UNWATCHED)?.run(UNWATCHED);
    let Ok(summary) = align(&request) else {
        assert!(!request.out.exists());
        return;
    };
    let output = fs::read(&summary.outputs[0]).unwrap();
    if serde_json::from_slice::<Value>(bytes).is_ok() {
        // Nesting is limited in both, and an output may add two levels.
        let error = serde_json::from_slice::<Value>(&output).err();
        assert!(error.is_none_or(|it| it.to_string().contains("recursion limit")));
    }
    let out = std::mem::replace(&mut request.out, DIRECTORY.path().join("again"));
    (request.inputs.traces, request.inputs.hosts) = (summary.outputs, Vec::new());
    assert!(
        align(&request)
            .unwrap_err()
            .to_string()
            .contains("cluster time already")
    );
    fs::remove_dir_all(out).unwrap();
});
