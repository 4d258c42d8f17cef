//! The layout, drawn with the root on top.

use itertools::Itertools;
use maud::{Markup, html};
use unisono_core::telemetry::HostState;
use unisono_output::text::line;

use crate::digest::{self, TreeRow, half_width, shortened};

const WIDTH: f64 = 1040.0;
const MARGIN: f64 = 24.0;
const TIER: f64 = 64.0;
/// About the width of a letter of a label, and the height of its line.
const LETTER: f64 = 7.4;
const LINE: f64 = 14.0;
const LONGEST_LABEL: usize = 20;

pub fn draw(rows: &[TreeRow]) -> Markup {
    // Each leaf has a slot of its own, and a parent stands over the middle of its leaves.
    let mut leaves = vec![0usize; rows.len()];
    for (index, row) in rows.iter().enumerate().rev() {
        leaves[index] = leaves[index].max(1);
        if let Some(parent) = row.parent {
            leaves[parent] += leaves[index];
        }
    }
    let is_leaf = |index: usize| {
        rows.get(index + 1)
            .is_none_or(|next| next.parent != Some(index))
    };
    let slots = (0..rows.len()).filter(|&index| is_leaf(index)).count();
    let slot = (WIDTH - 2.0 * MARGIN) / slots.max(1) as f64;
    let deepest = rows.iter().map(|row| row.depth).max().unwrap_or(0);
    let mut taken = 0;
    let points = Vec::from_iter(rows.iter().enumerate().map(|(index, row)| {
        let x = MARGIN + slot * (taken as f64 + leaves[index] as f64 / 2.0);
        taken += usize::from(is_leaf(index));
        // A host that is cut off from all others must not look like a root.
        let is_stray = is_leaf(index) && row.parent.is_none() && !digest::is_root(row.host);
        let tier = if is_stray { deepest } else { row.depth };
        (tenth(x), MARGIN + TIER * tier as f64)
    }));

    let labels = Vec::from_iter(
        rows.iter()
            .map(|row| shortened(&row.host.name, LONGEST_LABEL)),
    );
    let length = |label: &String| LETTER * label.chars().count() as f64 + 4.0;
    let longest = labels.iter().map(length).fold(0.0, f64::max);
    let turned = (LINE..longest).contains(&slot);
    let height = 2.0 * MARGIN + TIER * deepest as f64 + if turned { longest } else { 0.0 };
    // Hosts in trouble are drawn last, and never too small to see.
    let is_unsynced = |index: &usize| rows[*index].host.state != HostState::Synced;
    let radius = |index: usize| match is_unsynced(&index) {
        true => 6.0,
        false => tenth((slot * leaves[index] as f64 / 2.5).clamp(1.0, 6.0)),
    };
    html! {
        figure {
            svg.tree viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="The layout" {
                path stroke-width=(tenth(slot.clamp(1.5, 5.0) / 4.0)) d={
                    @for (row, (x, y)) in rows.iter().zip(&points) {
                        @if let Some((from_x, from_y)) = row.parent.map(|parent| points[parent]) {
                            @let bend = (from_y + y) / 2.0;
                            (format!("M{from_x} {from_y}C{from_x} {bend} {x} {bend} {x} {y}"))
                        }
                    }
                } {}
                @for index in (0..rows.len()).sorted_by_key(is_unsynced) {
                    @let (host, (x, y), label) = (rows[index].host, points[index], &labels[index]);
                    circle.(host.state) cx=(x) cy=(y) r=(radius(index)) {
                        title {
                            (line(&host.name)) ": " (host.state) " " (half_width(digest::bound(host)))
                        }
                    }
                    @if !is_leaf(index) {
                        @if slot * leaves[index] as f64 >= length(label) {
                            text x=(x) y=(y - 11.0) text-anchor="middle" { (label) }
                        }
                    } @else if turned {
                        text transform={ "translate(" (x - 4.0) " " (y + 11.0) ") rotate(90)" } { (label) }
                    } @else if slot >= longest {
                        text x=(x) y=(y + 20.0) text-anchor="middle" { (label) }
                    }
                }
            }
        }
    }
}

fn tenth(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
