//! Signal handling that the standard library lacks.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// The only signal that stops a job's daemon. Launchers send the usual ones to all of a job's
/// processes, and the job may survive them.
pub const END_OF_JOB: Signal = Signal::POWER;
/// What people and schedulers send to a job.
pub const FOR_THE_JOB: [i32; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU,
];

/// Whether `signal` is ignored, as under `nohup`. With a handler, the command would not inherit that.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A terminal signals the whole foreground group on a key press, so the command has got this one too.
pub fn came_from_keyboard(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&info.si_signo)
}

/// Slurm signals every process of a step. A signal that asks for a checkpoint must not end the clock.
pub fn ignore_job_signals(command: &mut Command) {
    let ignore = || {
        for signal in FOR_THE_JOB {
            // SAFETY: this installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe.
    unsafe { command.pre_exec(ignore) };
}

/// The kernel sends the command `signal` when this thread ends, even by `SIGKILL`.
pub fn end_with_this_thread(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let tie = move || {
        set_parent_process_death_signal(Some(signal))?;
        if getppid() != Some(parent) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}
