//! `unisono top`

mod columns;
mod screen;
mod session;
#[cfg(test)]
mod tests;
mod trend;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGINT, SIGTERM};
use unisono_api::control::request_survey;
use unisono_core::survey::Survey;

use session::Session;

/// How long an answer or a signal may wait to be noticed.
const TICK: Duration = Duration::from_millis(50);
/// When an answer is this late, the last one leaves the screen.
const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    run_dir: super::RunDir,
    /// The time between updates
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Use no color, as when NO_COLOR is set
    #[arg(long)]
    no_color: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(60);
    let interval = humantime::parse_duration(text).ok();
    let interval = interval.filter(|interval| allowed.contains(interval));
    interval.ok_or("give a duration from 100ms to 1min")
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; in a script, use `unisono status --all` and `unisono delays`"
    );
    let run_dir = args.run_dir.path();
    let plain = args.no_color || std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty());
    let mut session = Session::new(!plain);
    session.take(Ok(request_survey(&run_dir)?));
    let answers = keep_asking(run_dir, args.interval);
    let outcome = ratatui::try_init()
        .map_err(Into::into)
        .and_then(|mut terminal| watch(&mut terminal, session, &answers, args.interval));
    outcome.and(ratatui::try_restore().map_err(Into::into))
}

/// Asks on a thread of its own, so that the keys work while the daemon is slow.
fn keep_asking(run_dir: PathBuf, interval: Duration) -> Receiver<Result<Survey>> {
    let (tell, answers) = mpsc::sync_channel(0);
    thread::spawn(move || {
        let mut asked = Instant::now();
        loop {
            thread::sleep(interval.saturating_sub(asked.elapsed()));
            asked = Instant::now();
            if tell.send(request_survey(&run_dir)).is_err() {
                return;
            }
        }
    });
    answers
}

fn watch(
    terminal: &mut DefaultTerminal,
    mut session: Session,
    answers: &Receiver<Result<Survey>>,
    interval: Duration,
) -> Result<()> {
    let stop = super::flag_on(&[SIGINT, SIGTERM])?;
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
