//! Modules as Kubewarden's tools leave them.

use serde_json::{Value, json};

use crate::objects::merged;

/// Adds the custom section that `kwctl annotate` does.
pub fn annotated(module: &[u8], metadata: &Value) -> Vec<u8> {
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]);
    let metadata = merged(json!({"protocolVersion": "v1", "rules": rules}), metadata).to_string();
    let section = [&[22], &b"io.kubewarden.metadata"[..], metadata.as_bytes()].concat();
    [module, &[0, section.len() as u8 | 0x80, (section.len() >> 7) as u8], &section].concat()
}
