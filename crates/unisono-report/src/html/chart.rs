//! The bound over time, with the failovers marked.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;
use unisono_api::units::{duration, span};
use unisono_core::time::{MILLISECOND, SECOND};
use unisono_output::text::line;

use super::series::{Failover, Grid, TimeBase, TimeSeries};

const SIZE: (u32, u32) = (1040, 300);
/// These stay apart for color-blind readers. With more hosts than colors, hosts are pooled.
const COLORS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(90, 90, 90),
];
const FAILOVER: RGBColor = RGBColor(190, 40, 30);
const GRID: RGBColor = RGBColor(228, 231, 235);
/// The height of a tenfold bound, on the chart's own axis.
const DECADE: f64 = 1e6;
/// The seconds between the labels of the time axis, up to a day.
const TICKS: [i64; 13] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600];
const DAY: i64 = 86_400;
const MOST_TICKS: i64 = 9;
const MOST_LISTED: usize = 50;

type Curve = (String, Vec<Option<i64>>);

/// A time, in full.
pub fn moment(base: TimeBase, at_ns: i64) -> String {
    match base {
        TimeBase::Start => format!("{:.2} s", at_ns as f64 / 1e9),
        TimeBase::Utc => {
            let time = UNIX_EPOCH + Duration::from_nanos(at_ns.max(0) as u64);
            humantime::format_rfc3339_seconds(time).to_string()
        }
    }
}

pub fn section(series: &TimeSeries) -> Result<Markup> {
    let Some(grid) = series.grid() else {
        return Ok(html! { p.quiet { "No bound is on record." } });
    };
    let (curves, failovers) = (curves(&grid), series.failovers());
    let svg = draw(&grid, &curves, &failovers, series.base)?;
    Ok(html! {
        p.legend {
            @for ((name, _), RGBColor(red, green, blue)) in curves.iter().zip(COLORS) {
                span { i style={ "background:rgb(" (red) "," (green) "," (blue) ")" } {} (name) }
            }
        }
        // The drawing holds numbers alone.
        figure role="img" aria-label="The bound over time" { (PreEscaped(svg)) }
        p.quiet {
            "The widest half-width in each " (span(grid.step_ns)) ", on a log scale"
            @if series.base == TimeBase::Utc {
                ", from " (moment(series.base, grid.start_ns))
            }
            ". A gap is a stretch without time."
            @if failovers.is_empty() { " There was no failover." }
        }
        ol.failovers {
            @for Failover { at_ns, from, to } in failovers.iter().take(MOST_LISTED) {
                li {
                    (moment(series.base, *at_ns)) ": " b { (line(&to.root)) }
                    @if from.root == to.root { " is the root again" }
                    @else { " takes over from " (line(&from.root)) }
                    ", in term " (to.term)
                    @if from.timeline != to.timeline { ", " b { "on a new timeline" } }
                }
            }
        }
        @if failovers.len() > MOST_LISTED {
            p.quiet { (failovers.len() - MOST_LISTED) " later ones are only marked; --since lists them." }
        }
    })
}

fn curves(grid: &Grid) -> Vec<Curve> {
    let hosts = grid.hosts.iter();
    if hosts.len() <= COLORS.len() {
        return Vec::from_iter(hosts.map(|(name, bounds)| (line(name), bounds.clone())));
    }
    let (mut median, mut widest) = (Vec::new(), Vec::new());
    for column in 0..grid.columns {
        let bounds = hosts.clone().filter_map(|(_, bounds)| bounds[column]);
        let bounds = bounds.sorted().collect_vec();
        median.push(bounds.get(bounds.len() / 2).copied());
        widest.push(bounds.last().copied());
    }
    vec![
        (format!("median of {} hosts", hosts.len()), median),
        ("widest".into(), widest),
    ]
}

