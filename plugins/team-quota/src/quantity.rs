//! Amounts as a manifest writes them.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a quantity, such as 8, 500m or 64Gi")]
enum Quantity {
    Number(f64),
    Text(String),
}

/// By resource, in the units of [`Amount`](quarterdeck_sdk::Amount).
pub fn amounts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, i64>, D::Error> {
    let read = |(name, quantity): (String, Quantity)| {
        let number = match quantity {
            Quantity::Number(number) => Some(number),
            Quantity::Text(text) => parse(&text),
        };
        let scaled = number
            .filter(|it| it.is_finite() && *it >= 0.0)
            .map(|it| if name == "cpu" { it * 1000.0 } else { it });
        let mistake =
            || Error::custom(format!("{name}: write a quantity, such as 8, 500m or 64Gi"));
        let amount = scaled.ok_or_else(mistake)?.round() as i64;
        Ok((name, amount))
    };
    Option::<BTreeMap<_, _>>::deserialize(deserializer)?.into_iter().flatten().map(read).collect()
}

fn parse(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |all: [&str; 6]| all.iter().position(|it| *it == suffix).map(|it| it as i32 + 1);
    let factor = match suffix {
        "" => 1.0,
        "m" => 0.001,
        _ if suffix.ends_with('i') => 1024_f64.powi(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])?),
        _ => 1000_f64.powi(power(["k", "M", "G", "T", "P", "E"])?),
    };
    Some(number.parse::<f64>().ok()? * factor)
}
