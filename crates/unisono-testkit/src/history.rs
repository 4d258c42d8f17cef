//! Histories that no daemon wrote.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use unisono_core::time::{Interval, Time};
use unisono_trace::history::{Condenser, Owner, Provenance, Reading, Sample, Writer};

/// Records a host `h` whose system clock is cluster time, and `lead_ns` ahead of its monotonic
/// clock. The first of the `uptimes_ns` is not recorded: the writer needs one earlier reading.
pub fn write_true(
    state_dir: &Path,
    boot: &str,
    lead_ns: i64,
    uptimes_ns: impl IntoIterator<Item = i64>,
) {
    write_wrong(state_dir, ("h", 0), boot, lead_ns, uptimes_ns);
}

/// The same for any host, whose system clock is `ahead_ns` ahead of cluster time.
pub fn write_wrong(
    state_dir: &Path,
    (host, ahead_ns): (&str, i64),
    boot: &str,
    lead_ns: i64,
    uptimes_ns: impl IntoIterator<Item = i64>,
) {
    let mut readings = uptimes_ns.into_iter().map(|counter_ns| Reading {
        counter_ns,
        system_ns: lead_ns + counter_ns,
        lead_ns,
        error_ns: 0,
        leads: None,
    });
    let provenance = Arc::new(Provenance {
        timeline: 1,
        term: 1,
        root: "h".into(),
        ..Provenance::default()
    });
    let mut condenser = Condenser::new(readings.next().unwrap());
    for reading in readings {
        let [earliest, latest] = [Time::new(reading.system_ns - ahead_ns); 2];
        condenser.push(Sample {
            reading,
            slack_ns: Some(0),
            estimate_ns: reading.system_ns - ahead_ns,
            bound: Interval { earliest, latest },
            carried: Some(Interval { earliest, latest }),
            promised: None,
            parts: None,
            provenance: provenance.clone(),
        });
    }
    let [host, machine, boot] = [host, host, boot].map(String::from);
    let owner = Owner {
        host,
        machine,
        boot,
    };
    let mut writer = Writer::new(state_dir, owner, Duration::from_secs(86_400));
    for span in condenser.drain() {
        writer.append(&span).unwrap();
    }
}
