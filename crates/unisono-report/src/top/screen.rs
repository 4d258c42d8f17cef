//! Draws a session: a summary, the hosts, the links and the keys.

use itertools::Itertools;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Borders, Paragraph, Table, Wrap};
use unisono_core::telemetry::{HostRow, HostState, LinkRow, RailRow, Telemetry};
use unisono_output::text;

use super::columns::Column::{Left, Right};
use super::columns::{room_beside, table};
use super::session::{Order, Session, Window};
use super::trend;
use crate::digest::{self, half_width, percent, ppm, shortened, span};

/// A table's title and its heads.
const TABLE_TOP: usize = 2;
const SHORTEST_TREND: usize = 8;
/// The room for a name in the summary.
const BRIEF_NAME: usize = 14;
const PARENT_NAME: usize = 16;
/// From this width on, there is room for every column.
const WIDE: u16 = 110;
const KEYS: &str = "q quit   ↑↓ PgUp PgDn scroll   Tab hosts/links   s sort   / find";

pub fn draw(frame: &mut Frame, session: &mut Session) {
    let [body, foot] = Layout::vertical([Fill(1), Length(1)]).areas(frame.area());
    match &session.answer {
        Ok(telemetry) => {
            (session.hosts, session.links) = draw_telemetry(frame, body, telemetry, session)
        }
        Err(error) => {
            let message = text::line(format_args!("{error:#}"));
            let lines = vec![
                "No answer; still trying.".red().bold().into(),
                message.into(),
            ];
            frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), body);
        }
    }
    let filter = shortened(&session.filter, 2 * BRIEF_NAME);
    let keys = match (session.is_typing, filter.is_empty()) {
        (true, _) => format!("find: {filter}_   Enter keep   Esc clear").bold(),
        (false, false) => format!("only names with \"{filter}\"   Esc clear   q quit").bold(),
        (false, true) => KEYS.dim(),
    };
    frame.render_widget(keys, foot);
    if !session.has_color {
        for cell in &mut frame.buffer_mut().content {
            cell.fg = Color::Reset;
        }
    }
}

/// Returns the windows on the hosts and on the links.
fn draw_telemetry(
    frame: &mut Frame,
    area: Rect,
    telemetry: &Telemetry,
    session: &Session,
) -> (Window, Window) {
    let hosts = chosen_hosts(telemetry, session);
    let rails = Vec::from_iter(telemetry.rails.iter().map(as_link));
    let links = telemetry.links.iter().chain(&rails);
    let links = links.filter(|link| session.shows(&link.from) || session.shows(&link.to));
    let links = Vec::from_iter(links.sorted_by(digest::worst_link_first));

    let summary = summary(telemetry);
    let [top, tables] = Layout::vertical([Length(summary.height() as u16), Fill(1)]).areas(area);
    frame.render_widget(summary, top);
    // The chosen table has the larger share, and each may use what the other leaves.
    let room = usize::from(tables.height);
    let share = room * if session.is_on_links { 1 } else { 2 } / 3;
    let share = share.max(room.saturating_sub(links.len() + TABLE_TOP));
    let height = share.min(hosts.len() + TABLE_TOP + 1) as u16;
    let [upper, lower] = Layout::vertical([Length(height), Fill(1)]).areas(tables);

    let title = match session.order {
        Order::Layout => "Hosts, by layout",
        Order::Worst => "Hosts, worst first",
        Order::Drift => "Hosts, by drift",
        Order::Name => "Hosts, by name",
    };
    let (host_window, shown, block) = pane(title, &hosts, &session.hosts, upper);
    let table = host_table(&hosts, shown, session, area.width);
    frame.render_widget(table.block(focused(block, !session.is_on_links)), upper);

    let title = "One-way links, worst first";
    let (link_window, shown, block) = pane(title, &links, &session.links, lower);
    let table = link_table(&links, shown, area.width);
    frame.render_widget(table.block(focused(block, session.is_on_links)), lower);
    (host_window, link_window)
}

/// With the port's name in place of its host's.
fn as_link(rail: &RailRow) -> LinkRow {
    let mut link = rail.link.clone();
    for end in [&mut link.from, &mut link.to] {
        if rail.rail.split('/').next() == Some(end) {
            end.clone_from(&rail.rail);
        }
    }
    link
}

