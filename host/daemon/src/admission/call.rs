//! One request on its way through the plugins.

use std::fmt;
use std::sync::Arc;

use quarterdeck_formats::Labels;
use quarterdeck_formats::text::one_line;
use quarterdeck_runtime::wit::admission::Request;
use serde::Deserialize;

#[derive(Clone)]
pub(crate) struct Call {
    /// What plugins see.
    pub request: Arc<Request>,
    /// The version of the resource that was addressed.
    pub version: String,
    /// What the client calls itself.
    pub field_manager: Option<String>,
}

impl Call {
    /// The labels of the object and of the old object, for each that there is.
    pub fn labels(&self) -> impl Iterator<Item = serde_json::Result<Labels>> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Option<Metadata>,
        }

        #[derive(Deserialize)]
        struct Metadata {
            #[serde(default)]
            labels: Labels,
        }

        [&self.request.object, &self.request.old_object].into_iter().flatten().filter_map(|json| {
            let object = serde_json::from_str::<Object>(json);
            object.map(|object| Some(object.metadata?.labels)).transpose()
        })
    }

    /// Whether the object is a Namespace.
    pub fn is_for_a_namespace(&self) -> bool {
        self.request.api_group.is_empty() && self.request.resource == "namespaces"
    }

    /// The namespace that the object is in or, for a Namespace, that it is.
    pub fn namespace(&self) -> Option<&str> {
        let Request { namespace, name, .. } = &*self.request;
        if self.is_for_a_namespace() { name } else { namespace }.as_deref()
    }
}

/// The object, for people: `Pod shop/web`.
impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { kind, namespace, name, .. } = &*self.request;
        let namespace = namespace.as_ref().filter(|_| !self.is_for_a_namespace());
        let prefix = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let text = format!("{} {prefix}{}", kind.kind, name.as_deref().unwrap_or("(unnamed)"));
        formatter.write_str(&one_line(&text, 600))
    }
}
