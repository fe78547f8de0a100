//! Rego's `sprintf`, which is Go's, since the wording of a denial must not change.

use super::term::Term;

/// Go's own limit on a width and on a precision is a million, which would let a short format
/// fill the host's memory.
pub(super) const MAX_WIDTH: usize = 1000;

pub(super) fn sprintf(format: &str, arguments: &[Term]) -> String {
    let (mut result, mut rest, mut arguments) = (String::new(), format, arguments.iter());
    while let Some((plain, directive)) = rest.split_once('%') {
        result.push_str(plain);
        let after =
            directive.trim_start_matches(|it: char| it.is_ascii_digit() || "+-# .".contains(it));
        let (options, mut characters) =
            (&directive[..directive.len() - after.len()], after.chars());
        result += &match characters.next() {
            None => "%!(NOVERB)".into(),
            Some('%') => "%".into(),
            Some(verb) => match arguments.next() {
                Some(argument) => convert(verb, options, argument),
                None => format!("%!{verb}(MISSING)"),
            },
        };
        rest = characters.as_str();
    }
    result.push_str(rest);
    let extra = Vec::from_iter(arguments.map(with_type));
    if extra.is_empty() { result } else { format!("{result}%!(EXTRA {})", extra.join(", ")) }
}

/// OPA hands Go a number as an `int` or a `float64`, and anything else as a `string`.
enum Argument {
    Integer(i128),
    Float(f64),
    Text(String),
}

impl From<&Term> for Argument {
    fn from(term: &Term) -> Self {
        match term {
            Term::Number(value, digits) => {
                digits.parse().map_or(Self::Float(*value), Self::Integer)
            }
            Term::String(text) => Self::Text(text.clone()),
            other => Self::Text(other.to_string()),
        }
    }
}

fn convert(verb: char, options: &str, term: &Term) -> String {
    let (width, precision) =
        options.split_once('.').map_or((options, None), |it| (it.0, Some(it.1)));
    let count = |digits: &str| digits.parse().unwrap_or(0).min(MAX_WIDTH);
    let digits = width.trim_start_matches(['+', '-', '#', ' ', '0']);
    let (flags, precision) = (&width[..width.len() - digits.len()], precision.map(count));
    let text = match (verb, Argument::from(term)) {
        ('v' | 'd', Argument::Integer(value)) => value.to_string(),
        ('x', Argument::Integer(value)) if value >= 0 => format!("{value:x}"),
        ('o', Argument::Integer(value)) if value >= 0 => format!("{value:o}"),
        ('v' | 'g', Argument::Float(value)) => shortest(value),
        ('f', Argument::Float(value)) => format!("{value:.*}", precision.unwrap_or(6)),
        ('v' | 's', Argument::Text(text)) => {
            text.chars().take(precision.unwrap_or(usize::MAX)).collect()
        }
        ('q', Argument::Text(text)) => Term::String(text).to_string(),
        _ => return format!("%!{verb}({})", with_type(term)),
    };
    let width = count(digits);
    match (flags.contains('-'), flags.contains('0')) {
        (true, _) => format!("{text:<width$}"),
        (false, true) => format!("{text:0>width$}"),
        (false, false) => format!("{text:>width$}"),
    }
}

fn with_type(term: &Term) -> String {
    match Argument::from(term) {
        Argument::Integer(value) => format!("int={value}"),
        Argument::Float(value) => format!("float64={}", shortest(value)),
        Argument::Text(text) => format!("string={text}"),
    }
}

fn shortest(value: f64) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(a, b)| Some((a, b.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..21).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => value.to_string(),
    }
}