/// Each host that is asked for, after the lines that place it in the layout.
fn chosen_hosts<'a>(telemetry: &'a Telemetry, session: &Session) -> Vec<(String, &'a HostRow)> {
    if session.order == Order::Layout && session.filter.is_empty() {
        let rows = digest::layout(&telemetry.hosts).into_iter();
        return rows.map(|row| (row.branch, row.host)).collect();
    }
    let mut hosts = Vec::from_iter(&telemetry.hosts);
    hosts.retain(|host| session.shows(&host.name));
    let speed = |host| digest::drift(host).map_or(-1.0, f64::abs);
    match session.order {
        Order::Layout => {}
        Order::Worst => hosts.sort_by_key(|host| digest::worst_host_first(host)),
        Order::Drift => hosts.sort_by(|one, other| speed(other).total_cmp(&speed(one))),
        Order::Name => hosts.sort_by_key(|host| &host.name),
    }
    Vec::from_iter(hosts.into_iter().map(|host| (String::new(), host)))
}

fn summary(telemetry: &Telemetry) -> Text<'static> {
    let hosts = &telemetry.hosts;
    let mut counts = Line::from(format!("{} hosts:", hosts.len()).bold());
    for (state, count) in digest::tally(hosts) {
        counts.push_span(Span::styled(format!("  {count} {state}"), style_of(state)));
    }
    let mut text = Text::from(counts);
    if let Some(((root, term), (median, widest, whose))) =
        digest::current_root(hosts).zip(digest::bounds(hosts))
    {
        let [median, widest] = [median, widest].map(half_width);
        let [root, whose] = [root, whose].map(|name| shortened(name, BRIEF_NAME));
        text.push_line(format!(
            "root {root}, term {term}; median {median}, widest {widest} on {whose}"
        ));
    }
    // Among a thousand hosts, these may be far off the screen.
    let unsynced = digest::unsynced(hosts);
    if let Some(worst) = unsynced.first() {
        let names = unsynced.iter().map(|it| shortened(&it.name, BRIEF_NAME));
        let line = format!("not synced: {}", text::listed(names, 3));
        text.push_line(Line::styled(line, style_of(worst.state)));
    }
    let utc = hosts.iter().filter_map(digest::utc_bound).max();
    text.lines[0].push_span(match utc {
        Some(widest) => format!("; UTC within {}", half_width(widest)),
        None => "; no UTC".into(),
    });
    let wrong = digest::wrong_clocks(hosts, 3);
    text.extend(wrong.map(|names| format!("wrong system clock: {names}").yellow().bold()));
    text.extend(digest::caveat(telemetry).map(|caveat| caveat.red().bold()));
    text
}

/// Trouble is bold too, so that it stands out without color.
fn style_of(state: HostState) -> Style {
    match state {
        HostState::Synced => Style::new().green(),
        HostState::Starting | HostState::Holdover | HostState::Unknown => {
            Style::new().yellow().bold()
        }
        HostState::Stale | HostState::Silent => Style::new().red().bold(),
    }
}

/// The window that fits in `area`, the rows in it, and a rule that says which they are.
fn pane<'a, T>(
    title: &str,
    rows: &'a [T],
    wanted: &Window,
    area: Rect,
) -> (Window, &'a [T], Block<'static>) {
    let height = usize::from(area.height).saturating_sub(TABLE_TOP);
    let first = wanted.first.min(rows.len().saturating_sub(height));
    let shown = &rows[first..rows.len().min(first + height)];
    let range = match shown.len() {
        0 => format!(" 0 of {} ", rows.len()),
        count => format!(" {}-{} of {} ", first + 1, first + count, rows.len()),
    };
    let block = Block::new()
        .borders(Borders::TOP)
        .title(format!(" {title} "));
    let block = block.title(Line::from(range).right_aligned());
    (Window { first, height }, shown, block)
}

fn focused(block: Block, has_focus: bool) -> Block {
    match has_focus {
        true => (block.border_type(BorderType::Thick)).title_style(Style::new().bold()),
        false => block,
    }
}

