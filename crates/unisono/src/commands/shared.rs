//! What several commands take or set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use unisono_trace::history::Clock;

/// The system clock comes first.
pub const CLOCKS: &[(&str, Clock)] = &[
    ("system", Clock::System),
    ("monotonic", Clock::Monotonic),
    ("raw", Clock::Raw),
    ("boottime", Clock::Boottime),
];

#[derive(Debug, clap::Args)]
pub struct RunDir {
    /// The directory of the page and the control socket
    /// [default: $UNISONO_RUN_DIR, else /run/unisono if it exists, else /dev/shm/unisono-UID]
    #[arg(long, value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
}

impl RunDir {
    pub fn path(&self) -> PathBuf {
        self.run_dir
            .clone()
            .unwrap_or_else(unisono_client::default_run_dir)
    }
}

/// A flag that is set when one of `signals` comes.
pub fn flag_on(signals: &[i32]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// A parser for one of `choices`, in any case.
pub fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(move |given| {
        let found = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&given));
        found.map(|&(_, value)| value).ok_or("no such value")
    })
}
