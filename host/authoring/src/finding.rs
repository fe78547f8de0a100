//! The result of one test case.

use std::time::Duration;

use anyhow::Result;
use quarterdeck_formats::text::one_line;

/// The worst is the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Every answer was as expected.
    Passed,
    /// An answer was not.
    Failed,
    /// A case could not be run.
    Error,
}

pub(super) struct Finding {
    pub source: String,
    pub name: String,
    pub verdict: Verdict,
    pub details: Vec<String>,
    pub took: Duration,
}

impl Finding {
    pub fn new(source: String, name: &str, checked: Result<(Vec<String>, Duration)>) -> Self {
        let (verdict, details, took) = match checked {
            Ok((details, took)) if details.is_empty() => (Verdict::Passed, details, took),
            Ok((details, took)) => (Verdict::Failed, details, took),
            Err(error) => {
                (Verdict::Error, vec![one_line(&format!("{error:#}"), 2000).into()], Duration::ZERO)
            }
        };
        Self { source, name: name.into(), verdict, details, took }
    }
}
