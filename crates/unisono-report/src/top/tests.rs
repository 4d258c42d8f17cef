//! The screen, as keys and answers change it.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, Char, End, Enter, Esc, PageUp, Tab};
use ratatui::style::Color;
use unisono_core::telemetry::{HostState, Telemetry};

use super::screen;
use super::session::Session;
use crate::samples;

fn watching(telemetry: Telemetry) -> Session {
    let mut session = Session::new(true);
    session.take(Ok(telemetry));
    session
}

fn buffer(session: &mut Session, width: u16, height: u16) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let frame = terminal.draw(|frame| screen::draw(frame, session));
    frame.unwrap().buffer.clone()
}

/// The lines of an 80 by 24 screen after `keys`, with single spaces between their words.
fn after(session: &mut Session, keys: &[KeyCode]) -> Vec<String> {
    for &key in keys {
        buffer(session, 80, 24);
        session.press(key.into());
    }
    let line = |cells: &[ratatui::buffer::Cell]| {
        let text = String::from_iter(cells.iter().map(|cell| cell.symbol()));
        Vec::from_iter(text.split_whitespace()).join(" ")
    };
    Vec::from_iter(buffer(session, 80, 24).content.chunks(80).map(line))
}

/// The rows of the table whose heads begin with `head`.
fn rows<'a>(lines: &'a [String], head: &str) -> &'a [String] {
    let heads = lines.iter().position(|line| line.starts_with(head));
    &lines[heads.unwrap() + 1..]
}

#[test]
fn trouble_among_a_thousand_hosts_is_found_in_80_columns() {
    let mut telemetry = samples::cluster(1000);
    telemetry.hosts[777].state = HostState::Stale;
    let sick = &mut telemetry.links[499].delay;
    (sick.loss, sick.worst_path_loss) = (Some(0.005), Some(0.25));
    (sick.paths, sick.path_spread_ns) = (128, Some(400));
    telemetry.links[998].delay.age_ns = 600_000_000_000;
    let session = &mut watching(telemetry);

    let lines = after(session, &[]);
    assert_eq!(
        lines[..3],
        [
            "1000 hosts: 999 synced 1 stale; no UTC",
            "root gpu0000, term 1; median ±4.99 µs, widest ±9.99 µs on gpu0999",
            "not synced: gpu0777"
        ]
    );
    assert_eq!(
        rows(&lines, "HOST")[2],
        "│ ├ gpu0033 synced ±330 ns ▁ -12.500 ▁"
    );
    assert_eq!(
        rows(&lines, "FROM")[..2],
        [
            "gpu0015 gpu0500 - 2.50 µs 0.5% 128 400 ns 25.0%",
            "gpu0031 gpu0999 - 3.00 µs 0% 0 - - 10 min"
        ]
    );
    assert!(after(session, &[End])[3].ends_with("990-1000 of 1000"));
    assert!(after(session, &[PageUp])[3].ends_with("979-989 of 1000"));

    let lines = after(session, &[Char('s')]);
    assert_eq!(rows(&lines, "HOST")[0], "gpu0777 stale - · - ·");
    assert!(rows(&lines, "HOST")[1].starts_with("gpu0999"));

    let lines = after(
        session,
        &[Char('/'), Char('U'), Char('0'), Char('5'), Enter],
    );
    assert!(lines[3].ends_with("of 100") && rows(&lines, "HOST")[0].starts_with("gpu0599"));
    assert!(after(session, &[Esc, Tab, End])[22].starts_with("gpu0000 gpu0001"));
    after(session, &[Char('/'), Char('q'), Esc]);
    assert!(!session.is_over);
    after(session, &[Char('q')]);
    assert!(session.is_over);
}

#[test]
fn a_missing_answer_clears_the_figures_and_leaves_a_gap() {
    let mut telemetry = samples::cluster(2);
    let session = &mut watching(telemetry.clone());
    session.take(Err(anyhow::anyhow!("no daemon answers")));
    let text = after(session, &[]).concat();
    assert!(text.contains("no daemon answers") && !text.contains("synced"));

    telemetry.hosts[1].bound_ns = Some(5000);
    session.take(Ok(telemetry));
    let lines = after(session, &[]);
    assert_eq!(
        rows(&lines, "HOST")[1],
        "└ gpu0001 synced ±5.00 µs ▁·▇ -12.500 ▁·▁"
    );
}

#[test]
fn color_can_be_left_out() {
    let session = &mut watching(samples::hostile());
    for has_color in [true, false] {
        session.has_color = has_color;
        let cells = buffer(session, 80, 24).content;
        let colored = |cell: &ratatui::buffer::Cell| [cell.fg, cell.bg] != [Color::Reset; 2];
        assert_eq!(cells.iter().any(colored), has_color);
    }
}

#[test]
fn no_name_steers_the_terminal_and_no_size_is_too_small() {
    let session = &mut watching(samples::hostile());
    let lines = after(session, &[]);
    let last = &rows(&lines, "HOST")[3];
    assert!(last.starts_with("└ <script>\"'&\\u") && last.contains("0003 synced ±30 ns"));
    assert!(!lines.concat().contains(['\x1b', '\n', '\u{202e}']));
    for telemetry in [samples::hostile(), Telemetry::default()] {
        session.take(Ok(telemetry));
        for (width, height) in itertools::iproduct!([0, 1, 30, 50, 110, 400], [0, 1, 5, 8, 60]) {
            buffer(session, width, height);
        }
    }
}
