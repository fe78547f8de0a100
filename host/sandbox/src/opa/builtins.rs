//! The builtins that OPA's compiler leaves to the host. Each is a pure function.

use std::time::UNIX_EPOCH;

use regex::{Regex, RegexBuilder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::sprintf::{MAX_WIDTH, sprintf};
use super::term::Term;
use crate::Failure;

/// No timeout can interrupt the host, so work that grows with the product of two operands is bounded.
const MAX_WORK: usize = 1 << 26;

/// Takes the operands and the time of the decision. `None` is undefined.
pub(super) type Builtin = fn(&[Term], u64) -> Result<Option<Value>, Failure>;

pub(super) fn named(name: &str) -> Option<Builtin> {
    macro_rules! of_texts {
        (|$($text:ident),*| $result:expr) => {
            |operands, _| match operands {
                [$(Term::String($text)),*] => Ok($result.map(|it| json!(it))),
                _ => Ok(None),
            }
        };
    }
    Some(match name {
        "sprintf" => |operands, _| match operands {
            [Term::String(format), Term::Array(arguments)] => {
                bounded(arguments.len(), MAX_WIDTH)?;
                Ok(Some(sprintf(format, arguments).into()))
            }
            _ => Ok(None),
        },
        "strings.any_prefix_match" => |operands, _| any_match(operands, |a, b| a.starts_with(b)),
        "strings.any_suffix_match" => |operands, _| any_match(operands, |a, b| a.ends_with(b)),
        "strings.count" => of_texts!(|text, part| Some(text.matches(&**part).count())),
        "regex.split" => |operands, _| {
            with_regex(operands, 0, 1, |regex, text| Some(regex.split(text).collect()))
        },
        "regex.find_n" => |operands, _| {
            with_regex(operands, 0, 1, |regex, text| {
                let Some(Term::Number(most, _)) = operands.get(2) else { return None };
                let most = if *most < 0.0 { usize::MAX } else { *most as usize };
                Some(regex.find_iter(text).take(most).map(|it| it.as_str()).collect())
            })
        },
        "regex.replace" => |operands, _| {
            let length = |at: usize| operands.get(at).and_then(Term::text).map_or(0, str::len);
            bounded(length(0), length(2))?;
            with_regex(operands, 1, 0, |regex, text| {
                Some(regex.replace_all(text, operands.get(2)?.text()?).into())
            })
        },
        "semver.is_valid" => |operands, _| {
            Ok(Some(operands.first().and_then(Term::text).and_then(version).is_some().into()))
        },
        "semver.compare" => {
            of_texts!(|a, b| version(a).zip(version(b)).map(|(a, b)| a.cmp_precedence(&b) as i8))
        }
        "units.parse_bytes" => of_texts!(|text| bytes(text)),
        "crypto.sha256" => of_texts!(|text| Some(format!("{:x}", Sha256::digest(text)))),
        "time.now_ns" => |_, now| Ok(Some(now.saturating_mul(1_000_000).into())),
        "time.parse_rfc3339_ns" => of_texts!(|text| nanoseconds(text)),
        "trace" => |_, _| Ok(Some(true.into())),
        _ => return None,
    })
}

fn bounded(one: usize, other: usize) -> Result<(), Failure> {
    let refusal = || Failure::Error("the operands of a builtin are too large".into());
    if one.saturating_mul(other) <= MAX_WORK { Ok(()) } else { Err(refusal()) }
}

/// Either side is a string, an array or a set.
fn any_match(operands: &[Term], test: fn(&str, &str) -> bool) -> Result<Option<Value>, Failure> {
    let sides = operands.iter().map(|it| it.members().iter().map(Term::text).collect());
    let sides = sides.collect::<Option<Vec<Vec<_>>>>();
    let Some([texts, parts]) = sides.as_deref() else { return Ok(None) };
    bounded(texts.len(), parts.iter().map(|it| 1 + it.len()).sum())?;
    Ok(Some(texts.iter().any(|text| parts.iter().any(|part| test(text, part))).into()))
}

fn with_regex(
    operands: &[Term],
    pattern_at: usize,
    text_at: usize,
    function: impl FnOnce(&Regex, &str) -> Option<Value>,
) -> Result<Option<Value>, Failure> {
    let operand = |at: usize| operands.get(at).and_then(Term::text);
    let Some((pattern, text)) = operand(pattern_at).zip(operand(text_at)) else { return Ok(None) };
    // Finding every match can take a time that grows with the square of the text.
    bounded(text.len(), text.len().max(pattern.len()))?;
    match RegexBuilder::new(pattern).size_limit(1 << 20).build() {
        Ok(regex) => Ok(function(&regex, text)),
        Err(regex::Error::Syntax(_)) => Ok(None),
        Err(_) => Err(Failure::Error("a regular expression is too large".into())),
    }
}

fn version(text: &str) -> Option<semver::Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

/// Unlike a Kubernetes quantity, the unit has any case and may end in `b`, so `m` is mega.
fn bytes(text: &str) -> Option<i64> {
    let text = text.trim_matches('"').to_ascii_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let unit = unit.strip_suffix('b').filter(|it| !it.is_empty()).unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |it| (it, 1024.0));
    let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|it| *it == prefix)?;
    Some((number.parse::<f64>().ok()? * base.powi(power as i32)) as i64)
}

fn nanoseconds(text: &str) -> Option<i64> {
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let number = |digits: &str| digits.parse::<u8>().ok().map(i64::from);
    let minutes = match zone[1..].split_once(':') {
        Some((hours, minutes)) => number(hours)? * 60 + number(minutes)?,
        None => (zone == "Z").then_some(0)?,
    };
    let offset = minutes * if zone.starts_with('-') { -60_000_000_000 } else { 60_000_000_000 };
    let since =
        humantime::parse_rfc3339(&format!("{local}Z")).ok()?.duration_since(UNIX_EPOCH).ok()?;
    i64::try_from(since.as_nanos()).ok()?.checked_sub(offset)
}
