//! Draws how the speed of writes goes with their size, and with the number of QPs.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::rows::{CROWDS, MIB, SIZES, size_name};
use crate::table::Table;

/// A point of a curve: its place, its row, and how much of the vertical unit one operation is.
type Point = (usize, String, f64);

pub fn draw_all(table: &Table, folder: &Path) -> Result<()> {
    let sized = |size| {
        let row = format!("RC write, {}", size_name(size));
        (size, row, size as f64 / MIB as f64)
    };
    let crowded = |count| {
        let row = format!("RC write in lists of 32 among {count} QPs, 64 B");
        (count, row, 1e-3)
    };
    let (sizes, crowds) = (SIZES.map(sized), CROWDS.map(crowded));
    draw(table, &folder.join("sizes.svg"), ["bytes", "MiB/s"], &sizes)?;
    draw(table, &folder.join("qps.svg"), ["QPs", "k/s"], &crowds)
}

fn draw(table: &Table, path: &Path, [across, up]: [&str; 2], points: &[Point]) -> Result<()> {
    let columns = table.columns.iter().map(|it| (it.name(), &it.figures));
    let curve = |(name, figures): (String, &Vec<_>)| {
        let place =
            |(x, row, amount): &Point| Some((*x as f64, amount / table.find(figures, row)?.value));
        (name, points.iter().filter_map(place).collect::<Vec<_>>())
    };
    let curves = columns.chain([("host memcpy".into(), &table.memcpy)]);
    let curves: Vec<_> = curves.map(curve).filter(|it| it.1.len() > 1).collect();
    let heights = || curves.iter().flat_map(|it| &it.1).map(|point| point.1);
    let (Some(least), Some(most)) = (heights().reduce(f64::min), heights().reduce(f64::max)) else {
        return Ok(());
    };

    let page = SVGBackend::new(path, (760, 480)).into_drawing_area();
    page.fill(&WHITE)?;
    let widths = points[0].0 as f64..points[points.len() - 1].0 as f64;
    let mut chart = ChartBuilder::on(&page)
        .margin(24)
        .x_label_area_size(40)
        .y_label_area_size(70)
        .build_cartesian_2d(widths.log_scale(), (least / 4.0..most * 1.5).log_scale())?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).x_desc(across).y_desc(up).draw()?;
    for (index, (name, curve)) in curves.into_iter().enumerate() {
        let style = Palette99::pick(index).stroke_width(2);
        (chart.draw_series(LineSeries::new(curve, style))?)
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).draw()?;
    Ok(page.present()?)
}