fn draw(grid: &Grid, curves: &[Curve], failovers: &[Failover], base: TimeBase) -> Result<String> {
    let height = |nanos: i64| ((nanos.max(1) as f64).log10() * DECADE).round() as i64;
    let levels = levels(curves).into_iter().map(height).collect_vec();
    let (floor, ceiling) = (levels[0], levels[levels.len() - 1]);
    let millisecond = |column: usize| {
        (i128::from(grid.start_ns) + column as i128 * i128::from(grid.step_ns))
            .div_euclid(MILLISECOND.into()) as i64
    };
    let (start, end) = (millisecond(0), millisecond(grid.columns));
    let tick = tick_seconds((end - start) / 1000);
    let ticks = (start / 1000 / tick..).map(|count| count * tick * 1000);
    let ticks = ticks
        .skip_while(|&at| at < start)
        .take_while(|&at| at <= end);

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(22)
        .margin_right(36)
        .x_label_area_size(26)
        .y_label_area_size(70)
        .build_cartesian_2d(
            (start..end).with_key_points(ticks.collect()),
            (floor..ceiling).with_key_points(levels),
        )?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|&at| tick_label(base, at / 1000, tick))
        .y_label_formatter(&|&level| duration(10f64.powf(level as f64 / DECADE).round()))
        .draw()?;
    for (number, failover) in (1..).zip(failovers) {
        let at = failover.at_ns / MILLISECOND;
        chart.draw_series([PathElement::new([(at, floor), (at, ceiling)], FAILOVER)])?;
        if number <= MOST_LISTED {
            let font = ("sans-serif", 15).into_font().color(&FAILOVER);
            let label = Text::new(number.to_string(), (-4, -16), font);
            chart.draw_series([EmptyElement::at((at, ceiling)) + label])?;
        }
    }
    for ((_, bounds), color) in curves.iter().zip(COLORS) {
        let columns = bounds.iter().enumerate().collect_vec();
        for stretch in columns.split(|(_, bound)| bound.is_none()) {
            let steps = stretch.iter().flat_map(|&(column, bound)| {
                let level = bound.map_or(floor, height).max(floor);
                [column, column + 1].map(|edge| (millisecond(edge), level))
            });
            chart.draw_series(LineSeries::new(steps, color.stroke_width(2)))?;
        }
    }
    drop((chart, area));
    Ok(svg)
}

/// Two or more round bounds, which span the usual ones and the widest.
fn levels(curves: &[Curve]) -> Vec<i64> {
    let bounds = curves.iter().flat_map(|(_, bounds)| bounds).flatten();
    let bounds = bounds.map(|&bound| bound.max(1)).sorted().collect_vec();
    // A root's own bound is next to nothing, and must not flatten the rest.
    let usual = bounds[bounds.len() * 3 / 4];
    let low = bounds.iter().find(|&&bound| bound >= usual / 30);
    let (low, high) = (*low.unwrap_or(&usual), bounds[bounds.len() - 1]);
    let steps: &[i64] = if high / low < 200 { &[1, 2, 5] } else { &[1] };
    let round = (0..19).flat_map(|power| steps.iter().map(move |step| step * 10i64.pow(power)));
    let round = round.chain([i64::MAX]).collect_vec();
    let first = round
        .partition_point(|&level| level < low)
        .saturating_sub(1);
    let last = round.partition_point(|&level| level < high);
    round[first..=last.max(first + 1)].to_vec()
}

fn tick_seconds(length: i64) -> i64 {
    let fits = |tick: &i64| length / tick < MOST_TICKS;
    let days = length / MOST_TICKS / DAY + 1;
    TICKS.into_iter().find(fits).unwrap_or(days * DAY)
}

fn tick_label(base: TimeBase, second: i64, tick: i64) -> String {
    let full = moment(TimeBase::Utc, second.saturating_mul(SECOND));
    match (base, tick) {
        (TimeBase::Start, _) => format!("{second} s"),
        (_, ..60) => full[11..19].into(),
        (_, ..3600) => full[11..16].into(),
        (_, ..DAY) => full[5..16].replace('T', " "),
        _ => full[..10].into(),
    }
}
