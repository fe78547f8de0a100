//! Wording a denial.

use std::fmt::{self, Display};

use crate::pod::Pod;
use crate::{Level, checks};

/// A pod can hold thousands of faults, and a denial must stay readable and within the host's
/// limit on the size of an answer.
const MAX_FAULTS_PER_CHECK: usize = 10;

/// Room for any valid name, and for the key of an AppArmor annotation.
const MAX_QUOTED_CHARS: usize = 128;

/// Why `pod`, which the reader knows as `noun`, falls short of `level`; `None` if it does not.
pub fn denial(noun: &str, pod: &Pod, level: Level) -> Option<String> {
    let mut failures = Vec::new();
    for check in checks::of(level) {
        let mut faults = Faults::default();
        (check.find)(pod, &mut faults);
        if faults.count > 0 {
            failures.push(format!("[{}] {faults}: {}", check.name, check.remedy));
        }
    }
    (!failures.is_empty()).then(|| {
        let level = level.name();
        format!("the {noun} violates the {level} Pod Security Standard: {}", failures.join("; "))
    })
}

/// What one check found. It allocates nothing until there is a fault.
#[derive(Default)]
pub struct Faults {
    shown: Vec<String>,
    count: usize,
}

impl Faults {
    /// Records a fault. `predicate` continues a sentence that starts with the culprit.
    pub fn add(&mut self, culprit: Culprit, predicate: fmt::Arguments) {
        self.count += 1;
        if self.count <= MAX_FAULTS_PER_CHECK {
            self.shown.push(format!("{culprit} {predicate}"));
        }
    }
}

impl Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.shown.join(", "))?;
        match self.count - self.shown.len() {
            0 => Ok(()),
            hidden => write!(formatter, " and {hidden} more"),
        }
    }
}

/// The part of a pod that is at fault.
#[derive(Clone, Copy)]
pub enum Culprit<'a> {
    Pod,
    Container(&'a str),
    Volume(&'a str),
    Annotation(&'a str),
}

impl Display for Culprit<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (noun, name) = match *self {
            Self::Pod => return formatter.write_str("the pod"),
            Self::Container(name) => ("container", name),
            Self::Volume(name) => ("volume", name),
            Self::Annotation(key) => ("annotation", key),
        };
        write!(formatter, "{noun} {}", Quoted(name))
    }
}

/// Shows text from the pod in quotes, escaped and cut to a bearable length.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((cut, _)) => write!(formatter, "{:?}...", &self.0[..cut]),
            None => write!(formatter, "{:?}", self.0),
        }
    }
}