fn host_table(
    all: &[(String, &HostRow)],
    shown: &[(String, &HostRow)],
    session: &Session,
    width: u16,
) -> Table<'static> {
    let if_wide = |room| if width >= WIDE { room } else { 0 };
    let columns = |name, trend| {
        [
            Left("HOST", name),
            Left("STATE", 8),
            Right("BOUND", 8),
            Left("", trend),
            Right("DRIFT ppm", 9),
            Left("", trend),
            Right("EST. ERROR", if_wide(10)),
            Right("UTC", if_wide(8)),
            Right("SYS. CLOCK", if_wide(10)),
            Left(" PARENT", if_wide(PARENT_NAME + 1)),
        ]
    };
    let lengths = all
        .iter()
        .map(|(branch, host)| branch.chars().count() + host.name.chars().count() + 1);
    let room = room_beside(&columns(0, 1), width) + 2;
    let name = lengths.fold(5, usize::max);
    let name = name.min(room.saturating_sub(2 * SHORTEST_TREND).max(room / 2));
    let trend = ((room - name) / 2).min(trend::LONGEST);

    let row = |(branch, host): &(String, &HostRow)| {
        let trends = &session.trends[&host.name];
        let room = name.saturating_sub(branch.chars().count());
        let error = host.estimated_error_ns.filter(|_| digest::has_time(host));
        let parent = shortened(host.parent.as_deref().unwrap_or("-"), PARENT_NAME);
        [
            format!("{branch}{}", shortened(&host.name, room)).into(),
            Span::styled(host.state.to_string(), style_of(host.state)),
            half_width(digest::bound(host)).into(),
            (trends.bound.line(trend, |low| (low / 2.0).max(100.0))).cyan(),
            ppm(digest::drift(host)).into(),
            trends.drift.line(trend, |_| 0.05).magenta(),
            span(error).into(),
            half_width(digest::utc_bound(host)).into(),
            match host.wrong_clock_ns() {
                Some(_) => digest::system_error(host).yellow().bold(),
                None => digest::system_error(host).into(),
            },
            format!(" {parent}").into(),
        ]
    };
    table(&columns(name, trend), shown.iter().map(row))
}

fn link_table(all: &[&LinkRow], shown: &[&LinkRow], width: u16) -> Table<'static> {
    let if_wide = |room| if width >= WIDE { room } else { 0 };
    let any_new = all.iter().any(|it| it.delay.path_change.is_some());
    let any_old = all.iter().any(|it| digest::old_age(&it.delay).is_some());
    let figures = vec![
        Right("MIN", if_wide(8)),
        Right("P50", 8),
        Right("P99", 8),
        Right("MAX", if_wide(8)),
        Right("WITHIN", if_wide(9)),
        Right("LOSS", 6),
        Right("PATHS", 5),
        Right("SPREAD", 8),
        Right("WORST", 6),
        Right("NEW PATH", if any_new { 11 } else { 0 }),
        Right("AGE", if any_old { 6 } else { 0 }),
    ];
    let names = all.iter().flat_map(|link| [&link.from, &link.to]);
    let name = names.map(|name| name.chars().count()).fold(4, usize::max);
    let name = name.min(room_beside(&figures, width).saturating_sub(1) / 2);

    let loss = |loss| match digest::is_notable(loss) {
        true => percent(loss).red().bold(),
        false => percent(loss).into(),
    };
    let row = |link: &&LinkRow| {
        let delay = link.delay;
        [
            shortened(&link.from, name).into(),
            shortened(&link.to, name).into(),
            span(delay.min_ns).into(),
            span(delay.p50_ns).into(),
            span(delay.p99_ns).into(),
            span(delay.max_ns).into(),
            half_width(delay.bound_ns).into(),
            loss(delay.loss),
            delay.paths.to_string().into(),
            span(delay.path_spread_ns).into(),
            loss(delay.worst_path_loss),
            digest::path_change(link).yellow(),
            digest::old_age(&delay).unwrap_or_default().into(),
        ]
    };
    let columns = [vec![Left("FROM", name), Left("TO", name)], figures].concat();
    table(&columns, shown.iter().map(row))
}
