//! Prometheus series: as people select them, and as the text format lists them.

use anyhow::{Context, Result, bail, ensure};

/// A metric's name with filters on its labels: `requests{pool="a",route!="admin"}`.
#[derive(Debug, Clone, PartialEq)]
pub struct Series {
    /// The metric's name.
    pub name: String,
    labels: Vec<Label>,
}

#[derive(Debug, Clone, PartialEq)]
struct Label {
    key: String,
    equals: bool,
    value: String,
}

impl Series {
    /// Reads one series, or several with `+` between.
    pub fn parse_sum(mut text: &str) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        loop {
            let (series, rest) = Self::take(text)?;
            all.push(series);
            match rest.strip_prefix('+') {
                Some(more) => text = more,
                None if rest.is_empty() => return Ok(all),
                None => bail!("put `+` between series"),
            }
        }
    }

    /// The value on one line of the text format, if that is a sample of this series.
    pub fn value_in<'a>(&self, line: &'a str) -> Result<Option<&'a str>> {
        if !line.trim_start().starts_with(&self.name) {
            return Ok(None);
        }
        let (sample, rest) = Self::take(line)?;
        let passes = |filter: &Label| {
            let found = sample.labels.iter().find(|it| it.key == filter.key);
            (found.map_or("", |it| &it.value) == filter.value) == filter.equals
        };
        let value = rest.split_whitespace().next().unwrap_or_default();
        Ok((sample.name == self.name && self.labels.iter().all(passes)).then_some(value))
    }

    /// The series at the start of some text, and the rest.
    fn take(text: &str) -> Result<(Self, &str)> {
        let (name, rest) = take_name(text).context("a metric's name is missing")?;
        let mut series = Self { name: name.into(), labels: Vec::new() };
        let Some(mut rest) = rest.strip_prefix('{') else { return Ok((series, rest)) };
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t']);
            if let Some(after) = rest.strip_prefix('}') {
                return Ok((series, after.trim_start()));
            }
            let (key, after) = take_name(rest).context("a label's name or `}` is missing")?;
            let equals = after.starts_with('=');
            let quoted = after.strip_prefix('=').or(after.strip_prefix("!="));
            let quoted = quoted.and_then(|it| it.trim_start().strip_prefix('"'));
            let value;
            (value, rest) = take_value(quoted.context(r#"write a label as a="b" or a!="b""#)?)?;
            series.labels.push(Label { key: key.into(), equals, value });
        }
    }
}

fn take_name(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let end = text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_' && it != ':');
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (!name.is_empty()).then(|| (name, rest.trim_start()))
}

/// Reads up to the closing quote.
fn take_value(text: &str) -> Result<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        let next = characters.next();
        ensure!(next.is_some(), "a closing quote is missing");
        match next {
            Some('"') => return Ok((value, characters.as_str())),
            Some('\\') => {
                value.extend(characters.next().map(|it| if it == 'n' { '\n' } else { it }))
            }
            other => value.extend(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_if_it_has_the_name_and_passes_every_filter() {
        let sum =
            Series::parse_sum(r#"v:running{pool="a+\"}", route != "admin"} + other"#).unwrap();
        assert_eq!(sum.len(), 2);
        for (line, value) in [
            (r#"v:running{pool="a+\"}"} 3 1700000000"#, Some("3")),
            (r#" v:running { route="web",pool="a+\"}", } 4e0"#, Some("4e0")),
            (r#"v:running{pool="a+\"}",route="admin"} 5"#, None),
            (r#"v:running_total{pool="a+\"}"} 6"#, None),
            ("v:running 7", None),
            ("# HELP v:running {", None),
        ] {
            assert_eq!(sum[0].value_in(line).unwrap(), value, "{line}");
        }
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for text in ["", "a b", "a +", "a{", r#"a{b=~"c"}"#, r#"a{b="c}"#, "sum(a)", "a{b=c}"] {
            assert!(Series::parse_sum(text).is_err(), "{text}");
        }
    }
}
