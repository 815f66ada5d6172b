//! Draws our curve over the published points, and the error below it.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::Point;

pub fn draw(path: &Path, unit: &str, points: &[Point]) -> Result<()> {
    let page = SVGBackend::new(path, (760, 520)).into_drawing_area();
    page.fill(&WHITE)?;
    let (above, below) = page.split_vertically(340);
    let sizes = 0.0..24.0;
    let series = |value: fn(&Point) -> f64| {
        let place = move |point: &Point| ((point.bytes as f64).log2(), value(point));
        points.iter().map(place)
    };
    let size = |power: &f64| {
        let power = *power as usize;
        format!("{} {}", 1 << (power % 10), ["B", "KiB", "MiB"][power / 10])
    };

    let figures = || points.iter().flat_map(|it| [it.ours, it.published]);
    let (least, most) = (
        figures().fold(f64::MAX, f64::min),
        figures().fold(0.0, f64::max),
    );
    let mut chart = ChartBuilder::on(&above)
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(70)
        .build_cartesian_2d(sizes.clone(), (least / 1.5..most * 1.5).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).x_label_formatter(&size);
    mesh.y_desc(unit).draw()?;
    let dot = |at| Circle::new(at, 4, BLACK);
    (chart.draw_series(series(|it| it.published).map(dot))?)
        .label("published")
        .legend(|(x, y)| Circle::new((x + 8, y), 4, BLACK));
    (chart.draw_series(LineSeries::new(series(|it| it.ours), BLUE.stroke_width(2)))?)
        .label("vrnic")
        .legend(|(x, y)| PathElement::new([(x, y), (x + 16, y)], BLUE.stroke_width(2)));
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).draw()?;

    let widest = points
        .iter()
        .map(|it| it.error().abs())
        .fold(10.0, f64::max)
        * 1.1;
    let mut chart = ChartBuilder::on(&below)
        .margin(12)
        .x_label_area_size(24)
        .y_label_area_size(70)
        .build_cartesian_2d(sizes, -widest..widest)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).x_label_formatter(&size);
    mesh.y_labels(7).y_desc("error, %").draw()?;
    chart.draw_series(LineSeries::new(series(Point::error), RED.stroke_width(2)))?;
    Ok(page.present()?)
}
