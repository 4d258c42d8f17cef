//! Files of real recorders come back inside their bounds, and their own tools read the outputs.

use unisono_testkit::recorders::{Judged, Stage};

#[track_caller]
fn assert_inside(judged: Judged, count: usize, recorders_error_ns: i64) {
    let allowed_ns = judged.bound_ns + judged.doubt_ns + recorders_error_ns;
    assert!(
        judged.count == count && judged.error_ns <= allowed_ns,
        "{judged:?}"
    );
}

#[test]
#[ignore = "needs nsys, sqlite3 and Python's nvtx"]
fn nsys() {
    // It reads two clocks one after the other at the start, and may be preempted between.
    // Without its drift, the last marks would be 160 µs off.
    assert_inside(Stage::start().nsys(), 40, 50_000);
}

#[test]
#[ignore = "needs root and tcpdump"]
fn tcpdump() {
    assert_inside(Stage::start().tcpdump(), 300, 0);
}

#[test]
#[ignore = "needs the OpenTelemetry SDK"]
fn opentelemetry() {
    assert_inside(Stage::start().opentelemetry(), 60, 0);
}
