//! A live view of every host and the worst links.

mod columns;
mod screen;
mod session;
#[cfg(test)]
mod tests;
mod trend;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ratatui::crossterm::event::{self, Event};
use unisono_api::control::request_telemetry;
use unisono_core::telemetry::Telemetry;

use session::Session;

/// How long an answer or a signal may wait to be noticed.
const TICK: Duration = Duration::from_millis(50);
/// When an answer is this late, the last one leaves the screen.
const OVERDUE: Duration = Duration::from_secs(5);

/// Shows `first`, and then what the daemon in `run_dir` says, until the user quits or `stop` is set.
pub fn run(
    first: Telemetry,
    run_dir: PathBuf,
    interval: Duration,
    has_color: bool,
    stop: &AtomicBool,
) -> Result<()> {
    let mut session = Session::new(has_color);
    session.take(Ok(first));
    let answers = keep_asking(run_dir, interval);
    let outcome = watch(session, &answers, interval, stop);
    outcome.and(ratatui::try_restore().map_err(Into::into))
}

/// Asks on a thread of its own, so that the keys work while the daemon is slow.
fn keep_asking(run_dir: PathBuf, interval: Duration) -> Receiver<Result<Telemetry>> {
    let (tell, answers) = mpsc::sync_channel(0);
    thread::spawn(move || {
        let mut asked = Instant::now();
        loop {
            thread::sleep(interval.saturating_sub(asked.elapsed()));
            asked = Instant::now();
            if tell.send(request_telemetry(&run_dir)).is_err() {
                return;
            }
        }
    });
    answers
}

fn watch(
    mut session: Session,
    answers: &Receiver<Result<Telemetry>>,
    interval: Duration,
    stop: &AtomicBool,
) -> Result<()> {
    let mut terminal = ratatui::try_init()?;
    let (mut changed, mut updated) = (true, Instant::now());
    while !session.is_over && !stop.load(Ordering::Relaxed) {
        if changed {
            terminal.draw(|frame| screen::draw(frame, &mut session))?;
        }
        changed = event::poll(TICK)?;
        if changed && let Event::Key(key) = event::read()? {
            session.press(key);
        }
        let is_overdue = updated.elapsed() > interval + OVERDUE;
        let late = || Err(anyhow!("the daemon is slow; see whether it is stopped"));
        if let Some(answer) = answers.try_recv().ok().or_else(|| is_overdue.then(late)) {
            session.take(answer);
            (changed, updated) = (true, Instant::now());
        }
    }
    Ok(())
}
