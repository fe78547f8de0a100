//! A request as Constraints see it. It is worked out once, for all of them.

use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use quarterdeck_formats::admission::{AdmissionRequest, Operation};
use quarterdeck_sandbox::opa::{Heap, Parser};
use quarterdeck_sandbox::{Call, Failure};

use crate::matching::{Head, Metadata};

/// Bytes of JSON. The parsed form is ten times as large, and counts towards no plugin's limit.
const MAX_SHARED: usize = 256 << 10;

/// The reviews of the requests that are being decided.
pub struct Reviews {
    pub parser: Parser,
    /// A request cannot change in place while it has a weak reference.
    current: Mutex<Vec<(Weak<AdmissionRequest>, Arc<Review>)>>,
}

pub struct Review {
    pub request: AdmissionRequest,
    metadata: OnceLock<Result<Vec<Metadata>, String>>,
    input: OnceLock<String>,
    parsed: OnceLock<Heap>,
}

impl Reviews {
    pub fn new(parser: Parser) -> Self {
        Self { parser, current: Mutex::default() }
    }

    pub fn of(&self, request: &Arc<AdmissionRequest>) -> Arc<Review> {
        let mut current = self.current.lock();
        if let Some((_, known)) = current.iter().rfind(|it| it.0.as_ptr() == Arc::as_ptr(request)) {
            return known.clone();
        }
        current.retain(|(request, _)| request.strong_count() > 0);
        let mut seen = AdmissionRequest::clone(request);
        if seen.operation == Operation::Delete {
            seen.object = seen.old_object.clone();
        }
        if seen.is_for_a_namespace() {
            // The API server puts a Namespace's own name there, and Gatekeeper takes it out.
            seen.namespace = None;
        }
        current.push_mut((Arc::downgrade(request), Arc::new(seen.into()))).1.clone()
    }
}

impl From<AdmissionRequest> for Review {
    fn from(request: AdmissionRequest) -> Self {
        let (metadata, input, parsed) = Default::default();
        Self { request, metadata, input, parsed }
    }
}

impl Review {
    /// Of the object and of the old object, for each of the two that is present.
    pub fn metadata(&self) -> Result<&[Metadata]> {
        let read = |json: &String| match serde_json::from_str(json) {
            Ok(Head { metadata }) => Ok(metadata),
            Err(error) => Err(format!("reading the object's metadata: {error}")),
        };
        let objects = [&self.request.object, &self.request.old_object].into_iter().flatten();
        self.metadata
            .get_or_init(|| objects.map(read).collect())
            .as_deref()
            .map_err(|it| anyhow!("{it}"))
    }

    /// As much of Rego's `input` as is the same for every Constraint.
    pub fn input(&self) -> &str {
        self.input.get_or_init(|| [r#"{"review":"#, &self.request.to_json(), "}"].concat())
    }

    /// The first Constraint that needs the parsed input pays for it.
    pub fn parsed(&self, parser: &Parser, call: &mut Call) -> Result<Option<&Heap>, Failure> {
        if self.parsed.get().is_none() && self.input().len() <= MAX_SHARED {
            // Another thread may have been quicker.
            let _ = self.parsed.set(parser.parse(call, self.input())?);
        }
        Ok(self.parsed.get())
    }
}
