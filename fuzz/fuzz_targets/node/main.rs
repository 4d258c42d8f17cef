//! Synchronizes a small cluster, then does to it whatever the input says.
#![no_main]

mod cluster;
mod host;
mod script;
mod tampering;

use cluster::Cluster;
use script::{Setup, Step};

const MAX_STEPS: usize = 40;

libfuzzer_sys::fuzz_target!(|script: (Setup, Vec<Step>)| {
    let (setup, steps) = script;
    let mut cluster = Cluster::synchronized(setup);
    for step in steps.into_iter().take(MAX_STEPS) {
        cluster.take(step);
    }
    // Long enough for a fit, so that the last step has its effect.
    cluster.run(6);
});
