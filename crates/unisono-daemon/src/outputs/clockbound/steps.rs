//! Wakes the daemon when the system clock is set.

use std::io;
use std::os::fd::OwnedFd;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// A timer that is not running. The kernel still cancels it at each step, which makes it readable.
#[derive(Debug)]
pub struct StepAlarm(pub OwnedFd);

impl StepAlarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
        let never = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec::default(),
        };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        timerfd_settime(&timer, flags, &never)?;
        Ok(Self(timer))
    }

    pub fn clear(&self) {
        // It fails either way: with ECANCELED after a step, and else with EAGAIN.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
