//! Each program's error in each case, on a logarithmic scale.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::figures::{Figure, Program, Results, median};
use crate::table::time;

const ROW_PIXELS: u32 = 17;
const LABEL_PIXELS: u32 = 280;

fn color(program: Program) -> RGBColor {
    match program {
        Program::Unisono => RGBColor(0, 114, 178),
        Program::Ptp4l => RGBColor(130, 130, 130),
        _ => RGBColor(213, 94, 0),
    }
}

pub fn draw(results: &Results, path: &Path) -> Result<(), Box<dyn Error>> {
    let rows: usize = results.0.values().map(|each| each.len() + 1).sum();
    let area = SVGBackend::new(path, (860, 70 + ROW_PIXELS * rows as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let caption = "Measured error: the dot is the median, and the line ends at p99";
    let mut chart = ChartBuilder::on(&area)
        .caption(caption, ("sans-serif", 19))
        .margin(10)
        .margin_left(LABEL_PIXELS)
        .margin_right(30)
        .x_label_area_size(24)
        .build_cartesian_2d((1.0..3e7).log_scale(), -(rows as f64)..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|&nanos| time(nanos).replace(".0", ""))
        .draw()?;

    let mut y = 0.0;
    for (case, programs) in &results.0 {
        for (row, (&program, runs)) in programs.iter().enumerate() {
            y -= 1.0;
            let (axis, height) = chart.backend_coord(&(1.0, y));
            let style = |color: RGBColor, side| {
                let font = ("sans-serif", 15).into_font().color(&color);
                font.pos(Pos::new(side, VPos::Center))
            };
            if row == 0 {
                area.draw_text(&case.to_string(), &style(BLACK, HPos::Left), (10, height))?;
            }
            let (name, color) = (program.to_string(), color(program));
            area.draw_text(&name, &style(color, HPos::Right), (axis - 8, height))?;
            let point =
                |figure: Figure| Some((median(runs.iter().filter_map(figure))?.max(1.0), y));
            if let (Some(middle), Some(tail)) =
                (point(|run| run.median_error), point(|run| run.p99_error))
            {
                chart.draw_series([PathElement::new([middle, tail], color.stroke_width(3))])?;
                chart.draw_series([Circle::new(middle, 5, color.filled())])?;
            }
        }
        y -= 1.0;
    }
    Ok(area.present()?)
}
