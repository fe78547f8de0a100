//! Reads `null` as the API server does: as the empty value of whatever was expected.
//!
//! Manifests are full of nulls, such as a `securityContext:` that a Helm chart left empty.

use std::borrow::Cow;
use std::ops::Deref;

use serde::{Deserialize, Deserializer};

/// A `T`, or its default in place of `null`.
#[derive(Default)]
pub struct Lenient<T>(T);

/// A list that may be null and may hold nulls.
pub type List<T> = Lenient<Vec<Lenient<T>>>;

/// A string that may be null.
pub type Text<'a> = Lenient<Str<'a>>;

/// A string that is copied only if it has escapes. A bare `Cow` inside another type always is.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl<T> Deref for Lenient<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Str<'_> {
    /// The text itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
