//! Tables whose columns have fixed widths.

use ratatui::layout::Constraint::Length;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};

/// A head and a width. A column without width is left out.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str, usize),
    Right(&'static str, usize),
}

pub fn table<const N: usize>(
    columns: &[Column],
    rows: impl Iterator<Item = [Span<'static>; N]>,
) -> Table<'static> {
    let row = |cells: Vec<Span<'static>>| {
        let cells = columns.iter().zip(cells);
        Row::new(cells.filter_map(|(column, cell)| match column {
            Column::Left(_, 0) | Column::Right(_, 0) => None,
            Column::Left(..) => Some(Line::from(cell)),
            Column::Right(..) => Some(Line::from(cell).right_aligned()),
        }))
    };
    let heads = columns.iter();
    let heads =
        heads.map(|(Column::Left(head, _) | Column::Right(head, _))| Span::from(*head).dim());
    let widths = widths(columns).map(|width| Length(width as u16));
    Table::new(rows.map(|cells| row(cells.into())), widths).header(row(heads.collect()))
}

/// What is left of `width` beside these columns and the gap before each.
pub fn room_beside(columns: &[Column], width: u16) -> usize {
    usize::from(width).saturating_sub(widths(columns).map(|width| width + 1).sum())
}

fn widths(columns: &[Column]) -> impl Iterator<Item = usize> {
    let widths = columns.iter();
    let widths = widths.map(|&(Column::Left(_, width) | Column::Right(_, width))| width);
    widths.filter(|&width| width > 0)
}
