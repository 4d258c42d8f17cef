//! System tests that need every core. Test programs run one after another, and these take turns.

mod crowd;
mod many_children;
mod many_tasks;
mod softroce;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn take_turn() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
}
