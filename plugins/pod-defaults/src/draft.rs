//! Editing a pod while recording the edits as a patch.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::admission::Patch;
use serde_json::{Value, json};

/// A patch, and the pod as the patch would leave it, so that each edit sees those before it.
pub struct Draft {
    pod: Value,
    patch: Patch,
}

impl Draft {
    /// Starts with no edits.
    pub fn new(pod: Value) -> Self {
        Self { pod, patch: Patch::default() }
    }

    /// The pod with the edits so far.
    pub fn pod(&self) -> &Value {
        &self.pod
    }

    /// The edits so far.
    pub fn patch(&self) -> &Patch {
        &self.patch
    }

    /// Sets the value at `path` in one operation, which also makes any absent or null parents.
    pub fn set(&mut self, path: &[&str], value: Value) -> Result<()> {
        let (slot, depth) = descend(&mut self.pod, path)?;
        *slot = path[depth..].iter().rfold(value, |inner, &key| json!({key: inner}));
        self.patch.add(&path[..depth], slot.clone());
        Ok(())
    }

    /// Appends to the list at `path`, which may be absent or null.
    pub fn push(&mut self, path: &[&str], item: Value) -> Result<()> {
        match descend(&mut self.pod, path)?.0 {
            Value::Array(list) => {
                list.push(item.clone());
                self.patch.add(&[path, &["-"]].concat(), item);
                Ok(())
            }
            Value::Null => self.set(path, json!([item])),
            _ => Err(format!("the pod's {} is not a list", path.join(".")).into()),
        }
    }
}

/// Follows `path` to its end or to the first null, and says how many steps that took. An absent
/// key is made null.
fn descend<'a>(mut value: &'a mut Value, path: &[&str]) -> Result<(&'a mut Value, usize)> {
    for (depth, &key) in path.iter().enumerate() {
        let child = match value {
            Value::Null => return Ok((value, depth)),
            Value::Object(map) => Some(map.entry(key).or_insert(Value::Null)),
            // `add` at an index inserts, so a null item cannot be filled in.
            Value::Array(list) => key
                .parse()
                .ok()
                .and_then(|index: usize| list.get_mut(index))
                .filter(|item| !item.is_null()),
            _ => None,
        };
        value = child.ok_or_else(|| format!("the pod has no place for {}", path.join(".")))?;
    }
    Ok((value, path.len()))
}
