//! A Rego value, as a guest dumps it and as OPA prints it.

use std::cmp::Ordering;
use std::fmt;

/// What serde_json reads too.
const MAX_DEPTH: usize = 127;

/// The variants are in the order in which Rego sorts values of different types.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) enum Term {
    Null,
    Boolean(bool),
    /// With its own digits, since a large integer is exact in Rego.
    Number(f64, String),
    String(String),
    Array(Vec<Term>),
    Object(Vec<(Term, Term)>),
    Set(Vec<Term>),
}

impl Term {
    /// The form is JSON, but for `{a, b}` and `set()`, and for keys of any type.
    pub fn parse(mut text: &str) -> Option<Self> {
        Self::take(&mut text, 0)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The members of an array or a set, or else the value itself.
    pub fn members(&self) -> &[Self] {
        match self {
            Self::Array(members) | Self::Set(members) => members,
            other => std::slice::from_ref(other),
        }
    }

    fn take(text: &mut &str, depth: usize) -> Option<Self> {
        if depth > MAX_DEPTH {
            return None;
        } else if skip(text, "set()") {
            return Some(Self::Set(Vec::new()));
        } else if skip(text, "[") {
            let mut members = Vec::new();
            while !skip(text, "]") {
                members.push(Self::take(text, depth + 1)?);
                skip(text, ",");
            }
            return Some(Self::Array(members));
        } else if skip(text, "{") {
            return Self::take_object_or_set(text, depth);
        } else if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
            let string = strings.next()?.ok()?;
            *text = &text[strings.byte_offset()..];
            return Some(Self::String(string));
        }
        let word;
        (word, *text) = text.split_at(text.find([',', ':', ']', '}']).unwrap_or(text.len()));
        Some(match word {
            "null" => Self::Null,
            "true" | "false" => Self::Boolean(word == "true"),
            digits => {
                Self::Number(digits.parse().ok().filter(|it: &f64| !it.is_nan())?, digits.into())
            }
        })
    }

    fn take_object_or_set(text: &mut &str, depth: usize) -> Option<Self> {
        let (mut fields, mut members) = (Vec::new(), Vec::new());
        while !skip(text, "}") {
            let first = Self::take(text, depth + 1)?;
            match skip(text, ":") {
                true => fields.push((first, Self::take(text, depth + 1)?)),
                false => members.push(first),
            }
            skip(text, ",");
        }
        let order = |a: &Self, b: &Self| a.partial_cmp(b).unwrap_or(Ordering::Equal);
        fields.sort_by(|a, b| order(&a.0, &b.0));
        members.sort_by(order);
        Some(if members.is_empty() { Self::Object(fields) } else { Self::Set(members) })
    }
}

fn skip(text: &mut &str, prefix: &str) -> bool {
    text.trim_start().strip_prefix(prefix).map(|rest| *text = rest.trim_start()).is_some()
}

impl fmt::Display for Term {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |members: &[Self]| Vec::from_iter(members.iter().map(Self::to_string)).join(", ");
        match self {
            Self::Null => out.write_str("null"),
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Number(_, digits) => out.write_str(digits),
            Self::String(text) => write!(out, "{}", serde_json::Value::from(&**text)),
            Self::Array(members) => write!(out, "[{}]", list(members)),
            Self::Set(members) if members.is_empty() => out.write_str("set()"),
            Self::Set(members) => write!(out, "{{{}}}", list(members)),
            Self::Object(fields) => {
                let fields = Vec::from_iter(fields.iter().map(|(key, it)| format!("{key}: {it}")));
                write!(out, "{{{}}}", fields.join(", "))
            }
        }
    }
}
