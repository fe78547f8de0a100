//! Draws how many pods ran and waited through the phases.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::jobs::Job;
use super::observer::{Census, State};

/// More would only make the file larger.
const MAX_POINTS: usize = 300;

pub fn draw(file: &Path, nodes: usize, history: &[(f64, Census)], phases: &[f64]) -> Result<()> {
    let (end, top) = (history.last().map_or(1.0, |(seconds, _)| *seconds), nodes as f64 * 1.25);
    let canvas = SVGBackend::new(file, (900, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(format!("Training and inference on {nodes} nodes"), ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut axes = chart.configure_mesh();
    axes.disable_mesh().x_desc("seconds").y_desc("pods");
    axes.x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
    for (phase, &start) in (1..).zip(phases) {
        chart.draw_series(LineSeries::new([(start, 0.0), (start, top)], BLACK.mix(0.2)))?;
        chart.draw_series([Text::new(format!(" {phase}"), (start, top), ("sans-serif", 16))])?;
    }

    let running = |job| move |census: &Census| census.count(job, State::Running);
    let mut line = |label: &str, colour: RGBColor, count: &dyn Fn(&Census) -> usize| {
        let sampled = history.iter().step_by(history.len() / MAX_POINTS + 1).chain(history.last());
        let points = sampled.map(|(seconds, census)| (*seconds, count(census) as f64));
        let style = colour.stroke_width(2);
        let series = chart.draw_series(LineSeries::new(points, style))?;
        series.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        anyhow::Ok(())
    };
    line("training runs", RGBColor(0, 114, 178), &running(Job::Training))?;
    line("inference runs", RGBColor(0, 158, 115), &running(Job::Inference))?;
    line("pending", RGBColor(213, 94, 0), &Census::waiting)?;
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::Coordinate(20, 18)).background_style(WHITE).draw()?;
    Ok(canvas.present()?)
}
