mod patches;
mod settings;

use quarterdeck_sdk::Result;
use serde_json::{Value, json};

use crate::Settings;

/// Takes settings as the host does at load.
fn load(settings: &Value) -> Result<Settings> {
    let settings: Settings = serde_json::from_str(&settings.to_string())?;
    settings.validate()?;
    Ok(settings)
}
