//! What several commands take or set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;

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
