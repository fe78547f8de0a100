//! Kubernetes' rules for names and quantities.

use std::collections::BTreeMap;

use quarterdeck_sdk::Result;

const NAME_RULE: &str =
    "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

const QUANTITY_SUFFIXES: [&str; 16] =
    ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Checks the keys and values of a set of labels.
pub fn labels(labels: &BTreeMap<String, String>) -> Result<()> {
    labels.iter().try_for_each(|(name, value)| key(name).and_then(|()| label_value(value)))
}

/// Checks the key of a label, an annotation or a taint.
pub fn key(text: &str) -> Result<()> {
    let is_valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(text),
    };
    require(is_valid, text, &format!("a key: an optional DNS name and '/', then {NAME_RULE}"))
}

/// Checks the value of a label or a taint.
pub fn label_value(text: &str) -> Result<()> {
    require(text.is_empty() || is_name(text), text, &format!("a value: {NAME_RULE}"))
}

/// Checks a DNS name.
pub fn subdomain(text: &str) -> Result<()> {
    require(is_subdomain(text), text, "a DNS name in lower case")
}

/// Checks a quantity that is not negative.
pub fn quantity(text: &str) -> Result<()> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let is_number = !matches!(number, "" | ".") && number.matches('.').count() <= 1;
    let is_exponent = suffix.strip_prefix(['e', 'E']).is_some_and(|e| e.parse::<i8>().is_ok());
    let is_valid = is_number && (is_exponent || QUANTITY_SUFFIXES.contains(&suffix));
    require(is_valid, text, "a quantity of zero or more, such as 2, 250m or 64Mi")
}

/// Checks a word against the few that are allowed.
pub fn one_of(text: &str, allowed: &[&str]) -> Result<()> {
    require(allowed.contains(&text), text, &format!("one of {}", allowed.join(", ")))
}

fn require(is_valid: bool, text: &str, expected: &str) -> Result<()> {
    if is_valid { Ok(()) } else { Err(format!("{text:?} is not {expected}").into()) }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|part| is_word(part, "-"))
}

/// Letters and digits, with `punctuation` allowed anywhere but at the ends.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || punctuation.contains(c))
}
