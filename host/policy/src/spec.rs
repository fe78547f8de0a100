//! A plugin as any source describes it: a name, a module and a configuration.

use std::fmt;
use std::sync::Arc;

use anyhow::Error;
use quarterdeck_formats::{config, file};
use quarterdeck_sandbox::Module;

use serde_json::{Map, Value};

use crate::config::PluginConfig;
use crate::source::Source;

/// What should be loaded under one name.
pub struct PluginSpec {
    /// The name in metrics, Events and messages.
    pub name: String,
    /// The code.
    pub module: ModuleSpec,
    /// How the operator wants the plugin run.
    pub config: Result<PluginConfig, InvalidConfig>,
    /// What an error about the module starts with, such as `labels.wasm`.
    pub origin: String,
}

/// The code of a plugin, as far as its source could get it.
pub enum ModuleSpec {
    /// The bytes of a `.wasm` file.
    Wasm(Vec<u8>),
    /// A module that is compiled already.
    Compiled(Arc<Module>),
    /// The first pull has not ended.
    Pulling,
    /// The source could not get the module.
    Unreadable(Error),
}

/// A configuration that cannot be used. Whatever can be read of it still says which decisions the
/// plugin's failure blocks.
pub struct InvalidConfig {
    pub(crate) error: Error,
    pub(crate) salvaged: Result<Box<PluginConfig>, SalvagedKeys>,
}

impl InvalidConfig {
    /// A text that does not parse, or `None` for one that could not be read.
    pub fn unreadable(error: Error, yaml: Option<&[u8]>) -> Self {
        Self { error, salvaged: Err(SalvagedKeys::of(yaml)) }
    }

    /// A configuration that is valid in itself, and that its source refuses.
    pub fn refused(error: Error, config: PluginConfig) -> Self {
        Self { error, salvaged: Ok(config.into()) }
    }

    /// The keys that are right in themselves.
    pub fn valid_part(&self) -> PluginConfig {
        match &self.salvaged {
            Ok(config) => PluginConfig::clone(config),
            Err(salvaged) => PluginConfig::of_valid_keys(salvaged.keys.clone()),
        }
    }

    /// Whether the text has a `source`, perhaps under a misspelt key or with a mistake in it.
    pub fn names_a_source(&self) -> bool {
        match &self.salvaged {
            Ok(config) => config.source.is_some(),
            Err(salvaged) => salvaged.has_source,
        }
    }
}

impl fmt::Display for InvalidConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.error)
    }
}

/// The top-level keys of a `.yaml` that has a mistake.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SalvagedKeys {
    pub keys: Map<String, Value>,
    /// Whether the file is well-formed, so that a key which is absent was not written.
    pub is_complete: bool,
    has_source: bool,
}

impl SalvagedKeys {
    pub fn of(yaml: Option<&[u8]>) -> Self {
        let parse = |bytes: &[u8]| config::parse::<Map<String, Value>>(bytes).ok();
        let whole = yaml.and_then(parse);
        let is_complete = whole.is_some();
        let mut has_source = false;
        let mut keys = whole.unwrap_or_else(|| {
            // A slip in one block leaves the others as they were meant.
            let text = file::decode(yaml.unwrap_or_default()).unwrap_or_default();
            let lines = Vec::from_iter(text.lines());
            let blocks = lines.chunk_by(|_, next| !next.starts_with(char::is_alphabetic));
            let read = |block: &[&str]| parse(block.join("\n").as_bytes());
            let salvage = |block: &[&str]| {
                read(block).or_else(|| {
                    has_source |= block
                        .iter()
                        .flat_map(|line| line.split_whitespace())
                        .any(suggests_a_source);
                    read(&block[..1])
                })
            };
            blocks.filter_map(salvage).flatten().collect()
        });
        has_source |= keys.contains_key("source")
            || keys.values().filter_map(Value::as_str).any(suggests_a_source);
        // `mode: Monitor` or `mdoe: monitor` must not make a plugin that is only monitored block a cluster.
        let says_monitor = |it: &Value| {
            let word = it.as_str().unwrap_or_default().to_lowercase();
            word.starts_with("monitor") || ["warn", "warning"].contains(&&*word)
        };
        if keys.get("mode").is_none_or(|it| it != "enforce") && keys.values().any(says_monitor) {
            keys.insert("mode".into(), "monitor".into());
        }
        Self { keys, is_complete, has_source }
    }
}

fn suggests_a_source(word: &str) -> bool {
    word == "source:" || word.starts_with("oci://") || Source::try_from(word.to_owned()).is_ok()
}
