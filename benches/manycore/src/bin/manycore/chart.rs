//! The chart of speed-up against cores: a panel for each race.

use anyhow::Result;
use plotters::prelude::*;

use crate::race::{Cell, Race};

const PANEL: (u32, u32) = (300, 250);
const COLUMNS: usize = 3;
const FONT: &str = "sans-serif";

/// A line's name, its colour and its frame time.
type Curve = (&'static str, RGBColor, fn(&Cell) -> f64);

const CURVES: [Curve; 3] = [
    ("bound", RGBColor(0xaa, 0xaa, 0xaa), |cell| cell.bound_ns),
    ("rayon", RGBColor(0x1f, 0x77, 0xb4), |cell| cell.rayon.frame_ns),
    ("engine-jobs", RGBColor(0xd6, 0x27, 0x28), |cell| cell.ours.frame_ns),
];

pub fn speed_ups(races: &[Race]) -> Result<String> {
    let (mut svg, columns) = (String::new(), races.len().min(COLUMNS));
    let rows = races.len().div_ceil(columns);
    let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32 + 36);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    let panels = page.titled("Simulated speed-up", (FONT, 24))?.split_evenly((rows, columns));
    for (index, (race, panel)) in races.iter().zip(&panels).enumerate() {
        let cores = Vec::from_iter(race.cells.iter().map(|cell| cell.cores as f64));
        let highest =
            race.cells.iter().map(|cell| race.work_ns / cell.bound_ns).fold(1.0, f64::max);
        let across = 0.0..1.05 * cores.iter().copied().fold(1.0, f64::max);
        let mut chart = ChartBuilder::on(panel)
            .caption(format!("{}, {} ns a transfer", race.frame, race.transfer_ns), (FONT, 16))
            .margin(10)
            .x_label_area_size(38)
            .y_label_area_size(34)
            .build_cartesian_2d(across, 0.0..1.05 * highest)?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh().label_style((FONT, 14)).x_desc("cores").y_labels(5);
        mesh.x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
        for (name, colour, nanos) in CURVES {
            let points =
                race.cells.iter().map(|cell| (cell.cores as f64, race.work_ns / nanos(cell)));
            let style = colour.stroke_width(2).filled();
            chart
                .draw_series(LineSeries::new(points, style).point_size(2))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        if index == 0 {
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14)).draw()?;
        }
    }
    page.present()?;
    drop((panels, page));
    Ok(svg)
}
