//! Summing up and reporting what benchmarks measure.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// The least sample that `percent` of the samples do not exceed; NaN if there are none.
pub fn percentile(samples: &[f64], percent: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (percent * sorted.len() as f64 / 100.0).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The geometric mean of some positive samples, and its 95% confidence interval if there are
/// several. The mean of the ratios of two series is then also the ratio of their means.
pub fn estimate(samples: &[f64]) -> (f64, Option<[f64; 2]>) {
    /// Student's t for 1 to 10 degrees of freedom. For more, the last is a little too wide.
    const T: [f64; 10] = [12.71, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];
    let count = samples.len() as f64;
    let mean = samples.iter().map(|it| it.ln()).sum::<f64>() / count;
    let variance = samples.iter().map(|it| (it.ln() - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let t = samples.len().checked_sub(2).map(|at| T[at.min(T.len() - 1)]);
    let margin = t.map(|t| t * (variance / count).sqrt());
    (mean.exp(), margin.map(|it| [(mean - it).exp(), (mean + it).exp()]))
}

/// A duration in milliseconds.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The resident memory of a process.
pub fn resident_megabytes(process: u32) -> Result<f64> {
    megabytes(process, "VmRSS:")
}

fn megabytes(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
    Ok(kibibytes.context("reading resident memory")? * 1024.0 / 1e6)
}

/// The most resident memory that a process has had.
pub fn peak_megabytes(process: u32) -> Result<f64> {
    megabytes(process, "VmHWM:")
}

/// The processor time that a process has used.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// A benchmark's result. It displays as a table for people, then one line of JSON.
pub struct Report {
    title: String,
    figures: Vec<Figure>,
}

/// One row of a [`Report`].
pub struct Figure {
    key: String,
    description: String,
    value: f64,
    interval: Option<[f64; 2]>,
    verdict: String,
}

impl Report {
    /// An empty report. The title says what was measured, and under what load.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), figures: Vec::new() }
    }

    /// Adds a figure: its key in the JSON, and its description in the table.
    pub fn add(&mut self, key: &str, description: &str, value: f64) -> &mut Figure {
        let (key, description) = (key.to_owned(), description.to_owned());
        self.figures.push_mut(Figure {
            key,
            description,
            value,
            interval: None,
            verdict: String::new(),
        })
    }

    /// Adds the [`estimate`] from one sample of each round. The JSON has the interval under
    /// `KEY_low` and `KEY_high`.
    pub fn add_rounds(
        &mut self,
        key: &str,
        description: &str,
        samples: impl IntoIterator<Item = f64>,
    ) -> &mut Figure {
        let (value, interval) = estimate(&Vec::from_iter(samples));
        let figure = self.add(key, description, value);
        figure.interval = interval;
        figure
    }
}

impl Figure {
    /// Shows whether the figure stays within a target.
    pub fn at_most(&mut self, target: f64) {
        self.judge("at most", target, self.value <= target);
    }

    /// Shows whether the figure reaches a target.
    pub fn at_least(&mut self, target: f64) {
        self.judge("at least", target, self.value >= target);
    }

    fn judge(&mut self, bound: &str, target: f64, met: bool) {
        let is_close = self.interval.is_some_and(|[low, high]| low < target && target < high);
        let doubt = if is_close { ", but the interval includes the target" } else { "" };
        self.verdict = format!("  {bound} {target}: {}{doubt}", if met { "met" } else { "MISSED" });
    }
}

/// Counts are whole, and measurements keep a few digits.
fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 1000.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}\n", self.title)?;
        let width = self.figures.iter().map(|row| row.description.chars().count()).max();
        let width = width.unwrap_or_default();
        let mut json = Map::new();
        for figure in &self.figures {
            let (value, interval) =
                (rounded(figure.value), figure.interval.map(|it| it.map(rounded)));
            write!(out, "  {:width$} {value:>10}", figure.description)?;
            json.insert(figure.key.clone(), value.parse().unwrap_or_default());
            if let Some([low, high]) = interval {
                write!(out, "  ({low} to {high})")?;
                json.insert(format!("{}_low", figure.key), low.parse().unwrap_or_default());
                json.insert(format!("{}_high", figure.key), high.parse().unwrap_or_default());
            }
            writeln!(out, "{}", figure.verdict)?;
        }
        write!(out, "\n{}", Value::Object(json))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_sample_of_the_nearest_rank() {
        let samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        let found = [0.0, 50.0, 99.0, 100.0].map(|percent| percentile(&samples, percent));
        assert_eq!(found, [1.0, 100.0, 198.0, 200.0]);
        assert!(percentile(&[], 50.0).is_nan());
    }

    #[test]
    fn an_estimate_is_the_geometric_mean_with_students_interval() {
        // The logarithms 1, 2 and 3 have the mean 2 and the standard error 1/√3.
        let (mean, interval) = estimate(&[1.0, 2.0, 3.0].map(f64::exp));
        let [low, high] = interval.unwrap();
        assert_eq!(
            [low, mean, high].map(|it| format!("{:.3}", it.ln())),
            ["-0.484", "2.000", "4.484"]
        );
        assert_eq!(estimate(&[1.0]), (1.0, None));
    }

    #[test]
    fn a_report_judges_its_targets_and_ends_in_a_line_of_json() {
        let mut report = Report::new("Title");
        report.add("failed", "Failed", 0.0).at_most(0.0);
        report.add("ratio", "A ratio", 4.98765).at_least(5.0);
        report.add("unknown", "Unknown", f64::NAN).at_most(1.0);
        report.add_rounds("mean", "A mean", [1.0, 1.0]);
        let expected = [
            "Title",
            "",
            "  Failed           0  at most 0: met",
            "  A ratio      4.988  at least 5: MISSED",
            "  Unknown        NaN  at most 1: MISSED",
            "  A mean           1  (1 to 1)",
            "",
            r#"{"failed":0,"mean":1,"mean_high":1,"mean_low":1,"ratio":4.988,"unknown":null}"#,
        ];
        assert_eq!(report.to_string().lines().collect::<Vec<_>>(), expected);
    }
}
