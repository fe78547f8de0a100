//! Modules that a `.yaml` names instead of having them beside it.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

/// The `source` of a `.yaml`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Source {
    /// `oci://REGISTRY/REPOSITORY@DIGEST` or `oci://REGISTRY/REPOSITORY:TAG`.
    Oci(Artifact),
    /// `stock:NAME`: a plugin that came with the daemon.
    Stock(String),
}

/// An OCI reference.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Artifact {
    /// The host, with its port if it has one.
    pub registry: String,
    /// The path in the registry.
    pub repository: String,
    /// `sha256:` and the hash of the manifest, or else a tag.
    pub reference: String,
}

impl TryFrom<String> for Source {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        // As Kubewarden writes it.
        let text = text
            .trim()
            .strip_prefix("registry://")
            .map_or(text.clone(), |it| format!("oci://{it}"));
        let text = text.trim();
        if let Some(name) = text.strip_prefix("stock:").map(str::trim) {
            ensure!(quarterdeck_formats::is_name(name), "write it like stock:pod-security");
            return Ok(Self::Stock(name.into()));
        }
        let Some((name, digest)) = text.strip_prefix("oci://").unwrap_or(text).split_once('@')
        else {
            // Without the scheme, any image's name would pass for a source.
            let name = text.strip_prefix("oci://").context(Artifact::UNPINNED)?;
            let (registry, repository, tag) = Artifact::split_name(name)?;
            return Ok(Self::oci(registry, repository, tag.context(Artifact::UNPINNED)?));
        };
        let is_hex = |it: char| matches!(it, '0'..='9' | 'a'..='f');
        if !digest
            .strip_prefix("sha256:")
            .is_some_and(|it| it.len() == 64 && it.chars().all(is_hex))
        {
            bail!("its digest must be `sha256:` and 64 lower-case hexadecimal digits");
        }
        let (registry, repository, _tag) = Artifact::split_name(name)?;
        Ok(Self::oci(registry, repository, digest))
    }
}

impl Source {
    /// A module in a registry, by digest or by tag.
    pub fn oci(registry: &str, repository: &str, reference: &str) -> Self {
        let [registry, repository, reference] = [registry, repository, reference].map(String::from);
        Self::Oci(Artifact { registry, repository, reference })
    }
}

impl Artifact {
    /// Why a tag is refused.
    pub const UNPINNED: &str = "it must be pinned by digest, as `quarterdeck push` prints it; \
        `oci://NAME:TAG` is accepted only where `registries.signatures` is set";

    /// The digest that pins it, so that it means the same bytes on every replica.
    pub fn digest(&self) -> Option<&str> {
        self.reference.starts_with("sha256:").then_some(&self.reference)
    }

    /// The registry, the repository and the tag of `HOST/PATH[:TAG]`. There is no default registry.
    // Not `oci_spec`'s `Reference`: it refuses IPv6 hosts, sends a name without a host to Docker
    // Hub, and adds eleven crates to the build.
    pub fn split_name(name: &str) -> Result<(&str, &str, Option<&str>)> {
        let (registry, path) = name.split_once('/').unwrap_or_default();
        let (repository, tag) = path.split_once(':').map_or((path, None), |it| (it.0, Some(it.1)));
        let is_word = |text: &str, others: &str| {
            text.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '[' || it == '_')
                && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        let is_valid = name.len() <= 400
            && is_word(registry, ".-:[]")
            && (registry.contains(['.', ':']) || registry == "localhost")
            && repository.split('/').all(|it| is_word(it, "._-") && it == it.to_lowercase())
            && tag.is_none_or(|it| is_word(it, "._-"));
        if !is_valid {
            bail!("write its name like registry.example.com/team/plugin, in lower case");
        }
        Ok((registry, repository, tag))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Oci(it) => {
                let mark = if it.digest().is_some() { '@' } else { ':' };
                write!(formatter, "oci://{}/{}{mark}{}", it.registry, it.repository, it.reference)
            }
            Self::Stock(name) => write!(formatter, "stock:{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_needs_a_registry_and_a_digest_or_a_tag() {
        let digest = format!("sha256:{}", "0a".repeat(32));
        let parse = |name: &str| Source::try_from(name.replace("DIGEST", &digest));
        for name in ["oci://a.io:5/b/c@DIGEST", "a.io:5/b/c:v1.2@DIGEST\n"] {
            assert_eq!(parse(name).unwrap().to_string(), format!("oci://a.io:5/b/c@{digest}"));
        }
        assert_eq!(parse("oci://a.io/b:v1").unwrap().to_string(), "oci://a.io/b:v1");
        assert!(parse("oci://a.io/b").is_err());
        let bad =
            ["a.io/b:v1", "a.io/b@sha256:0a", "b/c@DIGEST", "a.io/../b@DIGEST", "a.io/B@DIGEST"];
        for name in
            bad.into_iter().chain(["https://a.io/b@DIGEST", "a.io/b?c@DIGEST", "stock:../a"])
        {
            assert!(parse(name).is_err(), "{name}");
        }
    }
}
