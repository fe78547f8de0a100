//! Configuration files: one YAML document, read strictly.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use crate::file::{self, MIB};
use crate::yaml;

/// The largest configuration file, in bytes.
pub const MAX_SIZE: u64 = MIB;

/// Parses a configuration file. One that is empty, or all comments, gives the defaults.
///
/// An error has the line and the cause. For an unknown key it names the nearest known one.
pub fn parse<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T> {
    let mut documents = yaml::documents(&file::decode(bytes)?)?;
    ensure!(documents.len() <= 1, "it has {} YAML documents; keep one", documents.len());
    Ok(documents.pop().unwrap_or_default())
}

/// Parses a file of several documents. Each comes with the line that it starts on.
pub fn parse_each<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<(u64, T)>> {
    let documents = yaml::documents::<serde_saphyr::Spanned<T>>(&file::decode(bytes)?)?;
    Ok(documents.into_iter().map(|it| (it.referenced.line(), it.value)).collect())
}

/// YAML that reads back as the same value.
pub fn write(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// For `deserialize_with`: a key with nothing after it counts as absent.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// For `deserialize_with`: a key with nothing after it counts as empty, so that a restriction whose
/// lines were commented out is not switched off.
pub fn present<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    or_default(deserializer).map(Some)
}

/// For `deserialize_with`: a duration with its unit, such as `100ms` or `1m 30s`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let parse = |text: String| {
        // `10M` would be ten months.
        humantime::parse_duration(&text).ok().filter(|_| !text.contains('M')).ok_or_else(|| {
            D::Error::custom(format!("`{text}` is not a duration; write one like 100ms or 2s"))
        })
    };
    Option::<String>::deserialize(deserializer)?.map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    struct Sample {
        on_failure: Option<String>,
        #[serde(deserialize_with = "duration")]
        timeout: Option<Duration>,
        #[serde(deserialize_with = "or_default")]
        users: Vec<String>,
    }

    fn error(text: &str) -> String {
        parse::<Sample>(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn a_file_with_nothing_in_it_gives_the_defaults() {
        for text in ["", "\u{feff}", "# later\n", "---\n", "{}", "users:\ntimeout:\n"] {
            assert_eq!(parse::<Sample>(text.as_bytes()).unwrap(), Sample::default(), "{text:?}");
        }
    }

    #[test]
    fn an_unknown_key_names_its_line_and_the_nearest_known_key() {
        assert_eq!(
            error("timeout: 1s\non_failure: deny\n"),
            "line 2: unknown key `on_failure`; did you mean `onFailure`?"
        );
    }

    #[test]
    fn a_duration_needs_its_unit() {
        let error = error("users: []\ntimeout: 100\n");
        assert!(error.starts_with("line 2: `100` is not a duration"), "{error}");
    }

    #[test]
    fn a_repeated_key_or_a_second_document_is_refused_rather_than_dropped() {
        assert!(error("timeout: 1s\ntimeout: 2s\n").starts_with("line 2: duplicate"));
        assert_eq!(error("timeout: 1s\n---\ntimeout: 2s\n"), "it has 2 YAML documents; keep one");
    }
}
