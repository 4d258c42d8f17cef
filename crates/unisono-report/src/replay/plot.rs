//! Draws edges as SVG: the probes and the bound around the estimate, then the estimate itself.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use unisono_output::{Kind, head};

use super::sketch::{Fitted, Point, Sketch};
use super::summary::EdgeSummary;

/// Recognizes an earlier picture, which a new one may replace.
pub const PICTURE: Kind = Kind {
    name: "a picture from `unisono replay`",
    matches: |file| {
        let head = head(file);
        head.starts_with("<svg width=\"900\" ") && head.contains(">\nEdge to ")
    },
    may_stream: true,
};

const WIDTH: u32 = 900;
const EDGE_HEIGHT: u32 = 560;
const FONT: &str = "sans-serif";
// These stay apart for color-blind readers.
const UPPER: RGBColor = RGBColor(213, 94, 0);
const LOWER: RGBColor = RGBColor(0, 114, 178);
const BOUND: RGBColor = RGBColor(0, 158, 115);
const CROSSING: RGBColor = RGBColor(204, 121, 167);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub fn draw(edges: &[&EdgeSummary]) -> Result<String> {
    let mut svg = String::new();
    let size = (WIDTH, EDGE_HEIGHT * edges.len() as u32);
    let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    root.fill(&WHITE)?;
    for (edge, area) in edges.iter().zip(root.split_evenly((edges.len(), 1))) {
        let (heading, panels) = area.split_vertically(56);
        let (probes, estimate) = panels.split_vertically(300);
        heading.draw(&Text::new(edge.title(), (80, 10), (FONT, 20)))?;
        draw_legend(&heading)?;
        let times = edge.sketch.columns().flat_map(|column| {
            let [upper, lower] = [column.upper, column.lower].map(|point| Some(point?.0));
            [
                upper,
                lower,
                column.fitted.map(|it| it.at_s),
                column.crossed_s,
            ]
        });
        let times = padded(times.flatten(), 0.01, 0.001);
        draw_probes(&probes, &edge.sketch, times.clone())?;
        draw_estimate(&estimate, &edge.sketch, times)?;
    }
    root.present()?;
    drop(root);
    Ok(svg)
}

fn draw_legend(area: &Area) -> Result<()> {
    let entries = [
        ("upper points", UPPER, true),
        ("lower points", LOWER, true),
        ("estimate", BLACK, false),
        ("bound", BOUND, false),
        ("crossing", CROSSING, false),
    ];
    for (x, (label, color, is_point)) in (80..).step_by(140).zip(entries) {
        if is_point {
            area.draw(&Circle::new((x + 12, 44), 3, color.filled()))?;
        } else {
            let ends = [(x, 44), (x + 18, 44)];
            area.draw(&PathElement::new(ends, color.stroke_width(2)))?;
        }
        area.draw(&Text::new(label, (x + 24, 39), (FONT, 15)))?;
    }
    Ok(())
}

fn draw_probes(area: &Area, sketch: &Sketch, times: Range<f64>) -> Result<()> {
    let earliest = |fitted: &Fitted| -fitted.map.estimate.since(fitted.map.bound.earliest);
    let latest = |fitted: &Fitted| -fitted.map.estimate.since(fitted.map.bound.latest);
    let uppers = Vec::from_iter(sketch.columns().filter_map(|column| column.upper));
    let lowers = Vec::from_iter(sketch.columns().filter_map(|column| column.lower));
    // A few probes that queued for milliseconds must not flatten the rest.
    let usual = [&uppers, &lowers].into_iter().filter_map(|points| {
        let mut offsets = points.iter().map(|point| point.1).sorted_by(f64::total_cmp);
        Some(1.5 * offsets.nth(points.len() / 2)?)
    });
    let bounds = sketch.fits().flat_map(|it| [earliest(&it), latest(&it)]);
    let offsets = padded(usual.chain(bounds), 0.05, 1.0);
    let (low, high) = (offsets.start, offsets.end);

    let mut chart = axes(area, times, offsets.clone(), "from the estimate")?;
    for (points, color) in [(uppers, UPPER), (lowers, LOWER)] {
        let is_inside = |point: &&Point| offsets.contains(&point.1);
        let filled = |&point| Circle::new(point, 2, color.filled());
        chart.draw_series(points.iter().filter(is_inside).map(filled))?;
        let at_the_rim = |&(x, y): &Point| Circle::new((x, y.clamp(low, high)), 2, color);
        chart.draw_series(points.iter().filter(|it| !is_inside(it)).map(at_the_rim))?;
    }
    draw_fits(&mut chart, sketch, BOUND, earliest)?;
    draw_fits(&mut chart, sketch, BOUND, latest)?;
    draw_fits(&mut chart, sketch, BLACK, |_| 0.0)?;
    let crossings = sketch.columns().filter_map(|column| column.crossed_s);
    let upright = |x| PathElement::new([(x, low), (x, high)], CROSSING.stroke_width(2));
    chart.draw_series(crossings.map(upright))?;
    Ok(())
}

