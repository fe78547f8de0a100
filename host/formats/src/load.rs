//! Where a pod says how much work it has in progress.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Deserialize;

use crate::is_name;
use crate::series::Series;
use crate::text::one_line;

const KNATIVE_PORT: u16 = 9090;
const MAX_LENGTH: usize = 2048;

/// One line, the same in an annotation and in a plugin's `.yaml`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum LoadSource {
    /// `annotation:KEY`: a number in one of the pod's annotations.
    Annotation(String),
    /// An HTTP GET to the pod.
    Probe(Probe),
}

/// What to ask a pod, and how to read its reply.
#[derive(Debug, Clone, PartialEq)]
pub struct Probe {
    /// A number, or the name of a container's port.
    pub port: String,
    /// It starts with a slash.
    pub path: String,
    /// What the reply holds.
    pub format: Format,
}

/// What a probe's reply holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Format {
    /// `knative[:PORT]`: the protobuf message of Knative's queue-proxy.
    Knative,
    /// `http:PORT[/PATH]`: a plain number.
    Number,
    /// `prometheus:PORT[/PATH] SERIES + SERIES`: the sum of some series.
    Prometheus(Vec<Series>),
}

impl LoadSource {
    /// Knative's queue-proxy, on its usual port.
    pub fn knative() -> Self {
        let port = KNATIVE_PORT.to_string();
        Self::Probe(Probe { port, path: "/metrics".into(), format: Format::Knative })
    }

    fn parse(text: &str) -> Result<Self> {
        ensure!(text.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
        let (head, series) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let (kind, place) = head.split_once(':').unwrap_or((head, ""));
        ensure!(kind == "prometheus" || series.is_empty(), "only `prometheus` takes a space");
        let (format, usual_path) = match kind {
            "knative" if place.is_empty() => return Ok(Self::knative()),
            "annotation" if !place.is_empty() => return Ok(Self::Annotation(place.into())),
            "knative" => (Format::Knative, "/metrics"),
            "http" => (Format::Number, "/"),
            "prometheus" => (Format::Prometheus(Series::parse_sum(series)?), "/metrics"),
            _ => bail!(
                "write `knative`, `http:PORT/PATH`, `prometheus:PORT/PATH SERIES` or `annotation:KEY`"
            ),
        };
        let (port, path) = place.find('/').map_or((place, usual_path), |at| place.split_at(at));
        let is_number = port.parse::<u16>().is_ok_and(|number| number > 0);
        let is_named = is_name(port) && !port.contains('.') && port.contains(char::is_alphabetic);
        ensure!(is_number || is_named, "a port must follow `{kind}:`; the host is always the pod");
        ensure!(path.bytes().all(|it| it.is_ascii_graphic()), "the path must be plain ASCII");
        Ok(Self::Probe(Probe { port: port.into(), path: path.into(), format }))
    }
}

impl FromStr for LoadSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        Self::parse(text).with_context(|| format!("`{}` is not a load source", one_line(text, 100)))
    }
}

impl TryFrom<String> for LoadSource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map_err(|error| format!("{error:#}"))
    }
}

/// A load as text. One that is negative or not finite says nothing about being idle.
pub fn amount(text: &str) -> Result<f64> {
    let number = text.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    number.with_context(|| format!("`{}` is not a number from 0 up", one_line(text.trim(), 40)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_usual_port_and_path() {
        let place = |text: &str| match text.parse().unwrap() {
            LoadSource::Probe(Probe { port, path, .. }) => format!("{port} {path}"),
            LoadSource::Annotation(key) => key,
        };
        let texts = ["knative\n", "knative:1", "http:web", "http:80/a?b=c", "prometheus:9 up"];
        assert_eq!(
            texts.map(place),
            ["9090 /metrics", "1 /metrics", "web /", "80 /a?b=c", "9 /metrics"]
        );
        assert_eq!(place("annotation:example.com/jobs"), "example.com/jobs");
    }

    #[test]
    fn no_source_can_name_another_host() {
        for text in
            ["http://a/b", "http:a.example/b", "http:a:80", "http:0", "http:80@a", "", "true"]
        {
            assert!(text.parse::<LoadSource>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_finite_number_from_zero_up_is_a_load() {
        assert_eq!(amount(" 1.5e1\r\n").unwrap(), 15.0);
        assert!(["", "-1", "NaN", "inf", "idle"].iter().all(|text| amount(text).is_err()));
    }
}
