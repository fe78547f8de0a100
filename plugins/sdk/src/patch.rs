//! Building a JSON Patch.

use serde_json::{Value, json};

/// Changes to an object, applied in order.
///
/// A patch names only what it changes, so unlike parsing an object and writing it out again it
/// cannot drop or invent a field. Paths are lists of keys, which may hold `/` and `~`:
///
/// ```
/// use quarterdeck_sdk::admission::Patch;
///
/// let mut patch = Patch::default();
/// patch.add(&["metadata", "labels", "example.com/team"], "web");
/// assert!(patch.to_json().contains("/metadata/labels/example.com~1team"));
/// ```
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Patch(Vec<Value>);

impl Patch {
    /// Sets a key, or inserts into a list at an index or at `-`, its end. The parent must exist.
    pub fn add(&mut self, path: &[&str], value: impl Into<Value>) {
        self.0.push(json!({"op": "add", "path": pointer(path), "value": value.into()}));
    }

    /// Replaces a value, which must exist.
    pub fn replace(&mut self, path: &[&str], value: impl Into<Value>) {
        self.0.push(json!({"op": "replace", "path": pointer(path), "value": value.into()}));
    }

    /// Removes a value, which must exist.
    pub fn remove(&mut self, path: &[&str]) {
        self.0.push(json!({"op": "remove", "path": pointer(path)}));
    }

    /// Whether the patch changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The patch as RFC 6902 text.
    pub fn to_json(&self) -> String {
        Value::from(self.0.clone()).to_string()
    }
}

fn pointer(path: &[&str]) -> String {
    path.iter()
        .flat_map(|key| ["/".to_owned(), key.replace('~', "~0").replace('/', "~1")])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slashes_and_tildes_in_keys_are_escaped() {
        assert_eq!(pointer(&["annotations", "a/b~c", "~1"]), "/annotations/a~1b~0c/~01");
    }
}