fn draw_estimate(area: &Area, sketch: &Sketch, times: Range<f64>) -> Result<()> {
    let Some(first) = sketch.fits().next().map(|fitted| fitted.map) else {
        return Ok(area.draw(&Text::new("No fit was ready.", (80, 20), (FONT, 15)))?);
    };
    // Differences from the first fit are small enough for floats to keep their nanoseconds.
    let gained = |fitted: &Fitted| {
        let span = (fitted.map.at - first.at) as f64;
        (span, fitted.map.estimate.since(first.estimate) - span)
    };
    let columns = Vec::from_iter(sketch.columns());
    let runs = columns.split(|column| column.crossed_s.is_some());
    let runs = runs.map(|run| Vec::from_iter(run.iter().flat_map(|it| &it.fitted).map(gained)));
    let (intercept, slope) = steady_line(&Vec::from_iter(runs));
    let residual = |fitted: &Fitted| {
        let (span, gain) = gained(fitted);
        gain - intercept - slope * span
    };
    let (heading, area) = area.split_vertically(18);
    let caption = format!(
        "The estimate, less its offset and a steady drift of {:+.4} ppm",
        slope * 1e6
    );
    heading.draw(&Text::new(caption, (80, 6), (FONT, 15)))?;
    let offsets = padded(sketch.fits().map(|it| residual(&it)), 0.1, 1.0);
    let mut chart = axes(&area, times, offsets, "from steady drift")?;
    draw_fits(&mut chart, sketch, BLACK, residual)
}

/// Draws `value` of every ready fit, as a line that breaks where none was ready.
fn draw_fits(
    chart: &mut Chart,
    sketch: &Sketch,
    color: RGBColor,
    value: impl Fn(&Fitted) -> f64,
) -> Result<()> {
    let columns = Vec::from_iter(sketch.columns());
    for run in columns.split_inclusive(|column| column.lapsed) {
        let fits = run.iter().filter_map(|column| column.fitted);
        let points = Vec::from_iter(fits.map(|fitted| (fitted.at_s, value(&fitted))));
        match points[..] {
            [] => continue,
            [point] => chart.draw_series([Circle::new(point, 1, color.filled())])?,
            _ => chart.draw_series(LineSeries::new(points, color.stroke_width(2)))?,
        };
    }
    Ok(())
}

fn axes<'a, 'b>(
    area: &'a Area<'b>,
    times: Range<f64>,
    offsets: Range<f64>,
    label: &str,
) -> Result<Chart<'a, 'b>> {
    let reach = offsets.start.abs().max(offsets.end.abs());
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units
        .into_iter()
        .find(|(scale, _)| reach >= 10.0 * scale)
        .unwrap_or((1.0, "ns"));
    let tick = |value: f64| ((value * 1e4).round() / 1e4 + 0.0).to_string();
    let mut chart = ChartBuilder::on(area)
        .margin(8)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(72)
        .build_cartesian_2d(times, offsets)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 15))
        .y_labels(8)
        .x_label_formatter(&|&seconds| tick(seconds))
        .y_label_formatter(&|nanos| tick(nanos / scale))
        .x_desc("time (s)")
        .y_desc(format!("{label} ({unit})"))
        .draw()?;
    Ok(chart)
}

/// A range that holds `values`, with a share of its length, and at least `least`, at each end.
fn padded(values: impl Iterator<Item = f64>, share: f64, least: f64) -> Range<f64> {
    let (low, high) = values.minmax().into_option().unwrap_or_default();
    let pad = ((high - low) * share).max(least).max(high.abs() * 1e-9);
    low - pad..high + pad
}

/// The least-squares slope that `runs` share, each with an offset of its own, and the first's
/// intercept. A step between runs is then not mistaken for drift.
fn steady_line(runs: &[Vec<Point>]) -> (f64, f64) {
    let (mut spread, mut covariance, mut first_center) = (0.0, 0.0, None);
    for run in runs.iter().filter(|run| !run.is_empty()) {
        let mean = |of: fn(&Point) -> f64| run.iter().map(of).sum::<f64>() / run.len() as f64;
        let center = (mean(|point| point.0), mean(|point| point.1));
        first_center.get_or_insert(center);
        for (x, y) in run {
            spread += (x - center.0).powi(2);
            covariance += (x - center.0) * (y - center.1);
        }
    }
    let slope = if spread > 0.0 {
        covariance / spread
    } else {
        0.0
    };
    let (x, y) = first_center.unwrap_or_default();
    (y - slope * x, slope)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_step_is_not_drift() {
        let runs = [
            vec![],
            vec![(0.0, 1.0), (1.0, 3.0)],
            vec![(2.0, 105.0), (3.0, 107.0)],
        ];
        assert_eq!(super::steady_line(&runs), (1.0, 2.0));
    }
}
