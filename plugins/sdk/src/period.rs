//! A length of time in a plugin's settings.

use std::{fmt, time};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::Duration;

/// Reads from, and shows as, text such as `90s` or `1h 30m`. It holds milliseconds.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    /// This many minutes.
    pub const fn minutes(minutes: u64) -> Self {
        Self(minutes * 60_000)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        // `10M` would be ten months.
        let parsed = humantime::parse_duration(&text)
            .ok()
            .filter(|_| !text.contains('M'))
            .and_then(|it| it.as_millis().try_into().ok());
        let mistake = || Error::custom(format!("`{text}` is not a duration; write one like 30m"));
        parsed.map(Self).ok_or_else(mistake)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(time::Duration::from_millis(self.0)).fmt(formatter)
    }
}
